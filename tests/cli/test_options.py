"""Every option of every command that reads a log or a policy changes the output, or is refused."""

import argparse
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import balancing as bl
from balancing.cli.parser import build_parser

pytestmark = pytest.mark.usefixtures("short_training")
LOG = "log.csv --contexts x0 x1"
BASE_ARGUMENTS = {
    "evaluate": f"{LOG} --policy always:a --estimator fcb-blind",
    "compare": f"{LOG} --policy always:a always:b --estimator fcb-blind",
    "effect": f"{LOG} --treatment a --control b --estimator fcb-blind",
    "learn": f"{LOG} --learner tree",
    "budget": f"{LOG} --scores score --cost a=1 --budget 0.5",
    "uplift": f"{LOG} --treatment a --control b --scores score --propensity p",
    "calibrate": "log.csv --margins margins.json",
    "apply": "policy.json log.csv --output decisions.csv",
    "demo": "",
    "reproduce": "fig3 --reps 1",
}
# The arguments that follow each option. Those after "|" are in both commands that are compared.
VALUES = {
    "--format": "vw",
    "--encoding": "utf-16",
    "--sheet": "first",
    "--contexts": "z",
    "--action": "other_action",
    "--propensity": "p",
    "--cluster": "user",
    "--sample-weight": "count",
    "--counts": "count",
    "--loggers": "group",
    "--available": "can_*",
    "--action-features": "absent.csv",
    "--reward": "z",
    "--guardrail": "z",
    "--minimize": "reward",
    "--cost": "b=0.4",
    "--reward-totals": "",
    "--reward-variances": "count",
    "--policy": "uniform",
    "--estimator": "snips",
    "--baseline": "always:a",
    "--treatment": "b",
    "--control": "a",
    "--target": "treated",
    "--by": "group",
    "--sequential": "",
    "--cap": "0.8",
    "--ratio": "reward count",
    "--population": "population.csv",
    "--scale": "ratio",
    "--observed": "can_b",
    "--margins": "population.csv",
    "--columns": "x0",
    "--base-weights": "count",
    "--raking": "",
    "--seed": "1",
    "--solver": "newton | --json",
    "--lam": "100",
    "--moments": "squares",
    "--max-weight": "1.05x",
    "--min-weight": "0.99x",
    "--min-effective-size": "99.9% | --json --lam 0.001",
    "--exact-balance": "| --lam 100",
    "--balance-within": "0.001 | --lam 100",
    "--scheduler": "unknown://",
    "--in-memory": "",
    "--level": "0.5",
    "--json": "",
    "--report": "page.html",
    "--weights": "weights.csv",
    "--learner": "poem",
    "--max-depth": "1",
    "--min-samples-leaf": "140",
    "--budget": "0.1",
    "--holdout": "0.3",
    "--save": "saved.json",
    "--output": "output.csv",
    "--scores": "x1",
    "--keep": "user",
    "--reps": "2",
    "--data": "absent",
    "--plot": "plot.png",
}
OVERRIDES = {
    **{(name, "--seed"): "1 | --estimator dm" for name in ("evaluate", "compare", "effect")},
    ("demo", "--save"): "saved.csv",
    ("uplift", "--cost"): "b=z",
    ("uplift", "--propensity"): "count",
    ("calibrate", "--min-effective-size"): "99.9%",
    ("calibrate", "--exact-balance"): "| --balance-within 0.05",
    ("calibrate", "--balance-within"): "0.05",
    ("calibrate", "--solver"): "gradient",
}


def list_options():
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return [
        (name, action.option_strings[0])
        for name, parser in commands.choices.items()
        for action in parser._actions
        if action.option_strings and action.dest != "help"
    ]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 4)), columns=["x0", "x1", "z", "score"])
    frame["action"], frame["other_action"], frame["group"] = rng.choice([*"ab"], (3, 300))
    frame["user"], frame["count"] = rng.integers(60, size=300), rng.integers(1, 4, 300)
    is_best = (frame["action"] == "a") == (frame["x0"] * frame["x1"] > 0)
    can_b = (frame["action"] == "b") | (frame["z"] > 0)
    return frame.assign(reward=rng.normal(3.0 * is_best + frame["x0"]), p=0.5, can_a=1, can_b=can_b)


@pytest.fixture(scope="module")
def cached_outputs():
    return {}


@pytest.mark.parametrize(("name", "option"), list_options())
def test_option_acts_or_is_refused(
    name, option, frame, cached_outputs, command, tmp_path, monkeypatch
):
    value, _, common = OVERRIDES.get((name, option), VALUES[option]).partition("|")
    base = f"{name} {BASE_ARGUMENTS[name]} {common}"
    base = base.replace("log.csv", "log*.csv") if option == "--in-memory" else base
    frame.to_csv(tmp_path / "log.csv", index=False)
    scores = pd.DataFrame({"a": 0.0, "b": frame["x0"]})
    bl.save(bl.PolicyTree(1).fit_scores(frame[["x0"]], scores), tmp_path / "policy.json")
    frame.loc[frame["x0"] > -0.5, ["x0", "x1"]].to_csv(tmp_path / "population.csv", index=False)
    (tmp_path / "margins.json").write_text('{"x0": 0.3, "group": {"a": 6, "b": 4}}')
    monkeypatch.chdir(tmp_path)
    input_paths = set(Path().iterdir())

    def run_command(arguments):
        status, output, _ = command(*shlex.split(arguments))
        created = set(Path().iterdir()) - input_paths
        files = {path.name: path.read_bytes() for path in created}
        for path in created:
            path.unlink()
        return status, re.sub(r"\de-\d+", "", output), files  # without the duality gaps

    if base not in cached_outputs:
        cached_outputs[base] = run_command(base)
    assert cached_outputs[base][0] == 0
    changed = run_command(f"{base} {option} {value}")
    assert changed[0] in (0, 2)
    assert changed != cached_outputs[base]
