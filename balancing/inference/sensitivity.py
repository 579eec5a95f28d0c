"""Bounds on the bias from an unrecorded confounder (Chernozhukov et al., 2022).

Let α be the Riesz representer, such as π/p, ν² the mean of α², and σ² the residual variance of
the reward. A confounder that explains the share cf_y of σ², and the share cf_d of the ν² that it
would require, changes the estimate by at most  |ρ|·√(cf_y·cf_d/(1 − cf_d))·σ·ν.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from balancing._arrays import Floats, Integers, sum_trees, to_dense
from balancing._formulas import add_ridge
from balancing._validation import validate_number
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.inference.confidence import Confidence
from balancing.inference.estimate import compute_estimate
from balancing.inference.influence import InfluenceTerms
from balancing.inference.score import Score
from balancing.nuisance.base import Predictions

MAX_FEATURES = 120  # of the regressions that measure the recorded contexts
MAX_ACTION_GROUPS = 10  # the rarest actions share the last regression
MAX_REGRESSION_ROWS = 100_000
RIDGE = 1e-6  # relative to the row count; the indicators of a context's levels are collinear


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """How far an unrecorded confounder could move a gain, an effect or a difference.

    Attributes
    ----------
    value : float
    bounds, interval : tuple of float
        The estimate, and its confidence interval, extended by the largest bias at the given `cf_y`
        and `cf_d`.
    robustness_value, interval_robustness_value : float
        The least cf_y = cf_d at which `bounds`, or `interval`, contains 0.
    contexts : DataFrame
        By recorded context, strongest first: the `cf_y` and `cf_d` that omitting it would have, and
        `strength`, the equal value of both that gives the same bias.
    """

    value: float
    bounds: tuple[float, float]
    interval: tuple[float, float]
    robustness_value: float
    interval_robustness_value: float
    contexts: pd.DataFrame


class _Sums(NamedTuple):
    squared_weights: float  # Σα²
    squared_residuals: float | None
    grams: Floats  # by action group: of a constant, π, the features, their squares, reward and α


def compute_sensitivity(
    score: Score, confidence: Confidence, strengths: tuple[float, float, float] = (0.0, 0.0, 1.0)
) -> Sensitivity:
    """Bound `score`, and its interval at `confidence`, at (cf_y, cf_d, rho)."""
    data, predictions = score.data, next(iter(score.parts)).predictions
    cf_y, cf_d, rho = strengths
    validate_number("cf_y", cf_y, minimum=0, maximum=1)
    validate_number("cf_d", cf_d, minimum=0, maximum=1 - 1e-9)
    validate_number("rho", rho, minimum=-1, maximum=1)
    columns = np.sort(np.argsort(-data.feature_scales, kind="stable")[:MAX_FEATURES])
    ranks = np.argsort(np.argsort(-data.logged_shares, kind="stable"))
    regression = _Regression(
        columns,
        np.asarray(data.sample.features[:, columns].mean(axis=0)),
        data.feature_scales[columns],
        np.minimum(ranks, MAX_ACTION_GROUPS - 1),
        -(-data.row_count // MAX_REGRESSION_ROWS),
    )
    scales = data.reward_mean, data.reward_scale
    sums = data.blocks.sum(
        partial(_sum_block, regression, *scales), predictions.blocks, score.terms
    )
    context_names = _find_contexts(data, columns)
    residual_variance, explained = _compute_explained_variances(sums.grams, context_names)
    if sums.squared_residuals is not None:
        residual_variance = sums.squared_residuals / data.total_weight
    plug_in = sums.squared_weights / data.total_weight
    mean_square = _estimate_mean_square(score) or plug_in
    scale = abs(rho) * data.reward_scale * float(np.sqrt(residual_variance * mean_square))
    bias = scale * float(np.sqrt(cf_y * cf_d / (1 - cf_d)))
    # Each is a fraction of the variance without that context. The weights only approximate α,
    # so their variation within an action is rescaled to α's.
    counts = sums.grams[:, 0, 0].clip(1e-300)
    between = float(np.sum(sums.grams[:, 0, -1] ** 2 / counts) / counts.sum())
    factor = max(mean_square - between, 0.0) / max(plug_in - between, 0.01 * plug_in, 1e-12)
    explained = explained.clip(0) * [1, factor]
    shares = explained / np.maximum(explained * [1, 0] + [residual_variance, mean_square], 1e-12)
    table = shares.clip(0, 0.999).rename_axis("context")
    table["strength"] = _solve_strength(table["cf_y"] * table["cf_d"] / (1 - table["cf_d"]))
    value, (low, high), _ = compute_estimate(score, confidence)
    distances = np.array([abs(value), max(low, -high, 0.0)])
    robustness_values = _solve_strength(np.minimum(distances / max(scale, 1e-150), 1e6) ** 2)
    return Sensitivity(
        value,
        (value - bias, value + bias),
        (low - bias, high + bias),
        float(robustness_values[0]),
        float(robustness_values[1]),
        table.sort_values("strength", ascending=False, kind="stable"),
    )


def _estimate_mean_square(score: Score) -> float | None:
    """Return ν² from the propensities, or None without them."""
    parts = {each: c for each, c in score.parts.items() if c and not each.is_observed}
    if not parts or (first := next(iter(parts))).predictions.sample.propensities is None:
        return None
    sample, predictions = first.data.sample, first.predictions.sample
    signed = sum_trees(c * each.data.sample.policy for each, c in parts.items())
    signed = predictions.apply_memberships(signed)
    ratios = sample.select_logged(signed) / np.asarray(predictions.propensities).clip(1e-60)
    observed = sum(c for each, c in score.parts.items() if each.is_observed)
    mean_square = float(np.mean((ratios + observed * sample.population_weights) ** 2))
    if (model := first.predictions.propensity_model) is None:
        return mean_square
    # The error of 2·E[m(α̂)] − E[α̂²] is of second order in the model's. Here m(α̂) is Σₖπ²/p̂, which
    # one action drawn from each side of the score estimates.
    draws, target_term = np.random.default_rng(0).random(len(sample)), 0.0
    for side in (signed.clip(0), -signed.clip(max=0)):
        totals = (cumulative := side.cumsum(axis=1))[:, -1]
        drawn = replace(sample, actions=(cumulative > (draws * totals)[:, None]).argmax(axis=1))
        inverses = 1 / model.predict_propensities(drawn).clip(1e-60)
        target_term += float(np.mean(totals * drawn.select_logged(side) * inverses))
    return max(mean_square + 2 * (target_term - float(np.mean(ratios**2))), 0.0)


def _solve_strength(products: Floats) -> Floats:
    """Solve c²/(1 − c) = `products` for c in [0, 1)."""
    return 2 * np.sqrt(products) / (np.sqrt(products) + np.sqrt(products + 4))


class _Regression(NamedTuple):
    columns: Integers  # of the features
    means: Floats
    scales: Floats
    groups: Integers  # by action
    stride: int


def _sum_block(
    regression: _Regression,
    reward_mean: float,
    reward_scale: float,
    block: EncodedBlock,
    predictions: Predictions,
    terms: InfluenceTerms,
) -> _Sums:
    ratios, squared_residuals = terms.reward_slopes + np.zeros(len(block)), None
    within = np.zeros(len(block)) if block.reward_variances is None else block.reward_variances
    if predictions.rewards is not None:
        squares = (block.rewards - block.select_logged(predictions.rewards)) ** 2 + within
        squared_residuals = float(block.row_weights @ squares) / reward_scale**2
    rows = slice(None, None, regression.stride)
    features = to_dense(block.features[rows][:, regression.columns])
    features = (features - regression.means) / regression.scales
    leading = np.ones(len(block)), block.select_logged(block.policy)
    outcomes = (block.rewards - reward_mean) / reward_scale, ratios
    design = np.hstack(
        [
            np.transpose(leading)[rows],
            features,
            features.clip(-3, 3) ** 2,
            np.transpose(outcomes)[rows],
        ]
    )
    grams, row_weights = [], block.row_weights[rows]
    for mask in regression.groups[block.actions[rows]] == np.unique(regression.groups)[:, None]:
        grams.append(design[mask].T * row_weights[mask] @ design[mask])
        grams[-1][-2, -2] += row_weights[mask] @ within[rows][mask] / reward_scale**2
    return _Sums(float(block.row_weights @ ratios**2), squared_residuals, np.array(grams))


def _find_contexts(data: EvaluationData, columns: Integers) -> np.ndarray:
    """Return the context of each feature, whose name is the context's with an optional suffix."""
    contexts = sorted(data.log.context_names, key=len, reverse=True)
    names = [data.feature_names[column] for column in columns]
    context_names = (
        next((c for c in contexts if f"{name}=".startswith((f"{c}=", f"{c} (winsorised)"))), name)
        for name in names
    )
    return np.array(list(context_names), dtype=object)


