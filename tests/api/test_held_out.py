"""`learn` against a fair baseline, with costs by row and the effects of a tree's leaves."""

import json

import numpy as np
import pandas as pd
import pytest

import balancing as bl
from balancing.api.held_out import build_random_policy


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(-1, 1, 1200), "price": rng.choice([0.2, 3.0], 1200)})
    frame["action"], frame["p"] = rng.choice(["mail", "none"], 1200), 0.5
    effects = 0.5 + 1.5 * (frame["x"] > 0)
    return frame.assign(reward=rng.normal((frame["action"] == "mail") * effects, 0.3))


def build_log(frame):
    return bl.Log(frame[["x", "price"]], frame["action"], frame["reward"], frame["p"])


def test_budgeted_tree_is_judged_against_random_targeting_at_its_cost(frame):
    tree = bl.PolicyTree(1, costs={"mail": 0.1}, budget=0.02)
    policy, result, held_out = bl.learn(build_log(frame), tree)
    share = np.mean(policy.predict(frame[held_out]) == "mail")
    assert result.baseline.result.data.target_shares == pytest.approx([share, 1 - share])
    assert result.gain.interval[1] < 0  # the logging policy spent 2.5 times as much
    difference = result.minus(result.baseline.result)
    assert difference.interval[0] < share * (2 - 1.25) < difference.interval[1]
    assert "better than random targeting at the same cost" in " ".join(str(result).split())
    mailed = result.leaves[result.leaves["rule"].str.contains(": mail")].iloc[0]
    assert (mailed["treatment"], mailed["control"]) == ("mail", "none")
    assert mailed["low"] < 2 - 0.1 < mailed["high"] < mailed["low"] + 0.5


@pytest.mark.parametrize("form", ["name", "array", "matrix"])
def test_tree_treats_where_the_effect_exceeds_the_rows_cost(frame, form):
    costs = {
        "name": {"mail": "price"},
        "array": {"mail": frame["price"]},
        "matrix": np.column_stack([frame["price"], np.zeros(1200)]),
    }[form]
    tree = bl.PolicyTree(1, costs=costs)
    tree.fit_scores(frame[["x", "price"]], pd.DataFrame({"mail": 1.0, "none": 0.0}, frame.index))
    assert ((tree.predict(frame) == "mail") == (frame["price"] < 1)).all()
    assert tree.mean_cost_ == pytest.approx(0.2 * np.mean(frame["price"] < 1))
    log = bl.evaluate(build_log(frame), "uniform", bl.SNIPS(), costs=costs).log
    assert log.rewards == pytest.approx(
        frame["reward"] - frame["price"] * (frame["action"] == "mail")
    )
    random_cost = build_random_policy(log, tree)[:, 0] @ frame["price"] / 1200
    assert random_cost == pytest.approx(tree.mean_cost_)


def test_command_takes_a_baseline_and_a_column_of_costs(frame, command, tmp_path):
    frame.assign(old=np.where(frame["x"] > 0, "mail", "none")).to_csv(
        tmp_path / "log.csv", index=False
    )
    options = "--contexts x price --propensity p --learner tree --max-depth 1 --cost mail=price"
    report = "--baseline", "old", "--json", "--report", tmp_path / "page.html"
    record = json.loads(command("learn", tmp_path / "log.csv", *options.split(), *report)[1])
    assert (record["decision"]["baseline"], record["decision"]["verdict"]) == ("old", "better")
    assert record["value"] == pytest.approx(0.5 * (1.25 - 0.2), abs=0.08)
    effects = [leaf["effect"] for leaf in record["learner"]["leaves"]]
    assert sorted(effects) == pytest.approx([1.25 - 3, 1.25 - 0.2], abs=0.12)
    assert "held out, mail against none" in (tmp_path / "page.html").read_text("utf-8")
