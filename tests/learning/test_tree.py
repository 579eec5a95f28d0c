"""`PolicyTree` on logs, its rules, its record and its errors."""

import json
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import balancing as bl
from balancing.data.metrics import select_metric
from balancing.learning.tree.fitting import round_threshold

CUSTOMERS = pd.DataFrame(
    {
        "spend": [10.0, 143.2, 168.9, 900.0, np.nan] * 4,
        "channel": np.repeat(["web", "phone", "shop", "post"], 5),
    }
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit_labels(contexts, labels, **options):
    return bl.PolicyTree(**options).fit_scores(contexts, pd.get_dummies(labels))


@pytest.fixture
def tree():
    is_high = ~(CUSTOMERS.spend < 150)
    labels = np.where(is_high, np.where(CUSTOMERS.channel == "web", "email", "call"), "none")
    return fit_labels(CUSTOMERS, labels)


def simulate_log(rng, row_count=1000):
    """Return the arguments of a confounded log in which action 1 gains x0."""
    contexts = rng.uniform(-1, 1, (row_count, 2))
    probabilities = 0.5 + 0.3 * contexts[:, 1]
    actions = (rng.random(row_count) < probabilities).astype(int)
    rewards = 3 * contexts[:, 1] + actions * contexts[:, 0] + rng.normal(0, 0.1, row_count)
    return contexts, actions, rewards, np.where(actions, probabilities, 1 - probabilities)


def test_rules_use_names_and_short_thresholds(tree):
    assert tree.format_rules() == [
        "if spend <= 160: none (40.0% of rows)",
        "if (spend > 160 or missing) and channel is 'web': email (15.0% of rows)",
        "if (spend > 160 or missing) and channel is not 'web': call (45.0% of rows)",
    ]
    assert str(tree) == "\n  ".join(["PolicyTree()", *tree.format_rules()])
    assert repr(clone(tree)) == "PolicyTree()"


def test_conditions_on_one_column_are_combined():
    numbers = fit_labels(pd.DataFrame({"age": [20, 40, 60]}), ["a", "b", "c"])
    assert "if 30 < age <= 50: b (33.3% of rows)" in numbers.format_rules()
    gaps = fit_labels(pd.DataFrame({"age": [20, 40, np.nan]}), ["a", "a", "b"])
    assert [rule.split(":")[0] for rule in gaps.format_rules()] == [
        "if age is not missing",
        "if age is missing",
    ]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(0, 1, 0), (3, 4, 3), (0.1234, 0.1391, 0.13), (-2.7, -2.61, -2.7), (95, 1040, 1000)],
)
def test_threshold_has_the_fewest_digits(low, high, expected):
    assert round_threshold(low, high) == expected


def test_adjacent_floats_are_separated():
    values = np.array([0.1, np.nextafter(0.1, 1)])
    assert fit_labels(values, [0, 1]).predict(values).tolist() == [0, 1]


def test_unseen_and_missing_levels_follow_the_larger_child(tree):
    rows = pd.DataFrame({"id": 1, "channel": ["fax", None, "Web"], "spend": ["500", None, "200"]})
    assert tree.predict(rows).tolist() == ["call", "call", "email"]


def test_sparse_and_constant_contexts():
    matrix = sparse.csr_array(np.eye(4))
    assert fit_labels(matrix, [0, 0, 1, 0]).predict(matrix).tolist() == [0, 0, 1, 0]
    constant = fit_labels(np.ones((3, 1)), [0, 1, 1], costs=[0, 0.1], budget=0.05)
    assert constant.format_rules() == ["always: 0 (100.0% of rows)"]


def test_record_round_trip(tree):
    restored = deepcopy(tree)
    del restored.tree_
    restored.restore_record(json.loads(json.dumps(tree.to_record(), allow_nan=False)))
    assert restored.tree_ == tree.tree_


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"column": "age"}, "'age' is not among"),
        ({"at_most": "high"}, "'at_most' is 'high'"),
        ({"or_missing": 3}, "not a bool"),
        ({"then": []}, "lacks 'actions'"),
        ({"then": {"actions": ["fax"], "fallbacks": [], "share": 1}}, "a leaf ranks 'fax'"),
        ({"levels": ["a"], "other_levels": ["a"]}, "listed twice"),
        ({"levels": [[]]}, "not a string or a number"),
    ],
)
def test_malformed_record_is_refused(tree, change, message):
    record = tree.to_record()
    record["tree"] |= change
    with pytest.raises(bl.InputError, match=message):
        tree.restore_record(record)


@pytest.mark.parametrize("argument_count", [3, 4])
def test_fit_recovers_the_rule_with_or_without_propensities(argument_count, rng):
    arguments = simulate_log(rng)
    tree = bl.PolicyTree().fit(*arguments[:argument_count])
    assert np.mean(tree.predict(arguments[0]) == (arguments[0][:, 0] > 0)) > 0.9


