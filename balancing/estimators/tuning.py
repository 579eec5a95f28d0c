"""The default estimator's constants, and the settings that it chooses from the data."""

from dataclasses import dataclass

import numpy as np

from balancing._arrays import Floats
from balancing._formulas import compute_kept_fraction
from balancing.data.evaluation import EvaluationData
from balancing.estimators.design import ClippingCorrection, Design
from balancing.estimators.layout import OTHER_PREDICTION, POLICY, PREDICTION
from balancing.estimators.regression import fit_outcome_regression


@dataclass(frozen=True)
class FCBTuning:
    """Every constant of `FCB` that changes an estimate. The models' are in `ModelTuning`."""

    # Ridge penalties: the noise variance over the prior variance of a moment's coefficient.
    lam_without_reward_model: float = 1.0  # on the contexts
    lam_range: tuple[float, float] = (1.0, 1000.0)  # on the contexts, with a reward model
    policy_ridge: float = 1.0
    prediction_ridge: float = 0.03  # in units of the residuals' standard deviation
    learned_ridge: float = 1.0  # on the learned terms and the other action's prediction
    learned_ridge_with_propensities: float = 20.0  # known ones already remove the confounding

    # Base weights.
    policy_smoothing: float = 3.0  # adds this · mean(π) / √(the action's rows) to π
    min_propensity: float = 1e-9
    min_other_propensity: float = 1e-3  # of all actions but the logged one
    max_logged_target_divergence: float = 0.1  # the mean of (π/p − 1)² at which targets use π only
    large_row_count: int = 20_000  # from here on, weights are not clipped

    # A correction with z-score z keeps the share  min_share + (1 − min_share)·z²/(z² + half_z²).
    min_share: float = 0.2
    half_squared_z: float = 3.0
    full_policy_r_squared: float = 0.5  # of the reward on π, at which shrinkage is full
    pooled_variance_share: float = 0.05

    # The pooled program. A change of its base weights is taken as far as the squared bias that it
    # removes exceeds its variance: a prior, plus the squared effect beyond this many variances.
    pooled_bias: float = 0.02  # in residual standard deviations
    pooled_bias_without_model: float = 0.05
    pooled_squared_z: float = 3.0
    max_pooled_step: float = 0.99  # keeps every base weight positive
    pooled_ridge_factor: float = 30.0  # on the moments that the reward model has already fitted
    max_pooled_products: int = 128

    kernel_components: int = 300
    kernel_sharpness: float = 1.0
    kernel_scale: float = 3.0


TUNING = FCBTuning()


def _get_mean_squared_residuals(design: Design) -> Floats:
    residual = design.layout.gram_residual
    return design.sums.grams[:, residual, residual] / design.base_weight_sums


def _compute_pooled_variance(design: Design) -> float:
    return max(float(design.target_shares @ _get_mean_squared_residuals(design)), 1e-4)


def compute_residual_variances(design: Design) -> Floats:
    """Return each action's residual variance, with a floor for an action without clicks."""
    floor = TUNING.pooled_variance_share * _compute_pooled_variance(design)
    return _get_mean_squared_residuals(design) + floor


def build_ridge(design: Design, lam: float) -> Floats:
    """Return each moment's ridge penalty, where that of the contexts is `lam`."""
    layout = design.layout
    is_known = design.has_known_propensities
    learned = TUNING.learned_ridge_with_propensities if is_known else TUNING.learned_ridge
    by_name = {POLICY: TUNING.policy_ridge, OTHER_PREDICTION: learned}
    by_name[PREDICTION] = TUNING.prediction_ridge * _compute_pooled_variance(design)
    return np.array(
        [lam] * len(layout.common_names)
        + [by_name[name] for name in layout.action_names]
        + [learned] * layout.term_count
    )


