"""A saved policy reads new rows in one way, and a malformed file is an `InputError`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import balancing as bl

FIXTURES = Path(__file__).with_name("policies")
MUTATION_COUNT = 400
INVALID_VALUES = (
    *(None, True, -1, 0, 7, 10**400, 0.5, 1e308, "", "x", [], [[]], [None], [1, "a"], {}),
    *({"float": "nan"}, {"float": "inf"}, {"tuple": 1}, {"mapping": [[[], 1]]}, {"decimal": "x"}),
    json.loads("[" * 600 + "]" * 600),
)


def simulate_rows(rng, levels):
    """The action "email" gains 1 for the first level, and loses 1 otherwise."""
    members, actions = rng.choice(levels, 1200), rng.choice(["email", "none"], 1200)
    rewards = rng.normal((actions == "email") * np.where(members == levels[0], 1, -1), 0.3)
    return pd.DataFrame({"member": members, "action": actions, "reward": rewards, "p": 0.5})


@pytest.mark.parametrize("learner", ["tree", "norm-poem"])
@pytest.mark.parametrize("levels", [("yes", "no", "unsure"), ("01", "1", "other")])
def test_evaluate_and_apply_take_the_same_actions(levels, learner, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, options = np.random.default_rng(0), ("--contexts", "member", "--propensity", "p")
    simulate_rows(rng, levels).to_csv("training.csv", index=False)
    later = simulate_rows(rng, levels[:2]).rename(columns={"member": "MEMBER"}).assign(x=1.0)
    later.to_csv("later.csv", index=False)
    assert (
        command("learn", "training.csv", *options, "--learner", learner, "--save", "p.json")[0] == 0
    )
    assert command("apply", "p.json", "later.csv", "--output", "decisions.csv")[0] == 0
    decisions = pd.read_csv("decisions.csv")
    policy = decisions["action"] if learner == "tree" else decisions.filter(like="pi_")
    log = bl.read_log("later.csv", "x", propensity="p")
    expected, actual = (bl.evaluate(log, each, bl.SNIPS()) for each in (policy, bl.load("p.json")))
    assert actual.value == pytest.approx(expected.value)
    assert actual.value == pytest.approx(0.5, abs=0.1)


def test_evaluate_counts_unseen_levels():
    rng = np.random.default_rng(0)
    training, later = (simulate_rows(rng, levels) for levels in (["west", "east"], ["W", "east"]))
    policy = bl.PolicyTree().fit(training[["member"]], training["action"], training["reward"])
    result = bl.evaluate(bl.Log(later[["member"]], later["action"], later["reward"]), policy)
    count = (later["member"] == "W").sum()
    assert f"not seen in training in {count} of 1,200 rows: 'W'" in result.notes[0]


@pytest.mark.parametrize("learner", [bl.PolicyTree(), bl.NormPOEM()], ids=["tree", "poem"])
def test_policy_fitted_with_availability_needs_it(learner, tmp_path):
    rows = simulate_rows(np.random.default_rng(0), ["a", "b"])
    available = pd.DataFrame({"email": rows["action"] == "email", "none": True})
    learner.fit(rows[["member"]], rows["action"], rows["reward"], rows["p"], available=available)
    bl.save(learner, tmp_path / "policy.json")
    with pytest.raises(bl.InputError, match="Pass available"):
        bl.load(tmp_path / "policy.json").predict(rows[["member"]])


@pytest.mark.parametrize("training_dtype", ["float32", "float64"])
@pytest.mark.parametrize("cutoff", np.arange(1, 10) / 10)
def test_tree_follows_its_printed_rule_in_either_float_dtype(training_dtype, cutoff):
    rates = pd.DataFrame({"rate": np.arange(11) / 10})
    scores = pd.DataFrame({"none": 0.0, "mail": np.where(rates["rate"] > cutoff, 1, -1)})
    tree = bl.PolicyTree(1, 1).fit_scores(rates.astype(training_dtype), scores)
    assert tree.format_rules()[0].startswith(f"if rate <= {cutoff}: none")
    for contexts in (rates, rates.astype("float32"), rates.to_numpy("float32")):
        assert list(tree.predict(contexts) == "mail") == list(rates["rate"] > cutoff)


def list_fields(value):
    """Return every (container, key) in a JSON value."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    return [entry for key in keys for entry in [(value, key), *list_fields(value[key])]]


@pytest.mark.parametrize("name", ["tree_v1.json", "norm_poem_v1.json"])
def test_malformed_policy_file_gives_no_traceback(name, command, tmp_path):
    rng, text = np.random.default_rng(0), (FIXTURES / name).read_text("utf-8")
    policy, path = bl.load(FIXTURES / name), tmp_path / "policy.json"
    levels = policy.get_context_levels()
    columns = {
        column: rng.choice(levels[column], 60) if levels.get(column) else rng.normal(size=60)
        for column in policy.context_names_
    }
    log = bl.Log(pd.DataFrame(columns), np.resize(policy.classes_, 60), rng.normal(size=60))
    log.contexts.to_csv(tmp_path / "rows.csv", index=False)
    refused_count = 0
    for _ in range(MUTATION_COUNT):
        fields = list_fields(record := json.loads(text))
        container, key = fields[rng.integers(len(fields))]
        if (index := rng.integers(len(INVALID_VALUES) + 2)) < len(INVALID_VALUES):
            container[key] = INVALID_VALUES[index]
        else:
            del container[key]
        path.write_text(json.dumps(record))
        try:
            repr(loaded := bl.load(path))
            bl.evaluate(log, loaded, bl.FCB.paper(solver="newton"))
        except bl.InputError:
            refused_count += 1
            continue
        assert command("apply", path, tmp_path / "rows.csv", "-o", tmp_path / "out.csv")[0] in (
            0,
            2,
        )
    assert refused_count > MUTATION_COUNT / 2


@pytest.mark.parametrize("learner", [bl.PolicyTree(1), bl.NormPOEM()], ids=["tree", "poem"])
def test_numeric_context_accepts_yes_and_no(learner):
    members, actions = np.random.default_rng(0).integers(2, size=(2, 400))
    numbers = pd.DataFrame({"member": members})
    learner.fit(numbers, actions, 1.0 * (members == actions), np.full(400, 0.5))
    words = pd.DataFrame({"member": np.where(members, "Yes", "no")})
    assert learner.predict(words).tolist() == members.tolist()
    assert words["member"].isin(["Yes", "no"]).all()
