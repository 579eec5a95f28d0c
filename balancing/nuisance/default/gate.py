"""A propensity model for an eligibility rule on a linear score, which terms only approximate."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from balancing._arrays import Floats, Integers
from balancing.nuisance.default.tuning import MODEL_TUNING as TUNING


def crossfit_gated_logistic(columns: Floats, is_logged: np.ndarray, halves: Integers) -> Floats:
    """Return held-out probabilities under p = expit(a·x)·expit(b·x), where b can be a sharp gate.

    `columns` has shape (d, n), and `halves` assigns each row to fold 0 or 1.
    """
    scores = np.abs(columns @ (is_logged - is_logged.mean()))
    selected = np.sort(np.argsort(-scores, kind="stable")[: TUNING.max_gate_inputs])
    design = np.vstack([np.ones(len(halves)), columns[selected].clip(-5, 5)])
    probabilities = np.empty(len(halves))
    for is_held_out in (halves == 0, halves == 1):
        rows = np.flatnonzero(~is_held_out)[: TUNING.max_gate_rows]
        coefficients = _fit_coefficients(design.take(rows, 1), is_logged[rows])
        probabilities[is_held_out] = expit(coefficients @ design[:, is_held_out]).prod(axis=0)
    return probabilities


def _fit_coefficients(design: Floats, is_logged: np.ndarray) -> Floats:
    share = (is_logged.sum() + 0.5) / (len(is_logged) + 1)
    # The gate starts steeper than the other factor, which breaks their symmetry.
    slopes = design @ (is_logged - share) / (len(is_logged) + 1) / (share * (1 - share))
    start = np.array([0.5 * slopes, 3 * slopes])
    start[:, 0] = np.log(share / (1 - share)), 4.0
    scales = np.array([[1.0], [TUNING.gate_scale]])  # of each factor's prior

    def compute_loss(flat: Floats) -> tuple[float, Floats]:
        factors = 1 / (1 + np.exp(-((scales * flat.reshape(2, -1)) @ design).clip(-30, 30)))
        product = factors[0] * factors[1]
        likelihoods = np.where(is_logged, product, 1 - product) + 1e-12
        errors = (product - is_logged) / (1 - product + 1e-12) * (1 - factors)
        gradient = scales * (errors @ design.T)
        return flat @ flat / 2 - np.log(likelihoods).sum(), gradient.ravel() + flat

    options = {"maxiter": TUNING.gate_iterations}
    fit = minimize(
        compute_loss, (start / scales).ravel(), jac=True, method="L-BFGS-B", options=options
    )
    return scales * fit.x.reshape(2, -1)
