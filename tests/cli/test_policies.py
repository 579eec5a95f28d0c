"""`learn --save`, `apply` and `budget`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import balancing as bl
from tests.learning.logs import make_frame
from tests.logs import ROOT

TREE, NORM_POEM = (ROOT / f"tests/api/policies/{name}_v1.json" for name in ("tree", "norm_poem"))
LOG_OPTIONS = "log.csv", "--contexts", "age,spend,zone", "--propensity", "propensity"


@pytest.fixture(autouse=True)
def write_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_frame().to_csv("log.csv", index=False)


def read_decisions():
    return pd.read_csv("out.csv", dtype=str, keep_default_na=False)


def test_budgeted_tree_is_printed_saved_and_applied(command):
    options = "--learner tree --cost email=0.1 --budget 0.02 --save p.json --output pi.csv --seed 3"
    status, stdout, _ = command("learn", *LOG_OPTIONS, *options.split())
    assert status == 0
    assert all(rule in stdout for rule in bl.load("p.json").format_rules())
    assert command("apply", "p.json", "log.csv", "-o", "out.csv")[0] == 0
    is_emailed, learned = read_decisions()["action"] == "email", pd.read_csv("pi.csv")
    assert (is_emailed == learned["pi_email"]).all()
    assert 0.1 < is_emailed[~learned["held_out"]].mean() <= 0.2


def test_other_metrics_have_the_held_out_counts(command):
    frame = pd.DataFrame({"x": np.arange(10).repeat(2), "action": [0, 1] * 10, "p": 0.5, "n": 100})
    frame.assign(reward=0.2 + 0.1 * frame["action"], churn=0.1).to_csv("log.csv", index=False)
    options = "log.csv --contexts x --propensity p --counts n --guardrail churn --json"
    _, stdout, stderr = command("learn", *options.split())
    assert json.loads(stdout)["metrics"][1]["value"] == pytest.approx(0.1)
    assert "aggregated row" in stderr


def test_apply_keeps_ids_and_counts_unknown_values(command):
    Path("new.csv").write_text(
        "id;Zone;age\n007;007;58\n1.50;01;58,5\n12345678901234567890;99;\n=1+1;;25\n-4;01;25\n"
    )
    status, _, stderr = command("apply", TREE, "new.csv", "--keep", "id", "-o", "out.csv")
    decisions = read_decisions()
    assert status == 0
    assert decisions["id"].tolist() == ["007", "1.50", "12345678901234567890", "'=1+1", "-4"]
    assert decisions["action"][[0, 1, 3, 4]].tolist() == ["none", "email", "none", "none"]
    for message in ("in 1 of 5 rows: '99'", "'age' is missing in 1 of 5", "apostrophe: 1"):
        assert message in stderr


def test_apply_warns_of_a_row_of_totals(command):
    Path("new.csv").write_text("id,age,zone\n" + "a,30,01\n" * 6 + "Total,180,\n")
    assert "sum of the others" in command("apply", TREE, "new.csv", "-o", "out.csv")[2]


@pytest.mark.parametrize("suffix", ["csv.gz", "parquet", "jsonl"])
def test_apply_agrees_with_python_in_each_format(command, suffix):
    rows = make_frame(50, 1).query("zone != 'north'").assign(can_none=1)
    rows["can_email"], rows["id"] = rows.index % 2, 2**60 + rows.index
    writers = {
        "csv.gz": lambda path: rows.to_csv(path, index=False),
        "parquet": rows.to_parquet,
        "jsonl": lambda path: rows.to_json(path, orient="records", lines=True),
    }
    writers[suffix](f"new.{suffix}")
    options = "--keep", "id", "--available", "can_*", "-o", "out.parquet"
    assert command("apply", NORM_POEM, f"new.{suffix}", *options)[0] == 0
    decisions = pd.read_parquet("out.parquet")
    expected = bl.load(NORM_POEM).predict_proba(rows, rows[["can_email", "can_none"]].to_numpy())
    assert decisions[["pi_email", "pi_none"]].to_numpy() == pytest.approx(expected)
    assert decisions["id"].astype(str).tolist() == rows["id"].astype(str).tolist()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("age,zone\n30,01\n", "-o new.csv", "is an input"),
        ("agee,zone\n30,01\n", "-o out.csv", "Did you mean 'agee'"),
        ("age,zone\n30,01\nold,01\n", "-o out.csv", "line 3"),
        ("age,zone,action\n30,01,a\n", "-o out.csv --keep action", "also has"),
        ("age,zone\n", "-o out.csv", "is empty"),
    ],
)
def test_apply_refuses_invalid_input(command, content, options, message):
    Path("new.csv").write_text(content)
    status, _, stderr = command("apply", TREE, "new.csv", *options.split())
    assert (status, Path("new.csv").read_text(), Path("out.csv").exists()) == (2, content, False)
    assert message in stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--max-depth 1", "--learner tree"),
        ("--learner tree --budget 1", "--cost"),
        ("--save log.csv", "is an input"),
        ("--save a.csv --output a.csv", "Two outputs"),
    ],
)
def test_learn_refuses_invalid_options(command, options, message):
    status, _, stderr = command("learn", *LOG_OPTIONS, *options.split())
    assert status == 2
    assert message in stderr


def test_budget_curve_covers_the_true_gain(command):
    frame = make_frame().query("zone != '007'")
    frame.assign(uplift=frame["age"] - 40).to_csv("log.csv", index=False)
    options = "--scores uplift --cost email=0.1 --budget 0.03 --json"
    (point,) = json.loads(command("budget", *LOG_OPTIONS, *options.split())[1])["curve"]
    assert point["treated_share"] == pytest.approx(0.3)
    assert point["low"] < 0.3 < point["high"]


def test_budget_rejects_a_repeated_cost(command):
    options = "--scores age --cost email=0.1 --cost email=0.2"
    status, _, stderr = command("budget", *LOG_OPTIONS, *options.split())
    assert status == 2
    assert "--cost repeats an action" in stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [("", "The evaluation is in-sample"), ("--guardrail churn", "on its training rows")],
)
def test_saved_policy_with_any_suffix_is_reported_as_in_sample(command, options, expected):
    make_frame().assign(churn=lambda frame: frame.index % 2).to_csv("log.csv", index=False)
    assert command("learn", *LOG_OPTIONS, "--learner", "tree", "--save", "tree.policy")[0] == 0
    options += " --policy tree.policy --estimator snips"
    status, stdout, _ = command("evaluate", *LOG_OPTIONS, *options.split())
    assert status == 0
    assert expected in stdout


def test_action_given_as_policy_suggests_the_constant_policy(command):
    status, _, stderr = command("evaluate", *LOG_OPTIONS, "--policy", "email")
    assert status == 2
    assert "'always:email'" in stderr
