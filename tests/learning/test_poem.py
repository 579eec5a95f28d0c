import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import approx_fprime
from scipy.special import softmax
from sklearn.base import clone

import balancing as bl
from balancing.experiments.swaminathan import MultilabelTask
from balancing.experiments.trials import draw_actions
from balancing.learning.objective import Objective, TrainingData
from tests.logs import get_shared_path


def generate_log(row_count=1500, feature_count=5, seed=0):
    """Return the arguments of `Log`. The reward is 1 for the argmax of the first 3 contexts."""
    rng = np.random.default_rng(seed)
    contexts = rng.normal(size=(row_count, feature_count))
    logger = softmax(0.7 * contexts[:, [1, 2, 0]], axis=1)
    actions = draw_actions(logger, rng)
    rewards = 1.0 * (actions == contexts[:, :3].argmax(axis=1))
    return contexts, actions, rewards, logger[np.arange(row_count), actions]


def compute_accuracy(probabilities, contexts):
    return probabilities[np.arange(len(contexts)), contexts[:, :3].argmax(axis=1)].mean()


TEST_CONTEXTS = generate_log(seed=1)[0]


@pytest.mark.parametrize("clip", [np.inf, 1.2])
@pytest.mark.parametrize("normalised", [True, False])
@pytest.mark.parametrize("multilabel", [True, False])
def test_gradients_match_finite_differences(multilabel, normalised, clip):
    rng = np.random.default_rng(0)
    actions = rng.choice([-1.0, 1.0], (3, 60)) if multilabel else rng.integers(3, size=60)
    data = TrainingData(rng.normal(size=(60, 4)), actions, rng.normal(size=60), -2 * rng.random(60))
    objective, parameters = Objective(normalised, clip, 0.7, 0.01), rng.normal(size=(3, 5)) / 2
    numeric = approx_fprime(parameters.ravel(), lambda x: objective(x.reshape(3, 5), data)[0], 1e-7)
    assert objective(parameters, data)[1].ravel() == pytest.approx(numeric, abs=1e-6)


@pytest.mark.parametrize(("normalised", "estimator"), [(False, bl.IPS), (True, bl.SNIPS)])
def test_without_a_penalty_the_objective_is_ips_or_snips(normalised, estimator):
    contexts, actions, rewards, propensities = generate_log()
    parameters = np.random.default_rng(0).normal(size=(3, 6))
    policy = softmax(contexts @ parameters[:, :-1].T + parameters[:, -1], axis=1)
    result = Objective(normalised, 3)(
        parameters, TrainingData(contexts, actions, -rewards, np.log(propensities))
    )
    assert -result[0] == pytest.approx(
        bl.evaluate(bl.Log(*generate_log()), policy, estimator(clip=3)).value
    )


@pytest.mark.parametrize("has_propensities", [True, False], ids=["logged", "estimated"])
@pytest.mark.parametrize("learner", [bl.NormPOEM(), bl.POEM()], ids=str)
def test_learner_recovers_a_linear_decision_rule(learner, has_propensities):
    fitted = clone(learner).fit(*generate_log()[: 4 if has_propensities else 3])
    assert compute_accuracy(fitted.predict_proba(TEST_CONTEXTS), TEST_CONTEXTS) > 0.9


def test_reward_shift_changes_poem_but_not_norm_poem():
    contexts, actions, rewards, propensities = generate_log(400, 20)
    normalised, unnormalised = (
        [
            learner_type().fit(contexts, actions, rewards + shift, propensities)
            for shift in (0, 10, -10)
        ]
        for learner_type in (bl.NormPOEM, bl.POEM)
    )
    for index in (1, 2):
        assert np.allclose(
            normalised[index].predict_proba(contexts), normalised[0].predict_proba(contexts)
        )
        assert (
            np.abs(
                unnormalised[index].predict_proba(contexts)
                - unnormalised[0].predict_proba(contexts)
            ).mean()
            > 0.1
        )
    assert unnormalised[1].s_hat_ > 1.4
    assert unnormalised[2].s_hat_ < 0.6
    assert normalised[0].s_hat_ == pytest.approx(1, abs=0.2)


def test_learner_supports_clone_pickle_frames_and_sparse_matrices():
    contexts, actions, rewards, propensities = generate_log()
    expected = bl.NormPOEM(l2=1e-4).fit(*generate_log()).predict_proba(TEST_CONTEXTS)
    learner = clone(bl.NormPOEM().set_params(l2=1e-4))
    learner.fit(sparse.csr_array(contexts), actions, rewards, propensities)
    assert learner.predict_proba(sparse.csr_array(TEST_CONTEXTS)) == pytest.approx(
        expected, abs=1e-3
    )
    frame, test_frame = (pd.DataFrame(x, columns=[*"abcde"]) for x in (contexts, TEST_CONTEXTS))
    learner.fit(frame, np.array(["x", "y", "z"])[actions], rewards, propensities)
    restored = pickle.loads(pickle.dumps(learner))
    assert restored.predict_proba(test_frame[[*"edcba"]]) == pytest.approx(expected, abs=1e-3)
    assert set(restored.predict(test_frame)) == {"x", "y", "z"}
    with pytest.raises(bl.InputError, match="lacks 'a'"):
        restored.predict_proba(test_frame.drop(columns="a"))


def test_categorical_contexts_are_fitted_and_unseen_levels_are_accepted():
    rng = np.random.default_rng(0)
    shop, actions = rng.choice(["north", "south"], (2, 400))
    learner = bl.NormPOEM().fit(pd.DataFrame({"shop": shop}), actions, shop == actions, [0.5] * 400)
    probabilities = learner.predict_proba(pd.DataFrame({"shop": ["north", "south", "east"]}))
    assert probabilities[:2] == pytest.approx(np.eye(2), abs=0.05)
    assert probabilities[2].sum() == pytest.approx(1)


