import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import balancing as bl

FCB_WITHOUT_REWARD_MODEL = bl.FCB(reward_model=None, solver="newton")


def replace_rows(values, row, value):
    values = np.array(values, dtype=float)
    values[row] = value
    return values


@pytest.mark.parametrize(
    ("argument", "value", "message"),
    [
        ("contexts", np.nan, "contexts has nan in column 0 at row 7"),
        ("contexts", np.inf, "contexts has inf in column 0 at row 7"),
        ("rewards", np.nan, "rewards is missing .* at row 7"),
        ("rewards", -np.inf, "rewards has -inf.* at row 7"),
        ("actions", np.nan, "actions is missing .* at row 7"),
        ("propensities", 0, r"propensities is 0 at row 7.*\(0, 1\]"),
        ("propensities", 1.5, "propensities is 1.5 at row 7"),
    ],
)
def test_invalid_value_error_names_the_argument_and_row(case, argument, value, message):
    with pytest.raises(bl.InputError, match=message):
        case.to_log(**{argument: replace_rows(getattr(case, argument), [7, 9], value)})


def test_invalid_lengths_sparse_values_and_label_counts_are_rejected(case):
    with pytest.raises(ValueError, match="rewards has 599 rows but contexts has 600"):
        case.to_log(rewards=case.rewards[1:])
    with pytest.raises(bl.InputError, match="empty"):
        bl.Log(np.empty((0, 2)), [], [])
    with pytest.raises(bl.InputError, match="nan in column 0 at row 7"):
        case.to_log(contexts=sparse.csr_matrix(replace_rows(case.contexts, 7, np.nan)))
    with pytest.raises(bl.InputError, match="one cluster"):
        case.to_log(clusters=np.ones(600))
    with pytest.raises(bl.InputError, match="limit is 2,000 actions"):
        bl.Log(np.zeros(3000), np.arange(3000), np.zeros(3000))


def test_mismatched_pandas_indexes_are_rejected(case):
    contexts = pd.DataFrame(case.contexts)
    shuffled = pd.Series(case.rewards).sample(frac=1, random_state=0)
    with pytest.raises(bl.InputError, match="index of rewards differs"):
        case.to_log(contexts=contexts, rewards=shuffled)
    with pytest.raises(bl.InputError, match="index of policy differs"):
        bl.evaluate(case.to_log(contexts=contexts), pd.DataFrame(case.policy).iloc[::-1])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1.2, -0.2, 0], "action 1 the probability -0.2 at row 5"),
        ([0.5, np.nan, 0.5], "probability nan at row 5"),
        ([0.5, 0.2, 0.2], "sums to 0.9, not 1, at row 5"),
        ([np.inf, 0, 0], "sums to inf"),
    ],
)
def test_invalid_policy_error_names_the_row(case, row, message):
    with pytest.raises(bl.InputError, match=message):
        case.estimate_value(policy=replace_rows(case.policy, 5, row))


def test_rounded_policy_probabilities_are_accepted(case):
    assert case.estimate_value(FCB_WITHOUT_REWARD_MODEL, case.policy.round(4)) == pytest.approx(
        case.estimate_value(FCB_WITHOUT_REWARD_MODEL), abs=1e-4
    )


def test_all_stochastic_policy_formats_give_the_same_value(case):
    names = np.array(["c", "a", "b"])[case.actions]
    model = LogisticRegression().fit(case.contexts, np.roll(names, 1))
    probabilities = model.predict_proba(case.contexts)
    frame = pd.DataFrame(probabilities, columns=["a", "b", "c"])[["b", "c", "a"]]
    forms = (
        probabilities.tolist(),
        frame,
        model,
        model.predict_proba,
        sparse.csr_array(probabilities),
    )
    expected = case.estimate_value(FCB_WITHOUT_REWARD_MODEL, probabilities, actions=names)
    values = [case.estimate_value(FCB_WITHOUT_REWARD_MODEL, form, actions=names) for form in forms]
    assert values == pytest.approx([expected] * 5)


@pytest.mark.parametrize(
    "labels", [[0, 1, 2], [1, 2, 3], [0, 10, 20], ["a", "b", "c"], [0.5, 1, 2]]
)
def test_all_deterministic_policy_formats_give_the_same_value(case, labels):
    labels, selected = np.array(labels), case.policy.argmax(axis=1)
    forms = (
        labels[selected],
        list(labels[selected]),
        pd.Series(labels[selected]),
        lambda _: labels[selected],
    )
    values = [
        case.estimate_value(FCB_WITHOUT_REWARD_MODEL, form, actions=labels[case.actions])
        for form in forms
    ]
    assert values == pytest.approx(
        [case.estimate_value(FCB_WITHOUT_REWARD_MODEL, np.eye(3)[selected])] * 4
    )


def test_constant_and_uniform_policies_resolve_by_name(case):
    assert case.estimate_value(FCB_WITHOUT_REWARD_MODEL, "always:2") == case.estimate_value(
        FCB_WITHOUT_REWARD_MODEL, np.full(600, 2)
    )
    assert case.estimate_value(FCB_WITHOUT_REWARD_MODEL, "uniform") == pytest.approx(
        case.estimate_value(FCB_WITHOUT_REWARD_MODEL, np.full((600, 3), 1 / 3))
    )


def test_probability_on_unsupported_actions_is_rejected(case):
    policy = np.column_stack([0.75 * case.policy, np.full(600, 0.25)])
    with pytest.raises(bl.InputError, match=r"25\.0%.*action 3, which was never logged"):
        case.estimate_value(policy=policy)
    with pytest.raises(bl.InputError, match="logged only where its probability is 0"):
        case.estimate_value(policy=np.where(case.actions == 0, 1, 0))


def test_negligible_unsupported_probability_is_redistributed_with_a_note(case):
    policy = np.column_stack([0.9999 * case.policy, np.full(600, 1e-4)])
    result = bl.evaluate(case.to_log(), policy, FCB_WITHOUT_REWARD_MODEL)
    assert result.value == pytest.approx(case.estimate_value(FCB_WITHOUT_REWARD_MODEL))
    assert "0.0100% of the policy" in result.notes[-1]


def test_all_context_containers_give_the_same_value(case):
    containers = (
        pd.DataFrame(case.contexts),
        sparse.csc_matrix(case.contexts),
        case.contexts.tolist(),
    )
    values = [
        case.estimate_value(FCB_WITHOUT_REWARD_MODEL, contexts=contexts) for contexts in containers
    ]
    assert values == pytest.approx([case.estimate_value(FCB_WITHOUT_REWARD_MODEL)] * 3)


def test_obp_feedback_and_action_dist_are_accepted(case):
    positions = np.arange(600) % 2
    feedback = {"context": case.contexts, "action": case.actions, "reward": case.rewards}
    log = bl.Log.from_obp(feedback | {"pscore": case.propensities, "position": positions})
    action_dist = np.stack([case.policy, case.policy[:, ::-1]], axis=2)
    probabilities = action_dist[np.arange(600), case.actions, positions]
    value = bl.evaluate(log, action_dist, bl.IPS()).value
    assert value == pytest.approx(np.mean(probabilities / case.propensities * case.rewards))
    assert "position=1" in log.encoding.get_names(True)