@pytest.mark.parametrize(
    ("minimize", "log_costs", "own_costs"), [(True, 1, 0), (True, 0, 1), (False, 1, 1)]
)
def test_costs_are_subtracted_once(minimize, log_costs, own_costs, rng):
    contexts, actions, rewards, propensities = simulate_log(rng)
    log = bl.Log(contexts, actions, -rewards if minimize else rewards, propensities)
    log = select_metric(log, None, {1: 0.4} if log_costs else None, minimize)
    tree = bl.PolicyTree(costs={1: 0.4} if own_costs else None).fit_log(log)
    assert np.mean(tree.predict(contexts) == (contexts[:, 0] > 0.4)) > 0.9


def test_budget_uses_the_costs_of_the_metric(rng):
    log = select_metric(bl.Log(*simulate_log(rng)), costs={1: 0.1})
    is_treated = bl.PolicyTree(budget=0.02, max_bins=32).fit_log(log).predict(log.contexts) == 1
    assert 0.17 < is_treated.mean() <= 0.2
    assert log.contexts[is_treated, 0].mean() > 0.7


@pytest.mark.parametrize("name", ["sample_weight", "counts"])
def test_row_weights_decide_the_action(name, rng):
    actions, is_heavy = rng.integers(2, size=600), rng.random(600) < 0.25
    rewards = (actions == is_heavy).astype(float)
    arguments = np.ones((600, 1)), actions, rewards, np.full(600, 0.5)
    for weight, expected in ((1, 0), (9, 1)):
        tree = bl.PolicyTree().fit(*arguments, **{name: np.where(is_heavy, weight, 1)})
        assert tree.predict([[1.0]]) == expected


def test_leaf_falls_back_to_its_best_available_action(rng):
    contexts = rng.choice([-1.0, 1.0], (900, 1))
    available = np.column_stack([rng.random(900) < 0.4, np.ones((900, 2), bool)])
    actions = (rng.random((900, 3)) * available).argmax(axis=1)
    rewards = np.choose(actions, [3, contexts[:, 0], -contexts[:, 0]]) + rng.normal(0, 0.1, 900)
    log = bl.Log(contexts, actions, rewards, 1 / available.sum(axis=1), available=available)
    tree = bl.PolicyTree().fit_log(log)
    expected = np.where(available[:, 0], 0, np.where(contexts[:, 0] > 0, 1, 2))
    np.testing.assert_array_equal(tree.predict(contexts, available), expected)
    assert tree.format_rules()[0].startswith("if x0 <= 0: 0, else 2 (")


def test_budget_counts_the_cost_of_fallback_actions(rng):
    contexts, scores, costs = rng.normal(size=(60, 2)), rng.normal(size=(60, 3)), [0, 0.1, 1]
    available = np.column_stack([rng.random(60) < 0.5, np.ones((60, 2), bool)])
    tree = bl.PolicyTree(costs=costs, budget=0.15)
    tree.fit_scores(contexts, scores + np.array([0, 0, 3]), available=available)
    mean_cost = (tree.predict_proba(contexts, available) @ costs).mean()
    assert tree.mean_cost_ == pytest.approx(mean_cost)
    assert 0.1 < mean_cost <= 0.15


def test_noise_rarely_splits_when_one_action_is_better(rng):
    shares = []
    for _ in range(3):
        contexts, actions = rng.normal(size=(1000, 4)), rng.integers(2, size=1000)
        rewards = 0.2 * actions + rng.normal(size=1000)
        tree = bl.PolicyTree(max_bins=32).fit(contexts, actions, rewards, np.full(1000, 0.5))
        shares.append(tree.predict(contexts).mean())
    assert np.mean(shares) > 0.9


def test_action_logged_three_times_is_not_selected(rng):
    contexts, actions, rewards, propensities = simulate_log(rng)
    actions[:3], rewards[:3], propensities[:3] = 2, 10, 0.003
    assert 2 not in bl.PolicyTree().fit(contexts, actions, rewards, propensities).predict(contexts)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"budget": 1}, {}, "budget is 1, but costs is None"),
        ({"costs": [1, 2], "budget": 0.5}, {}, "cost 1 per decision"),
        ({"costs": {"fax": 1}}, {}, "costs names 'fax'"),
        ({"max_depth": 7}, {}, "max_depth is 7"),
        ({"min_samples_leaf": 0.1}, {}, "min_samples_leaf is 0.1"),
        ({}, {"contexts": np.eye(2, 2000)}, "contexts² × actions is 8e"),
        ({}, {"scores": [1, 2]}, "scores has one column"),
        ({}, {"scores": np.eye(3)}, "scores has 3 rows"),
        ({}, {"scores": [[1, 2], [1, np.nan]]}, r"scores\[1\] is missing"),
        ({}, {"sample_weight": [1, -1]}, "sample_weight is -1"),
    ],
)
def test_invalid_arguments_are_refused(options, arguments, message):
    tree = bl.PolicyTree(**options)
    with pytest.raises(bl.InputError, match=message):
        tree.fit_scores(**{"contexts": np.eye(2), "scores": np.eye(2), **arguments})
    with pytest.raises(NotFittedError):
        tree.predict(np.eye(2))
