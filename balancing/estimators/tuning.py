"""The default estimator's constants, and its ridge penalties."""

from dataclasses import dataclass

import numpy as np

from balancing._arrays import Floats
from balancing.estimators.design import Design
from balancing.estimators.layout import POLICY, PREDICTION


@dataclass(frozen=True)
class FCBTuning:
    """The constants of `FCB`. The models' are in `ModelTuning`."""

    # A ridge penalty is the noise variance over the prior variance of a moment's coefficient.
    ridge: float = 1.0  # of the learned moments, and the least λ
    max_lam: float = 1000.0

    # Base weights.
    policy_smoothing: float = 3.0  # adds this · mean(π) / √(the action's rows) to π
    clipping_bias: float = 0.03  # its prior, in residual standard deviations
    squared_z: float = 3.0  # the squared effect of clipping beyond this many variances is bias
    max_logged_target_divergence: float = 0.1  # the mean of (π/p − 1)² at which targets use π only

    # The pooled program.
    max_pooled_step: float = 0.99  # keeps every base weight positive
    pooled_ridge_factor: float = 30.0  # on the moments that the reward model has already fitted
    max_pooled_products: int = 128

    # With moments="kernel".
    kernel_components: int = 300
    kernel_scale: float = 3.0


TUNING = FCBTuning()


def _compute_residual_variance(design: Design) -> float:
    residual = design.layout.gram_residual
    variances = design.sums.grams[:, residual, residual] / design.base_weight_sums
    return max(float(design.target_shares @ variances), 1e-4)


def build_ridge(design: Design, lam: float) -> Floats:
    """Return each moment's ridge penalty, where that of the contexts is `lam`."""
    layout = design.layout
    # Balancing these moments would restore the variance that clipping has removed.
    policy = learned = TUNING.ridge / max(design.settings.get("unclipped_share", 1.0) ** 2, 1e-6)
    if not design.has_known_propensities:
        # Confounding then biases all actions in one direction, while their noise averages out.
        learned *= float(design.target_shares @ design.target_shares)
    by_name = {POLICY: policy, PREDICTION: TUNING.ridge * _compute_residual_variance(design)}
    return np.array(
        [lam] * layout.context_count
        + [learned] * layout.unit_count
        + [by_name[name] for name in layout.action_names]
        + [learned] * layout.term_count
    )


def choose_lam(design: Design) -> float:
    """Return residual variance / mean squared coefficient of the residuals on the contexts.

    This λ minimises the estimate's mean squared error, on average over coefficients of that size.
    They are corrected for noise. Without a reward model, λ does not read the rewards.
    """
    layout, weight_sums, shares = design.layout, design.base_weight_sums, design.target_shares
    if PREDICTION not in layout.action_names:
        return TUNING.ridge
    shared, residual, constant = layout.gram_contexts, layout.gram_residual, layout.gram_constant
    means = design.sums.grams[:, :, constant] / weight_sums[:, None]
    products = design.sums.grams[:, shared, residual] / weight_sums[:, None]
    covariances = products - means[:, shared] * means[:, residual, None]
    squares = design.sums.grams[:, shared, shared] / weight_sums[:, None]
    variances = (squares - means[:, shared] ** 2).clip(0)
    noise = variances.sum(axis=1) * design.sums.squared_correction_sums / weight_sums**2
    signal = float(shares @ ((covariances**2).sum(axis=1) - noise))
    squared_slope = signal / max(float(shares @ (variances**2).sum(axis=1)), 1e-12)
    lam = _compute_residual_variance(design) / max(squared_slope, 1e-12)
    return float(np.clip(lam, TUNING.ridge, TUNING.max_lam))