def _compute_explained_variances(
    grams: Floats, context_names: np.ndarray
) -> tuple[float, pd.DataFrame]:
    """Return the reward's residual variance, and the variances that each context alone explains."""
    names, context_names = (
        list(dict.fromkeys(context_names)),
        np.array([None, None, *context_names, *context_names]),
    )
    explained, squared_error = np.zeros((len(names), 2)), 0.0
    for gram in grams[grams[:, 0, 0] > 0]:
        count, ridge = gram[0, 0], RIDGE * gram[0, 0]
        inverse = np.linalg.inv(add_ridge(gram[:-2, :-2], ridge))
        coefficients, degrees = inverse @ gram[:-2, -2:], 1 - ridge * inverse.diagonal()
        errors = (gram[-2:, -2:] - gram[-2:, :-2] @ coefficients).diagonal().clip(0)
        noise = errors / max(count - degrees.sum(), 1.0)
        squared_error += count * noise[0]
        for index, name in enumerate(names):
            column_indices = np.flatnonzero(context_names == name)
            gains = (
                np.linalg.solve(
                    inverse[np.ix_(column_indices, column_indices)], coefficients[column_indices]
                )
                * coefficients[column_indices]
            )
            explained[index] += gains.sum(axis=0) - degrees[column_indices].sum() * noise
    total = float(grams[:, 0, 0].sum())
    return squared_error / total, pd.DataFrame(explained / total, names, ["cf_y", "cf_d"])
