"""The default estimator against a plain NumPy implementation of docs/method.md.

The nuisance predictions and λ are given; the snapshot covers those. The program is solved
by an active-set method on its normal equations.
"""

from unittest.mock import patch

import numpy as np
import pytest

import balancing as bl
from balancing.estimators import tuning
from tests.logs import make_linear_case


def solve_program(moments, target, ridge, base):
    """Minimise Σⱼ(Aᵀw − b)ⱼ²/ridgeⱼ + Σwᵢ²/baseᵢ on the simplex."""
    hessian = moments / ridge @ moments.T + np.diag(1 / base)
    linear, is_free = moments / ridge @ target, np.ones(len(base), bool)
    while True:
        ones = np.ones(is_free.sum())
        system = np.block([[hessian[np.ix_(is_free, is_free)], ones[:, None]], [ones, 0]])
        *free_weights, multiplier = np.linalg.solve(system, np.append(linear[is_free], 1))
        weights = np.zeros(len(base))
        weights[is_free] = free_weights
        updated = np.where(is_free, weights > 0, hessian @ weights - linear + multiplier < 0)
        if (updated == is_free).all():
            return weights
        is_free = updated


def compute_reference(case, predictions, lam):
    """Return the weights, the value and the standard error."""
    row_count, scale = len(case.rewards), case.rewards.std()
    contexts = (case.contexts - case.contexts.mean(axis=0)) / case.contexts.std(axis=0)
    predictions = (predictions - case.rewards.mean()) / scale
    logged = np.arange(row_count), case.actions
    residuals = (case.rewards - case.rewards.mean()) / scale - predictions[logged]
    shares, groups = case.policy.mean(axis=0), [case.actions == k for k in range(3)]
    odds, unclipped, clipped = 1 / case.propensities - 1, *np.zeros((2, row_count))
    for k, rows in enumerate(groups):
        policy = case.policy[rows, k]
        factor = case.policy[~rows, k].sum() / (policy @ odds[rows])
        smoothed = policy + 3 * shares[k] / np.sqrt(rows.sum())
        for candidate, values in (
            (unclipped, smoothed * (1 + factor * odds[rows])),
            (clipped, np.minimum(smoothed / case.propensities[rows], 1)),
        ):
            candidate[rows] = shares[k] * values / values.sum()
    errors = case.rewards - np.polyval(
        np.polyfit(predictions[logged], case.rewards, 1), predictions[logged]
    )
    change, errors = unclipped - clipped, errors / errors.std()
    noise = max(change @ change, change**2 @ errors**2)
    squared_bias = 0.03**2 + max((change @ errors) ** 2 - 3 * noise, 0)
    kept = squared_bias / (squared_bias + noise)
    mixed = kept * unclipped + (1 - kept) * clipped
    bases = [mixed[rows] / mixed[rows].mean() for rows in groups]
    ridge = np.array([*[lam] * contexts.shape[1], 1 / kept**2, mixed @ residuals**2])
    weights, corrections, held_out, fits, imbalance = *np.zeros((4, row_count)), 0.0
    for k, (base, rows) in enumerate(zip(bases, groups, strict=True)):
        moments = np.column_stack([contexts, case.policy[:, k], predictions[:, k]])
        target = np.average(moments, axis=0, weights=case.policy[:, k])
        weights[rows] = shares[k] * solve_program(moments[rows], target, ridge, base)
        design = np.column_stack([moments - target, np.ones(row_count)])
        weighted = design[rows].T * base
        inverse = np.linalg.inv(weighted @ design[rows] + np.diag([*ridge, 1]))
        hat = design @ inverse @ weighted
        fits += case.policy[:, k] * (predictions[:, k] + hat @ residuals[rows])
        held_out[rows] = (residuals[rows] - hat[rows] @ residuals[rows]) / (
            1 - hat[rows].diagonal()
        )
        corrections[rows] = (unclipped - mixed)[rows] @ (np.eye(rows.sum()) - hat[rows])
        difference = np.append(weights[rows] @ design[rows, :-1], 0)
        imbalance += difference @ inverse @ difference
    influence = fits + row_count * (weights + corrections) * held_out
    variance = influence.var(ddof=1) / row_count + held_out.var(ddof=1) * imbalance
    return weights, weights @ case.rewards, scale * np.sqrt(variance)


@pytest.mark.parametrize(("seed", "lam"), [(0, 1.0), (1, 30.0), (2, 1000.0)])
def test_default_matches_the_reference(seed, lam):
    case = make_linear_case(300, seed=seed)
    predictions = 1 + np.tanh(case.contexts @ np.random.default_rng(seed).normal(size=(4, 3)))
    log = case.to_log(propensities=case.propensities)
    with patch.object(tuning, "choose_lam", return_value=lam):
        result = bl.evaluate(log, case.policy, bl.FCB(reward_model=predictions, solver="newton"))
    weights, value, standard_error = compute_reference(case, predictions, lam)
    assert result.weights == pytest.approx(weights, abs=1e-10)
    assert [result.value, result.standard_error] == pytest.approx([value, standard_error], abs=1e-9)
