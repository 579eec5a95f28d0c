"""A learner is not credited on its training rows, and independent rows are not refused."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import balancing as bl
from tests.learning.logs import make_noise_arrays

ARRAYS = make_noise_arrays(0, is_binary=True)


def make_learner():
    return bl.NormPOEM(variance_penalty=1, clip=10, max_iter=3)


def is_flagged(log, policy, **options):
    result = bl.evaluate(log, policy, bl.IPS(), **options)
    has_note = any("fitted to these rows" in note for note in result.notes)
    assert not (has_note and result.supported)
    return has_note


def concatenate(*samples):
    return [np.concatenate(columns) for columns in zip(*samples, strict=True)]


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("level_count", [None, 5, 30])
def test_training_rows_are_recognised_in_any_order_subset_or_mixture(level_count, is_binary):
    training, fresh = (make_noise_arrays(seed, 2000, level_count, is_binary) for seed in (1, 2))
    policy = make_learner().fit(*training)
    assert is_flagged(bl.Log(*(column[::-1] for column in training)), policy)
    assert is_flagged(bl.Log(*(column[500:] for column in training)), policy)
    assert is_flagged(bl.Log(*concatenate(fresh, training)), policy)
    assert not is_flagged(bl.Log(*fresh), policy)
    assert not is_flagged(bl.Log(training[0], *fresh[1:]), policy)  # new decisions, same contexts
    assert not is_flagged(bl.Log(*(column[fresh[0][:, 0] > 0] for column in fresh)), policy)


WRAPPERS = {
    "frozen": FrozenEstimator,
    "method": lambda policy: policy.predict,
    "function": lambda policy: lambda x: 0.9 * policy.predict_proba(x) + 0.05,
    "batches": lambda policy: lambda x: np.append(policy.predict(x[:9]), policy.predict(x[9:])),
    "pickle": lambda policy: pickle.loads(pickle.dumps(policy)),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrapped_learner_is_recognised(wrapper):
    assert is_flagged(bl.Log(*ARRAYS), WRAPPERS[wrapper](make_learner().fit(*ARRAYS)))


def test_learner_in_a_pipeline_and_a_search_is_recognised():
    outcomes = pd.DataFrame(dict(zip(["action", "reward", "propensity"], ARRAYS[1:], strict=True)))
    pipeline = make_pipeline(StandardScaler(), make_learner())
    search = GridSearchCV(pipeline, {"normpoem__l2": [0.1]}, cv=2).fit(ARRAYS[0], outcomes)
    assert is_flagged(bl.Log(*ARRAYS), search)
    assert not is_flagged(bl.Log(*make_noise_arrays(1, is_binary=True)), search)


def test_rows_are_recognised_in_another_container_metric_or_file(tmp_path):
    contexts, actions, rewards, propensities = ARRAYS
    bl.save(make_learner().fit(*ARRAYS), tmp_path / "policy.json")
    policy = bl.load(tmp_path / "policy.json")
    assert is_flagged(bl.Log(sparse.csr_array(contexts), *ARRAYS[1:]), policy)
    assert is_flagged(bl.Log(pd.DataFrame(contexts, dtype="float32"), *ARRAYS[1:]), policy)
    assert is_flagged(bl.Log(*(da.from_array(column, 200) for column in ARRAYS)), policy)
    assert is_flagged(bl.Log(*ARRAYS), policy, costs={1: 0.3})
    other_metric = pd.Series(rewards[::-1], name="margin")
    assert is_flagged(bl.Log(contexts, actions, other_metric, propensities), policy)


@pytest.mark.parametrize("metric", ["revenue", "margin"])
def test_later_period_of_the_same_customers_is_not_in_sample(metric):
    rng, (contexts, actions, _, propensities) = np.random.default_rng(0), ARRAYS
    training, later = (
        bl.Log(contexts, actions, pd.DataFrame(values, columns=["revenue", "margin"]), propensities)
        for values in rng.random((2, len(actions), 2)) < 0.2
    )
    policy = make_learner().fit_log(training)
    assert is_flagged(training, policy, metric=metric)
    assert not is_flagged(later, policy, metric=metric)


def test_tree_fitted_to_scores_is_recognised():
    tree = bl.PolicyTree(1).fit_scores(ARRAYS[0], ARRAYS[0][::-1, :2])
    assert is_flagged(bl.Log(*ARRAYS), tree)
    assert not is_flagged(bl.Log(*make_noise_arrays(1)), tree)


@pytest.mark.parametrize("level_count", [None, 2])
def test_learned_policy_is_recognised_on_the_whole_log_only(level_count):
    log = bl.Log(*make_noise_arrays(0, 600, level_count, is_binary=True))
    policy, result, held_out = bl.learn(log, make_learner())
    assert result.supported
    assert is_flagged(log, policy)
    assert not is_flagged(log.take(held_out), policy)


def test_aggregated_logs_with_equal_counts_are_distinguished():
    contexts, actions = np.arange(100).repeat(2), np.tile([0, 1], 100)
    first, second = (
        bl.Log(contexts, actions, means, np.full(200, 0.5), counts=np.full(200, 50))
        for means in np.random.default_rng(0).binomial(50, 0.1, (2, 200)) / 50
    )
    policy = make_learner().fit_log(first)
    assert is_flagged(first, policy)
    assert not is_flagged(second, policy)


def test_sketch_of_a_large_log_is_bounded_and_finds_a_subset():
    arrays = make_noise_arrays(0, 40_000)
    policy = make_learner().fit(*arrays)
    assert len(pickle.dumps(policy)) < 120_000
    assert is_flagged(bl.Log(*(column[:1000] for column in arrays)), policy)
