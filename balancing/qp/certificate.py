"""Bounds on the suboptimality of weights, computed independently of the solver.

For any multipliers, J(w) − J* is at most the duality gap. The gap is written as a sum of
non-negative terms, which avoids cancellation. With r = Aᵀw − b, y = −λθ, scores s = Aθ + ν and
u = max(0, s)/d, the gap of Eq. 9 is

    gap = ‖r − y‖² + λ·Σd(w − u)² + 2λ·Σmax(0, −s)·w,      ‖w − w*‖² ≤ gap / (λ·min d).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from balancing._arrays import Floats, sum_trees
from balancing.qp.canonical import CanonicalForm, Dual
from balancing.qp.moment_block import MomentBlock
from balancing.qp.problem import Problem

DEFAULT_TOLERANCE = 1e-6
# Under other constraints the gap is first-order in the rounding error, and the distance is √gap.
VARIANT_TOLERANCE = 1e-4
FEASIBILITY_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Certificate:
    """Proven bounds on the suboptimality of a weight vector w.

    Attributes
    ----------
    optimal : bool
        Whether w is feasible and within `tolerance`·‖w‖₂ of the optimum w*.
    gap : float
        The duality gap, an upper bound on J(w) − J*.
    distance : float
        An upper bound on ‖w − w*‖₂.
    violation : float
        The largest violation of Σw = 1, a bound or a constraint.
    tolerance : float
        The relative distance that `optimal` requires.
    """

    optimal: bool
    gap: float
    distance: float
    violation: float
    tolerance: float


class CertificateTerms(NamedTuple):
    """The terms of a certificate that are additive over blocks."""

    weighted_sums: Floats  # (Aᵀw, Σw)
    divergence: float  # the regulariser's Bregman divergence, plus complementary slackness
    bound_violation: float
    squared_norm: float  # Σw²
    cut_value: float  # cut_coefficientsᵀw


def get_default_tolerance(form: CanonicalForm) -> float:
    """Return the relative distance within which weights are optimal by default."""
    return DEFAULT_TOLERANCE if form.has_only_bounds else VARIANT_TOLERANCE


def compute_block_terms(
    block: MomentBlock, form: CanonicalForm, weights: Floats, dual: Dual
) -> CertificateTerms:
    """Return one block's terms, given that block's `weights`."""
    scores = block.compute_dual_scores(form, dual)
    minimiser = form.recover_weights(scores, block.penalty)
    difference = weights - minimiser
    if form.entropy:
        minimiser = np.maximum(minimiser, 1e-300)
        ratio = np.maximum(difference / minimiser, -1 + 1e-16)
        divergence = np.abs(weights * np.log1p(ratio) - difference).sum()
    else:
        divergence = difference @ form.recover_scores(difference, block.penalty)
    if difference.any():  # complementary slackness of the active bounds
        is_active = ~form.find_free_rows(minimiser)
        multipliers = (form.recover_scores(minimiser, block.penalty) - scores) * is_active
        divergence += 2 * np.abs(multipliers * difference).sum()
    is_feasible = form.lower <= weights.min(initial=np.inf) and weights.max(initial=0) <= form.upper
    violation = 0 if is_feasible else np.abs(weights - weights.clip(form.lower, form.upper)).sum()
    cut = dual.cut_coefficients
    cut_value = 0.0 if cut is None else float(cut[block.row_slice] @ weights)
    weighted_sums = block.compute_weighted_sums(weights)
    return CertificateTerms(
        weighted_sums, divergence, float(violation), float(weights @ weights), cut_value
    )


def _compute_loss_gap(form: CanonicalForm, imbalance: Floats, theta: Floats) -> float:
    """Return the Fenchel-Young gap loss(r) − 2yᵀr + loss*(2y), for y = −λθ."""
    y = -form.lam * theta
    if form.loss == "squared":
        minimiser = form.recover_imbalance(theta)
        difference = imbalance - minimiser
        return float(difference @ difference + 2 * np.abs(difference * (minimiser - y)).sum())
    dual_norm = 2 * (np.abs(y).max() if form.loss == "l1" else np.abs(y).sum())
    if dual_norm > 1 + 1e-13:
        return np.inf
    return abs(form.compute_loss(imbalance) - 2 * float(y @ imbalance))


def build_certificate(
    form: CanonicalForm,
    totals: CertificateTerms,
    dual: Dual,
    tolerance: float | None = None,
    general_violation: float = 0,
) -> Certificate:
    """Return the certificate for `totals`, the sum of all blocks' terms."""
    tolerance = get_default_tolerance(form) if tolerance is None else tolerance
    imbalance = totals.weighted_sums[:-1] - form.target
    gap = _compute_loss_gap(form, imbalance, dual.theta) + form.lam * totals.divergence
    gap += abs(dual.cut_bound - totals.cut_value)
    if dual.ridge:
        gap += dual.ridge * abs(form.max_squared_norm - totals.squared_norm)
    violation = max(
        general_violation,
        abs(totals.weighted_sums[-1] - 1),
        totals.bound_violation,
        ((np.abs(imbalance) - form.max_imbalance) / form.moment_scales).max(),
        totals.squared_norm / form.max_squared_norm - 1,
    )
    norm, scaled_gap = np.sqrt(totals.squared_norm), gap / form.lam
    if not violation <= FEASIBILITY_TOLERANCE:
        distance = np.inf
    elif form.entropy:  # KL(w, w*) ≥ ‖w − w*‖² / (2·max(‖w‖∞, ‖w*‖∞))
        distance = scaled_gap + np.sqrt(scaled_gap**2 + 2 * scaled_gap * norm)
    else:
        distance = np.sqrt(scaled_gap / form.min_penalty)
    optimal = bool(distance <= tolerance * norm < np.inf)
    return Certificate(optimal, float(gap), float(distance), float(violation), tolerance)


def compute_certificate(
    problem: Problem,
    weights: Floats,
    dual: Dual,
    tolerance: float | None = None,
    blocks: list[MomentBlock] | None = None,
) -> Certificate:
    """Return the certificate of (`weights`, `dual`). Pass `blocks` to reuse their caches."""
    constraints = problem.canonical_form.general_constraints
    violations = (constraint.compute_violation(weights, problem) for constraint in constraints)
    violation = max(violations, default=0.0)
    if dual.ridge:
        problem, blocks = problem.with_ridge(dual.ridge), None
    form = problem.canonical_form
    totals = sum_trees(
        compute_block_terms(block, form, weights[block.row_slice], dual)
        for block in blocks or problem.split_blocks()
    )
    return build_certificate(form, totals, dual, tolerance, violation)


def estimate_dual(problem: Problem, weights: Floats) -> Dual:
    """Return the multipliers with y = r, which are optimal if `weights` are."""
    form, moments = problem.canonical_form, problem.centred_moments
    theta = (form.target - weights @ moments) / form.lam
    intercepts = form.recover_scores(weights, problem.penalty) - moments @ theta
    free_weights = np.abs(weights) * form.find_free_rows(weights)
    nu = np.average(intercepts, weights=free_weights if free_weights.any() else None)
    return Dual(np.append(theta, nu))
