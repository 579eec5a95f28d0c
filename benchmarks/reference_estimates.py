"""The peers of `intervals.py`: SNDR with early-stopped LightGBM, Welch's test and Lin's."""

import lightgbm
import numpy as np
import pandas as pd
from scipy import sparse, stats

PEER_FOLD_COUNT = 3
PEER_PARAMETERS = {
    "num_leaves": 8,
    "min_data_in_leaf": 10,
    "max_bin": 63,
    "num_threads": 1,
    "verbose": -1,
}
MIN_PEER_PROPENSITY = 0.01


def fit_booster(inputs, targets, is_training, is_validation, **parameters):
    training, validation = (
        lightgbm.Dataset(inputs[mask], targets[mask])
        for mask in (is_training & ~is_validation, is_training & is_validation)
    )
    stop = lightgbm.early_stopping(20, verbose=False)
    return lightgbm.train(
        PEER_PARAMETERS | parameters, training, 500, [validation], callbacks=[stop]
    )


def fit_peer_models(inputs, actions, rewards, action_count):
    """Return the cross-fitted rewards and propensities of every action."""
    rng, row_count = np.random.default_rng(0), len(rewards)
    folds, is_validation = (
        rng.integers(PEER_FOLD_COUNT, size=row_count),
        rng.random(row_count) < 0.2,
    )
    predictions, propensities = np.full((2, row_count, action_count), rewards.mean())
    for is_test in folds == np.arange(PEER_FOLD_COUNT)[:, None]:
        for action in range(action_count):
            mask = ~is_test & (actions == action)
            if (mask & is_validation).any() and (mask & ~is_validation).sum() > 1:
                model = fit_booster(inputs, rewards, mask, is_validation)
                predictions[is_test, action] = model.predict(inputs[is_test])
        parameters = {"objective": "multiclass", "num_class": action_count}
        model = fit_booster(inputs, actions, ~is_test, is_validation, **parameters)
        propensities[is_test] = model.predict(inputs[is_test])
    return predictions, propensities


def compute_peer_values(trial):
    """Return SNDR's estimate with estimated propensities, and with logged ones."""
    contexts = pd.get_dummies(pd.DataFrame(trial.contexts)).to_numpy(float)
    inputs, rewards = np.hstack([contexts, trial.policy]), np.asarray(trial.rewards, float)
    predictions, propensities = fit_peer_models(
        inputs, trial.actions, rewards, trial.policy.shape[1]
    )
    logged = np.arange(len(rewards)), trial.actions
    direct, residuals = np.vecdot(trial.policy, predictions).mean(), rewards - predictions[logged]
    sources = propensities[logged].clip(MIN_PEER_PROPENSITY), trial.propensities
    return [direct + np.average(residuals, weights=trial.policy[logged] / p) for p in sources]


def encode_contexts(contexts):
    return contexts.toarray() if sparse.issparse(contexts) else pd.get_dummies(contexts).to_numpy()


def compute_peer_effect(trial):
    actions, rewards, inputs = trial.actions, trial.rewards, encode_contexts(trial.contexts)
    predictions, estimates = fit_peer_models(inputs.astype(float), actions, rewards, 2)
    logged = np.arange(len(actions)), actions
    propensities = trial.propensities
    if propensities is None:
        propensities = estimates[logged].clip(MIN_PEER_PROPENSITY)
    is_treated = trial.target == "treated"
    weights = (estimates[:, 1] if is_treated else 1) / propensities
    residuals = rewards - predictions[logged]
    corrections = [np.average(residuals, weights=weights * (actions == k)) for k in (0, 1)]
    direct = np.average(predictions @ [-1, 1], weights=actions if is_treated else None)
    return direct + corrections[1] - corrections[0]


def compute_classical_intervals(trial):
    """Return the lengths of Welch's interval and Lin's (HC2), and whether Welch's covers."""
    groups, variance = [trial.actions == k for k in (1, 0)], 0.0
    welch = stats.ttest_ind(*(trial.rewards[rows] for rows in groups), equal_var=False)
    low, high = welch.confidence_interval()
    features = encode_contexts(trial.contexts).astype(float)
    design = np.column_stack([np.ones(len(features)), features - features.mean(axis=0)])
    for rows in groups:
        inverse = np.linalg.pinv(design[rows])
        residuals = trial.rewards[rows] - design[rows] @ (inverse @ trial.rewards[rows])
        leverages = np.vecdot(design[rows], inverse.T)
        variance += inverse[0] ** 2 @ (residuals**2 / (1 - leverages).clip(1e-6))
    return high - low, 3.92 * np.sqrt(variance), low <= trial.effect <= high