def choose_lam(design: Design) -> float:
    """Return residual variance / mean squared coefficient of the residuals on the contexts.

    The coefficients are corrected for noise, and the ratio is clipped to `lam_range`.
    """
    layout, weight_sums, shares = design.layout, design.base_weight_sums, design.target_shares
    shared, residual, constant = layout.gram_common, layout.gram_residual, layout.gram_constant
    means = design.sums.grams[:, :, constant] / weight_sums[:, None]
    products = design.sums.grams[:, shared, residual] / weight_sums[:, None]
    covariances = products - means[:, shared] * means[:, residual, None]
    squares = design.sums.grams[:, shared, shared] / weight_sums[:, None]
    variances = (squares - means[:, shared] ** 2).clip(0)
    noise = variances.sum(axis=1) * design.sums.squared_correction_sums / weight_sums**2
    signal = float(shares @ ((covariances**2).sum(axis=1) - noise))
    squared_slope = signal / max(float(shares @ (variances**2).sum(axis=1)), 1e-12)
    lam = _compute_pooled_variance(design) / max(squared_slope, 1e-12)
    return float(np.clip(lam, *TUNING.lam_range))


def _compute_kept_share(correction: float, variance: float) -> float:
    signal = compute_kept_fraction(correction**2, TUNING.half_squared_z * variance + 1e-24)
    return TUNING.min_share + (1 - TUNING.min_share) * signal


def choose_unclipped_share(data: EvaluationData, clipped: Design, ridge: Floats) -> float:
    """Return the share of the unclipped weights, from the z-score of their effect on the value.

    `clipped` is the design of the sample with fully clipped base weights.
    """
    regression, block = fit_outcome_regression(clipped, ridge), clipped.blocks.block
    correction = ClippingCorrection.from_design(clipped)
    effects, errors = np.zeros((2, len(block.block)))
    for action, group in enumerate(block.by_action):
        residuals = regression.compute_residuals(block, action)[0]
        effects[group.indices] = correction.compute_weights(block, action) * residuals
        weights = correction.base_factors[action] * group.base_weights
        errors[group.indices] = (weights - 1 / len(data.sample)) * residuals
    variance, strength = float(effects @ effects), 1.0
    if clipped.has_known_propensities:
        # These weights are unbiased, so clip only as far as they dominate the gain's variance.
        variance_share = variance / (variance + float(errors @ errors) + 1e-24)
        strength = max(variance_share**2, _compute_policy_strength(data))
    return 1 - strength * (1 - _compute_kept_share(float(effects.sum()), variance))


def choose_correction_share(data: EvaluationData, design: Design) -> float:
    """Return the share of the weighted-residual correction to the reward model that is kept.

    Where π itself predicts the reward, as a classifier's does, the model pools all actions and is
    more precise than that correction. Otherwise the whole correction is kept.
    """
    layout, factors = design.layout, design.target_shares / design.base_weight_sums
    correction = factors @ design.sums.grams[:, layout.gram_residual, layout.gram_constant]
    variance = factors @ (factors * design.sums.squared_correction_sums)
    strength = _compute_policy_strength(data) * (
        1 - design.settings.get("logged_target_fraction", 0.0)
    )
    return 1 - strength * (1 - _compute_kept_share(float(correction), float(variance)))


def _compute_policy_strength(data: EvaluationData) -> float:
    """Return the R² of the reward on π within actions, over `full_policy_r_squared`, at most 1."""
    sample = data.sample
    counts = np.maximum(sample.sum_by_action(None), 1)
    probabilities, rewards = (
        values - (sample.sum_by_action(values) / counts)[sample.actions]
        for values in (sample.select_logged(sample.policy), sample.rewards / data.reward_scale)
    )
    norms = (probabilities @ probabilities + 1e-9) * (rewards @ rewards + 1e-9)
    return min(1.0, float((probabilities @ rewards) ** 2 / norms) / TUNING.full_policy_r_squared)


def compute_residual_targets(design: Design) -> Floats:
    """Return each action's mean residual, shifted by its variance so that their mean is 0.

    A target of 0 for every action would bias rare clicks downwards: weights can reduce an
    action's single click, but cannot add one to an action that has none.
    """
    layout, sums, weight_sums = design.layout, design.sums, design.base_weight_sums
    squares, shares = (
        sums.grams[:, layout.gram_residual, layout.gram_residual],
        design.target_shares,
    )
    means = sums.grams[:, layout.gram_residual, layout.gram_constant] / weight_sums
    variances = (squares / weight_sums - means**2).clip(0)
    shifts = shares * variances * (sums.squared_correction_sums / squares.clip(1e-300))
    shifts /= weight_sums
    return means - (shares @ means) * shifts / max(shares @ shifts, 1e-300)
