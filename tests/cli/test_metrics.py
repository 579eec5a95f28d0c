"""Several metrics, guardrails and costs, and the parsing of their options."""

import json

import numpy as np
import pandas as pd
import pytest

from balancing.cli.parser import parse_arguments

OPTIONS = ("--contexts", "x", "--propensity", "p", "--reward", "spend")
METRICS = ("--guardrail", "churn", "--minimize", "CHURN", "--cost", "email=0.5")


@pytest.fixture
def frame(tmp_path, monkeypatch):
    """Write log.csv, in which an email raises both the spend and the churn."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    is_email = np.arange(300) % 2 == 0
    frame = pd.DataFrame({"x": rng.normal(size=300), "p": 0.5})
    frame["action"] = np.where(is_email, "email", "none")
    frame["spend"], frame["churn"] = rng.normal(2 * is_email), rng.normal(is_email)
    frame.to_csv("log.csv", index=False)
    return frame


@pytest.mark.parametrize(
    ("arguments", "paths", "rewards"),
    [
        ("--reward y a.csv b.csv", ["a.csv", "b.csv"], ["y"]),
        ("--reward y z logs", ["logs"], ["y", "z"]),
        ("a.csv --reward y z.total --reward w", ["a.csv"], ["y", "z.total", "w"]),
    ],
)
def test_log_may_follow_the_rewards(arguments, paths, rewards):
    options = parse_arguments(["learn", *arguments.split()])
    assert (options.log, options.reward) == (paths, rewards)


def test_evaluate_reports_each_metric(frame, command):
    arguments = "evaluate", "log.csv", *OPTIONS, *METRICS, "--policy", "always:email"
    record = json.loads(command(*arguments, "--estimator", "snips", "--json")[1])
    means = frame[frame.action == "email"][["spend", "churn"]].mean()
    assert [each["value"] for each in record["metrics"]] == pytest.approx(list(means - [0.5, 0]))
    assert (record["metric"], record["value"]) == ("spend", record["metrics"][0]["value"])
    assert (record["decision"]["verdict"], record["decision"]["recommended"]) == (
        "harms guardrail",
        None,
    )
    stdout = command(*arguments, "--estimator", "snips")[1]
    assert stdout.startswith("always:email harms churn")
    spend, churn = (line for line in stdout.splitlines() if line.startswith(("spend", "churn")))
    assert "better" in spend
    assert "significantly harmed" in churn


def test_minimize_reverses_the_comparison_and_the_report(frame, command, tmp_path):
    arguments = "compare", "log.csv", *OPTIONS, "churn", "--minimize", "spend"
    arguments += ("--estimator", "snips", "--policy", "new=always:email", "old=always:none")
    stdout = command(*arguments, "--report", "report.html")[1]
    assert stdout.startswith("new is worse than old on spend")
    assert "<h1>new is worse than old on spend" in (tmp_path / "report.html").read_text("utf-8")
    record = json.loads(command(*arguments, "--json")[1])
    assert [each["metric"] for each in record["metrics"]] == ["spend", "churn"]
    assert [each["comparison"][0]["verdict"] for each in record["metrics"]] == ["worse", "better"]


def test_learned_policy_avoids_an_action_that_costs_more_than_it_earns(frame, command):
    arguments = "learn", "log.csv", *OPTIONS, "--guardrail", "churn", "--cost", "email=5"
    record = json.loads(command(*arguments, "--output", "policy.csv", "--json")[1])
    assert pd.read_csv("policy.csv")["pi_email"].mean() < 0.2
    assert record["metrics"][1]["conclusion"] == "significantly harmed"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--cost email", "ACTION=COST"),
        ("--cost sms=1", "'sms'"),
        ("--cost email=1 --cost email=2", "repeats an action"),
        ("--minimize churn", "not one of the metrics"),
        ("--guardrail spend", "not a guardrail"),
        ("--action-features items.csv --weights items.csv", "is an input"),
    ],
)
def test_invalid_options_are_named(frame, command, tmp_path, arguments, message):
    (tmp_path / "items.csv").write_text("action,size\nemail,1\nnone,0\n")
    status, _, stderr = command(
        "evaluate", "log.csv", *OPTIONS, "--policy", "uniform", *arguments.split()
    )
    assert status == 2
    assert message in stderr
