"""`verify` on solvers with seeded bugs. None of them uses this package's solvers."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import sparse

import balancing as bl
from balancing import constraints as c
from balancing.qp.suite import TIERS
from tests.problems import make_tilted_problem, solve_reference


def run_algorithm_1(problem, steps=3000, step=0.02, renormalise=True):
    a, b, lam = problem.moments, problem.target, problem.lam
    d = 1 if problem.penalty is None else problem.penalty
    omega = np.full(a.shape[0], a.shape[0] ** -0.5)
    for _ in range(steps):
        w = omega**2
        omega = omega - 4 * step * (a @ (w @ a - b) + lam * d * w) * omega
        omega = omega / np.linalg.norm(omega) if renormalise else omega
    return omega**2


def run_projected_gradient(problem, steps):
    a, w = problem.moments, np.full(problem.shape[0], 1 / problem.shape[0])
    step = 1 / (np.linalg.norm(a, 2) ** 2 + problem.lam)
    for _ in range(steps):
        w = w - step * (a @ (w @ a - problem.target) + problem.lam * w)
        thresholds = (np.cumsum(np.sort(w)[::-1]) - 1) / np.arange(1, len(w) + 1)
        w = np.maximum(w - thresholds.max(), 0)
    return w


def solve_constrained(problem):
    def build_constraints(w, imbalance):
        return [w >= 0, *(row for item in problem.constraints for row in item.state(w, problem))]

    return solve_reference(problem, build_constraints)


def seed_bug(**changes):
    """Return an exact solver of the problem whose fields `changes` computes."""
    return lambda p: solve_constrained(replace(p, **{k: f(p) for k, f in changes.items()}))


def solve_signed(problem):
    return solve_reference(problem, lambda w, r: [])


PLAIN = [
    make_tilted_problem(80, 3, 0.4, lam=40),
    make_tilted_problem(60, 4, 1.5, lam=10, random_penalty=True, seed=1),
]
BUGS = {  # name: (solver, problems, diagnosis, pattern of the detail)
    "ignored penalty": (seed_bug(penalty=lambda p: None), "penalty", "other problem", "ignores pe"),
    "inverted penalty": (
        seed_bug(penalty=lambda p: 1 / p.penalty),
        "penalty",
        "other problem",
        "1/",
    ),
    "squared penalty": (seed_bug(penalty=lambda p: p.penalty**2), "penalty", "other problem", "²"),
    "ignored constraints": (
        seed_bug(constraints=lambda p: ()),
        "constraints",
        "other problem",
        "ignores [MEB]",
    ),
    "ignored second constraint": (
        seed_bug(constraints=lambda p: p.constraints[:1]),
        [*TIERS["constraints"]().values()][-1:],
        "other problem",
        "^ignores ExactBalance[^,]*$",
    ),
    "ignored penalty and constraint": (
        seed_bug(penalty=lambda p: None, constraints=lambda p: ()),
        replace(PLAIN[1], constraints=[c.MaxWeight(0.05)]),
        "other problem",
        "ignores penalty and ignores MaxWeight",
    ),
    "negative weights": (solve_signed, PLAIN[1], "other problem", "ignores w ≥ 0"),
    "scaled target": (seed_bug(target=lambda p: 0.9 * p.target), PLAIN, "other problem", "target"),
    "shifted target": (
        seed_bug(target=lambda p: p.target + 0.05),
        PLAIN,
        "other problem",
        "up to 0.05 away",
    ),
    "no iterations": (partial(run_algorithm_1, steps=0), PLAIN, "not converged", "uniform"),
    "1 iteration": (partial(run_algorithm_1, steps=1), "easy", "not converged", "feasible"),
    "30 iterations": (partial(run_algorithm_1, steps=30), "easy", "not converged", "feasible"),
    "3 projected steps": (
        partial(run_projected_gradient, steps=3),
        PLAIN[0],
        "not converged",
        "feasible",
    ),
    "no renormalisation": (partial(run_algorithm_1, renormalise=False), PLAIN, "infeasible", "Σw"),
    "sum of n": (lambda p: solve_reference(p) * p.shape[0], PLAIN, "infeasible", "once normalised"),
    "extrapolated": (
        lambda p: 1.01 * solve_reference(p) - 0.01 / p.shape[0],
        PLAIN[1],
        "infeasible",
        "negative",
    ),
    "loose bound": (
        seed_bug(constraints=lambda p: [c.MaxWeight(0.051)]),
        replace(PLAIN[1], constraints=[c.MaxWeight(0.05)]),
        "infeasible",
        r"violates MaxWeight\(0.05\) by 1.0e-03",
    ),
    "NaN": (lambda p: np.full(p.shape[0], np.nan), PLAIN, "infeasible", "NaN"),
    "overflow": (lambda p: np.full(p.shape[0], 1e200), PLAIN, "infeasible", "Σw"),
    "exception": (lambda p: 1 / 0, PLAIN, "error", "^$"),
}


@pytest.mark.parametrize("name", BUGS)
def test_each_seeded_bug_is_diagnosed(name):
    solver, problems, diagnosis, pattern = BUGS[name]
    table = bl.verify(solver, problems)
    assert not table["passed"].any()
    assert set(table["diagnosis"]) == {diagnosis}
    assert table["detail"].str.contains(pattern).all()
    assert table["implied_lam"].isna().all()
    assert diagnosis in repr(table)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("factor", ["2", "0.5", "1.05", "n", "1/n"])
def test_a_wrong_lam_is_recovered(factor, dtype):
    def compute_lam(problem):
        row_count = problem.shape[0]
        return problem.lam * float({"n": row_count, "1/n": 1 / row_count}.get(factor, factor))

    problems = [*PLAIN, replace(PLAIN[0], constraints=[c.MaxWeight(0.018)])]
    table = bl.verify(lambda p: seed_bug(lam=compute_lam)(p).astype(dtype), problems)
    assert set(table["diagnosis"]) == {"other problem"}
    assert table["implied_lam"].tolist() == pytest.approx([*map(compute_lam, problems)], rel=1e-3)
    assert set(table["detail"]) == {f"optimal for {factor} × lam"}


def test_correct_solvers_pass_without_a_diagnosis():
    for table in (
        bl.verify(lambda p: np.float32(run_algorithm_1(p)), ["penalty", "sparse", "wide"]),
        bl.verify(lambda p: np.float32(solve_constrained(p)), "constraints"),
    ):
        assert table
        assert set(table["diagnosis"]) == set(table["detail"]) == {""}


def test_every_constraint_in_the_tier_binds():
    for problem in TIERS["constraints"]().values():
        assert all(price.binds for price in bl.solve(problem).prices)


def test_the_default_includes_penalties_and_excludes_constraints():
    table = bl.verify(lambda p: bl.solve(replace(p, penalty=None), "newton"))
    assert set(table["tier"]) == {"easy", "medium", "hard", "penalty", "sparse", "wide"}
    assert table["passed"].tolist() == ["penalties" not in name for name in table["problem"]]


def test_a_dense_only_solver_fails_only_where_the_sparse_tier_is_named():
    def solve_dense(problem):
        return bl.solve(replace(problem, moments=np.array(problem.moments, float)), "newton")

    table = bl.verify(solve_dense)
    assert table
    assert (table["detail"].str.contains("dense copy") == (table["tier"] == "sparse")).all()
    assert set(bl.verify(solve_dense, "sparse")["diagnosis"]) == {"error"}


def test_wrong_weights_on_sparse_moments_fail_the_default():
    def solve_with_sparse_bug(problem):
        factor = 2 if sparse.issparse(problem.moments) else 1
        return bl.solve(problem.with_lam(factor * problem.lam), "newton")

    table = bl.verify(solve_with_sparse_bug)
    assert (table["passed"] == (table["tier"] != "sparse")).all()
