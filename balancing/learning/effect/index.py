"""A single-index model: each action's reward is its own polynomial in one linear score.

Rewards that multiply, such as revenue, have this form, and terms or a network need many more rows
to learn it.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermeder, hermeval, hermevander

from balancing._arrays import Floats, Integers
from balancing._formulas import solve_ridge

MAX_DEGREE = 5
ITERATION_COUNT = 15


class IndexModel(NamedTuple):
    direction: Floats  # and then the intercept; the index is standardised
    bounds: Floats
    links: Floats  # (sides, degrees): Hermite coefficients

    def predict(self, inputs: Floats, sides: Integers) -> Floats:
        index = (inputs @ self.direction[:-1] + self.direction[-1]).clip(*self.bounds)
        return hermeval(index, self.links[sides].T, tensor=False)


def fit_index_model(inputs: Floats, sides: Integers, rewards: Floats) -> IndexModel:
    """Minimise the squared error by Gauss-Newton steps. `sides` is 0 or 1, and `rewards` scaled."""
    means, width = inputs.mean(axis=0, dtype=float), inputs.shape[1]
    inputs, masks = inputs - means, sides == np.arange(2)[:, None]
    residuals = rewards - (masks @ rewards / masks.sum(axis=1).clip(1))[sides]
    direction = solve_ridge(inputs.T @ inputs, inputs.T @ residuals, width)
    best, best_loss = None, np.inf
    for _ in range(ITERATION_COUNT):
        direction = direction / ((inputs @ direction).std() + 1e-12)
        powers = hermevander(index := inputs @ direction, MAX_DEGREE)
        links = np.array([_fit_link(powers[mask], rewards[mask]) for mask in masks])
        residuals = rewards - np.vecdot(powers, links[sides])
        if best is not None and residuals @ residuals > (1 - 1e-4) * best_loss:
            break
        bounds = np.array([index.min() - 1, index.max() + 1])
        best = IndexModel(np.append(direction, -means @ direction), bounds, links)
        best_loss = residuals @ residuals
        slopes = hermeval(index, hermeder(links.T)[:, sides], tensor=False)
        design = np.hstack([inputs * slopes[:, None], *(powers * mask[:, None] for mask in masks)])
        # The prior of the direction has a unit norm; the links are refitted anyway.
        ridge = np.where(np.arange(design.shape[1]) < width, width * residuals.var(), 0) + 1e-6
        gradient = design.T @ residuals - ridge * np.pad(direction, (0, len(ridge) - width))
        direction = direction + solve_ridge(design.T @ design, gradient, ridge)[:width]
    assert best is not None
    return best


def _fit_link(powers: Floats, rewards: Floats) -> Floats:
    """Return the coefficients at the degree that has the least Bayesian information criterion."""
    gram, products, count = powers.T @ powers, rewards @ powers, len(rewards)
    candidates = []
    for size in range(1, min(MAX_DEGREE + 1, count // 5) + 1):
        coefficients = solve_ridge(gram[:size, :size], products[:size], 1e-6)
        error = max(rewards @ rewards - coefficients @ products[:size], 1e-12)
        candidates.append((count * np.log(error) + size * np.log(count), size, coefficients))
    *_, coefficients = min(candidates, default=(0, 0, np.zeros(0)))
    return np.pad(coefficients, (0, MAX_DEGREE + 1 - len(coefficients)))