@pytest.mark.parametrize("learner_type", [bl.NormPOEM, bl.POEM])
@pytest.mark.parametrize("clip", [None, np.inf])
def test_tiny_propensities_do_not_overflow(learner_type, clip):
    rng = np.random.default_rng(0)
    contexts, labels = rng.normal(size=(500, 3)), rng.integers(2, size=(500, 100))
    learner = learner_type(clip=clip).fit(contexts, labels, labels[:, 0], np.full(500, 0.5**100))
    marginals = learner.predict_proba(contexts)
    assert marginals.shape == (500, 100)
    assert np.isfinite([*learner.parameters_.ravel(), *marginals.ravel(), learner.s_hat_]).all()
    assert marginals[:, 0].mean() > 0.5  # only label 0 is rewarded
    *log, propensities = generate_log()
    propensities[:3] = 1e-30, 1e-100, 1e-300
    assert np.isfinite(
        learner_type(clip=clip).fit(*log, propensities).predict_proba(TEST_CONTEXTS)
    ).all()


def test_degenerate_logs_give_a_policy():
    contexts, actions, rewards, propensities = generate_log(40)
    learner = bl.NormPOEM().fit(contexts, actions, 0 * rewards, propensities)
    assert learner.predict_proba(contexts) == pytest.approx(1 / 3)
    assert bl.NormPOEM().fit([[1.0]], ["a"], [1], [1]).predict([[2.0]]).tolist() == ["a"]
    assert bl.NormPOEM().fit(np.ones(40), actions, actions == 1, propensities).predict([1]) == 1


def test_evaluate_accepts_a_learner_and_flags_its_training_log():
    learner, log = bl.NormPOEM().fit(*generate_log()), bl.Log(*generate_log(seed=1))
    result = bl.evaluate(log, learner)
    assert (
        result.interval[0]
        < compute_accuracy(learner.predict_proba(TEST_CONTEXTS), TEST_CONTEXTS)
        < result.interval[1]
    )
    assert result.supported
    in_sample = bl.evaluate(bl.Log(*generate_log()), learner)
    assert not in_sample.supported
    assert "fitted" in in_sample.notes[0]


def test_learn_finds_no_gain_in_noise_and_keeps_clusters_together():
    contexts, actions, _, propensities = generate_log(1200, 60)
    users, noise = np.arange(1200) // 4, np.random.default_rng(5).normal(size=1200)
    _, result, held_out = bl.learn(bl.Log(contexts, actions, noise, propensities, users))
    assert result.gain.interval[0] < 0 < result.gain.interval[1]
    assert result.row_count == held_out.sum() == 600
    assert not set(users[held_out]) & set(users[~held_out])


@pytest.mark.parametrize(
    ("learner", "change", "message"),
    [
        (bl.NormPOEM(clip=0), {}, "clip is 0"),
        (bl.NormPOEM(l2=None), {}, "l2 is None"),
        (bl.NormPOEM(variance_penalty=np.inf), {}, "variance_penalty is inf"),
        (bl.NormPOEM(validation_fraction=1), {}, "validation_fraction is 1"),
        (bl.NormPOEM(max_iter=2.5), {}, "max_iter is 2.5"),
        (bl.NormPOEM(), {"actions": np.full((1500, 2), 2)}, "2 in column 0 at row 0"),
        (bl.NormPOEM(), {"actions": np.eye(2)}, "actions has 2 rows"),
        (bl.NormPOEM(), {"actions": np.ones((1500, 2)), "propensities": None}, "propensities"),
        (bl.NormPOEM(), {"propensities": np.zeros(1500)}, "propensities is 0 at row 0"),
    ],
)
def test_invalid_input_error_names_the_argument(learner, change, message):
    arguments = dict(
        zip(("contexts", "actions", "rewards", "propensities"), generate_log(), strict=True)
    )
    with pytest.raises(bl.InputError, match=message):
        learner.fit(**arguments | change)


@pytest.mark.parametrize(("name", "max_loss"), [("scene", 1.0), ("yeast", 3.45)])
def test_hamming_loss_on_the_posters_data(name, max_loss):
    task = MultilabelTask.load(name, get_shared_path("data/multilabel"))
    learners = (bl.NormPOEM().fit(*task.simulate_log(seed)[0]) for seed in range(3))
    assert (
        np.mean(
            [
                task.compute_hamming_loss(e.predict_proba(task.features[~task.train_mask]))
                for e in learners
            ]
        )
        < max_loss
    )


@pytest.mark.parametrize("fit_dtype", [int, str, "category"])
def test_predict_accepts_a_column_with_a_different_dtype(fit_dtype):
    size, actions = np.random.default_rng(0).integers(1, 4, (2, 600))
    frame = pd.DataFrame({"size": size}).astype(fit_dtype)
    learner = bl.NormPOEM().fit(frame, actions, actions == size, np.full(600, 1 / 3))
    for dtype in (int, float, str, "category"):
        assert learner.predict(pd.DataFrame({"size": [1, 2, 3]}).astype(dtype)).tolist() == [
            1,
            2,
            3,
        ]


def test_learn_does_not_reject_rare_levels_as_identifiers_after_splitting():
    _, *columns = generate_log(600)
    log = bl.Log(pd.DataFrame({"shop": (np.arange(600) // 2).astype(str)}), *columns)
    assert bl.learn(log).policy.predict_proba(log.contexts).shape == (600, 3)
