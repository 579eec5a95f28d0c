"""`effect`, and the options that `evaluate`, `compare` and `effect` share."""

import json

import pytest
from sklearn.datasets import load_digits

import balancing as bl
from balancing.experiments.trials import from_classification
from tests.report.examples import make_campaign, make_log

LOG = ("log.csv", "--contexts", "activity", "tenure", "region", "--propensity", "p")
LOG += ("--reward", "spend")
EFFECT = ("effect", *LOG, "--treatment", "email", "--control", "none")
EVALUATE = ("evaluate", *LOG, "--policy", "always:email")
COMPARE = ("compare", *LOG, "--policy", "new=always:email", "old=always:none")


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (frame := make_campaign()).to_csv("log.csv", index=False)
    return make_log(frame)


def test_effect_matches_the_python_api(log, command):
    options = "--target", "treated", "--by", "region", "--seed", "3", "--json"
    record = json.loads(command(*EFFECT, *options)[1], parse_constant=pytest.fail)
    estimator = bl.FCB(random_state=3)
    expected = bl.estimate_effect(log, "email", "none", "treated", estimator=estimator, by="region")
    assert (record["treatment"], record["target"]) == ("email", "treated")
    assert record["interval"] == pytest.approx(expected.interval)
    lows = {s["segment"]: s["difference"]["interval"][0] for s in record["decision"]["segments"]}
    assert lows == pytest.approx(expected.segments["low"].to_dict())


@pytest.mark.parametrize("arguments", [EFFECT, EVALUATE, COMPARE], ids=lambda each: each[0])
def test_terminal_json_and_report_share_the_decision(log, command, tmp_path, arguments):
    arguments += ("--guardrail", "churn", "--minimize", "churn", "--by", "region")
    arguments += ("--estimator", "snips")
    stdout = command(*arguments, "--report", "report.html")[1]
    decision = json.loads(command(*arguments, "--json")[1])["decision"]
    assert (decision["verdict"], decision["comparisons"]) == ("harms guardrail", 2)
    assert stdout.startswith(decision["headline"])
    assert f"<h1>{decision['headline']}</h1>" in (tmp_path / "report.html").read_text("utf-8")
    assert f"{decision['robustness']['robustness_value']:.1%}" in stdout
    assert stdout.count("\nnorth ") == 2


def test_seed_selects_the_demo_log(command):
    trial = from_classification(*load_digits(return_X_y=True), "tree", random_state=1)
    record = json.loads(command("demo", "--seed", "1", "--json")[1])
    assert record["logged_value"] == pytest.approx(trial.log().rewards.mean())


def test_compare_names_its_estimators(log, command):
    stdout = command(*COMPARE, "--estimator", "main=snips", "ips", "IPS", "--json")[1]
    names = [row["estimator"] for row in json.loads(stdout)["comparison"]]
    assert names[:3] == ["main", "IPS", "IPS (2)"]


def test_saved_policy_is_evaluated_and_never_overwritten(log, command):
    contexts = log.contexts[["activity"]]
    scores = contexts.rename(columns={"activity": "email"}).assign(none=0.0)
    tree = bl.PolicyTree(max_depth=1).fit_scores(contexts, scores)
    bl.save(tree, "tree.json")
    options = "--policy", "tree.json", "--estimator", "snips"
    record = json.loads(command("evaluate", *LOG, *options, "--json")[1])
    assert record["value"] == pytest.approx(bl.evaluate(log, tree, bl.SNIPS()).value)
    assert "is an input" in command("compare", *LOG, *options, "--report", "tree.json")[2]
    other_contexts = "log.csv", "--contexts", "tenure", "--reward", "spend"
    assert json.loads(command("evaluate", *other_contexts, *options, "--json")[1])[
        "value"
    ] == pytest.approx(
        bl.evaluate(
            bl.Log(log.contexts[["tenure"]], log.actions, log.rewards),
            tree.predict(contexts),
            bl.SNIPS(),
        ).value
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*EFFECT, "--treatment", "sms"), "treatment is 'sms'"),
        ((*EFFECT, "--by", "regoin"), "regoin"),
        ((*EVALUATE, "--seed", "-1"), "is not an integer from 0"),
        ((*EVALUATE, "--policy", "absent.json"), "no such file"),
        ((*COMPARE, "--estimator", "main=magic"), "invalid choice: 'magic'"),
    ],
)
def test_invalid_options_are_named(log, command, arguments, message):
    status, _, stderr = command(*arguments)
    assert status == 2
    assert message in stderr
