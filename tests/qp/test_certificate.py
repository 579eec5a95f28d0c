import numpy as np
import pytest

import balancing as bl
from balancing.qp.canonical import Dual
from balancing.qp.certificate import compute_certificate
from tests.problems import (
    EXTERIOR_PROBLEMS,
    INTERIOR_PROBLEMS,
    make_tilted_problem,
    solve_reference,
)

PROBLEMS = INTERIOR_PROBLEMS | EXTERIOR_PROBLEMS
pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


@pytest.mark.parametrize("seed", range(25))
def test_the_bounds_hold_for_any_weights_and_any_multipliers(seed):
    rng = np.random.default_rng(seed)
    row_count, moment_count, lam = rng.integers(2, 60), rng.integers(1, 8), 10 ** rng.uniform(-2, 2)
    problem = make_tilted_problem(
        row_count, moment_count, rng.uniform(0, 3), lam, random_penalty=seed % 2, seed=seed
    )
    optimum, dual = solve_reference(problem), bl.solve(problem, "newton").dual
    for noise_level in (1, 0.1, 1e-3):
        weights = (1 - noise_level) * optimum.clip(0) + noise_level * rng.dirichlet(
            np.ones(row_count)
        )
        noisy = Dual(dual.point * (1 + noise_level * rng.normal(size=moment_count + 1)))
        for certificate in (
            bl.certify(problem, weights),
            compute_certificate(problem, weights, noisy),
        ):
            assert (
                certificate.gap >= problem.objective(weights) - problem.objective(optimum) - 1e-11
            )
            assert np.inf > certificate.distance >= np.linalg.norm(weights - optimum) - 1e-8


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name != "one row"])
def test_weights_at_l1_distance_two_percent_are_rejected(name):
    exact = bl.solve(PROBLEMS[name], "newton").weights
    other = np.random.default_rng(0).dirichlet(np.ones(len(exact)))
    perturbed = exact + 0.02 * (other - exact) / np.abs(other - exact).sum()
    assert not bl.certify(PROBLEMS[name], perturbed).optimal
    assert bl.certify(PROBLEMS[name], perturbed, tolerance=0.5).optimal


@pytest.mark.parametrize("name", PROBLEMS)
def test_exact_weights_rounded_to_float32_are_accepted(name):
    rounded = bl.solve(PROBLEMS[name], "newton").weights.astype(np.float32)
    certificate = bl.certify(PROBLEMS[name], rounded)
    assert certificate.optimal
    assert certificate.violation == pytest.approx(abs(rounded.sum(dtype=float) - 1), abs=1e-15)


def test_weights_outside_the_simplex_are_never_optimal():
    problem = make_tilted_problem(tilt=2)
    exact = bl.solve(problem).weights
    negative = exact.copy()
    negative[[exact.argmin(), exact.argmax()]] += -1e-4, 1e-4
    for weights in (exact * 1.001, negative, np.where(exact > 0, exact, np.nan), 0 * exact):
        assert not bl.certify(problem, weights, tolerance=0.5).optimal
