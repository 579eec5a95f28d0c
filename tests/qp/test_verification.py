from functools import partial

import cvxpy as cp
import numpy as np
import pytest

import balancing as bl
from balancing.constraints import MaxWeight
from tests.problems import make_tilted_problem


def run_algorithm_1(problem, steps=2000, factor=4, renormalise=True, step=0.02):
    a, b, lam = problem.moments, problem.target, problem.lam
    omega = np.full(len(a), len(a) ** -0.5)
    for _ in range(steps):
        w = omega**2
        omega = omega - step * (4 * a @ (a.T @ w - b) + factor * lam * w) * omega
        omega = omega / np.linalg.norm(omega) if renormalise else omega
    return omega**2


def solve_unscaled_osqp(problem):
    w = cp.Variable(problem.shape[0])
    loss = cp.sum_squares(problem.moments.T @ w - problem.target) + problem.lam * cp.sum_squares(w)
    cp.Problem(cp.Minimize(loss), [w >= 0, cp.sum(w) == 1]).solve(cp.OSQP)
    return w.value


@pytest.mark.parametrize("step", [0.005, 0.02, 0.05])
def test_algorithm_1_passes_the_easy_tier(step):
    assert bl.verify(partial(run_algorithm_1, step=step), "easy")
    assert bl.verify(bl.Gradient(step), "easy")


@pytest.mark.parametrize("defect", [{"factor": 2}, {"renormalise": False}, {"steps": 20}], ids=str)
def test_each_defective_variant_fails_every_easy_problem(defect):
    table = bl.verify(partial(run_algorithm_1, **defect), "easy")
    assert not table
    assert not table["passed"].any()
    assert table["feasible"].all() == ("renormalise" not in defect)


def test_normalising_only_at_the_end_fails():
    def normalise_once(problem):
        weights = run_algorithm_1(problem, renormalise=False)
        return weights / weights.sum()

    assert not bl.verify(normalise_once, "easy")


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_auto_passes_the_hard_tier_and_unscaled_osqp_does_not():
    assert bl.verify("auto", tolerance=1e-6)
    assert not bl.verify(solve_unscaled_osqp, "hard")


def test_user_problems_and_array_like_weights_are_accepted():
    problems = {
        "capped": make_tilted_problem(constraints=[MaxWeight(0.008)]),
        "unequal": make_tilted_problem(random_penalty=True),
    }
    for convert in (list, np.float32, lambda w: w[:, None]):
        table = bl.verify(lambda p, convert=convert: convert(bl.solve(p).weights), problems)
        assert table
    assert table["problem"].tolist() == list(problems)


def test_a_solver_that_raises_or_mutates_the_problem_fails():
    def mutate_problem(problem):
        problem.target[:] = problem.moments.mean(axis=0)
        return np.full(200, 1 / 200)

    assert "ZeroDivisionError" in bl.verify(lambda p: 1 / 0, make_tilted_problem())["error"][0]
    assert "shape" in bl.verify(lambda p: [1.0], [make_tilted_problem()])["error"][0]
    assert not bl.verify(lambda p: np.full(200, np.nan), make_tilted_problem())
    assert not bl.verify(mutate_problem, make_tilted_problem())
    with pytest.raises(bl.InputError, match="problems"):
        bl.verify(mutate_problem, [])


def test_a_trace_gets_a_certificate_for_each_iterate():
    problem = make_tilted_problem(lam=300)
    iterates = bl.solve(problem, bl.Gradient(keep_iterates=True)).iterates
    certificates = bl.certify(problem, iterates)
    distances = np.linalg.norm(iterates - bl.solve(problem).weights, axis=1)
    assert all(
        certificate.distance >= d - 1e-12
        for certificate, d in zip(certificates, distances, strict=True)
    )
    assert (certificates[0].optimal, certificates[-1].optimal) == (False, True)
