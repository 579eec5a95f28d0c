import sys
import threading
import warnings

import numpy as np
import osqp
import pandas as pd
import pytest
from scipy import sparse

import balancing as bl
from balancing.qp.candidate import Candidate
from balancing.qp.solvers.base import Solver
from balancing.qp.solvers.gradient import compute_objective_and_gradient
from tests.problems import (
    EXTERIOR_PROBLEMS,
    INTERIOR_PROBLEMS,
    compute_l1_distance,
    make_exterior_problem,
    make_tilted_problem,
    solve_reference,
)

EXACT_SOLVERS = ["osqp", "newton", "clarabel", "auto"]
pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


@pytest.mark.parametrize("solver", EXACT_SOLVERS)
@pytest.mark.parametrize("name", INTERIOR_PROBLEMS)
def test_exact_solvers_agree_with_an_independent_program(name, solver):
    solution = bl.solve(INTERIOR_PROBLEMS[name], solver)
    assert compute_l1_distance(solution.weights, solve_reference(INTERIOR_PROBLEMS[name])) < 1e-6
    assert solution.certificate.optimal
    assert solution.weights.min() >= 0
    assert solution.solver == ("osqp" if solver == "auto" else solver)


@pytest.mark.parametrize("name", EXTERIOR_PROBLEMS)
def test_exact_solvers_solve_problems_with_an_exterior_target(name):
    problem = EXTERIOR_PROBLEMS[name]
    reference = solve_reference(problem)
    for solver in ("newton", "osqp", "auto"):
        assert compute_l1_distance(bl.solve(problem, solver).weights, reference) < 1e-6


@pytest.mark.parametrize("solver", [*EXACT_SOLVERS, "gradient"])
def test_a_solution_records_its_iterations_and_time(solver):
    solution = bl.solve(make_tilted_problem(lam=300), solver)
    assert isinstance(solution.iterations, int)
    assert solution.iterations > 0
    assert solution.seconds > 0


def test_the_recorded_iterations_are_the_smallest_sufficient_limit():
    problem = next(iter(EXTERIOR_PROBLEMS.values()))
    iterations = bl.solve(problem, "newton").iterations
    assert bl.solve(problem, bl.Newton(iterations)).iterations == iterations
    with pytest.raises(bl.SolverError):
        bl.solve(problem, bl.Newton(iterations // 2))
    with pytest.warns(bl.ConvergenceWarning):
        assert bl.solve(problem, bl.Gradient(max_iterations=7)).iterations == 7


def test_auto_implements_the_solver_interface():
    problem, auto = make_tilted_problem(), bl.Auto()
    assert isinstance(auto, Solver)
    assert [solver.name for solver in auto.select_solvers(problem)] == [
        "osqp",
        "newton",
        "clarabel",
    ]
    assert bl.certify(problem, next(auto.generate_candidates(problem)).weights).optimal
    assert auto.is_streamable
    assert not bl.Auto(large="gradient").is_streamable


@pytest.mark.parametrize(
    ("solver_type", "option"),
    [
        (bl.Gradient, "step"),
        (bl.Gradient, "tolerance"),
        (bl.Newton, "max_iterations"),
        (bl.OSQP, "max_iterations"),
        (bl.Auto, "ordinary_entries"),
    ],
)
@pytest.mark.parametrize("value", [-1, "5", np.nan])
def test_an_invalid_solver_option_raises_input_error(solver_type, option, value):
    with pytest.raises(bl.InputError, match=f"{option} is"):
        solver_type(**{option: value})


@pytest.mark.parametrize("solver", [*EXACT_SOLVERS, "gradient"])
def test_solvers_match_closed_forms(solver):
    # Two rows at 0 and 1: minimise (w - b)² + λ(w² + (1 - w)²), so w = (b + λ)/(1 + 2λ).
    pair = bl.solve(bl.Problem([[0.0], [1.0]], [0.9], 0.5), solver)
    assert pair.weights == pytest.approx([0.3, 0.7], abs=1e-7)
    assert pair.objective == pytest.approx(0.2**2 + 0.5 * (0.09 + 0.49))
    # With constant moments, the weights are proportional to 1/d.
    unconstrained = bl.solve(bl.Problem(np.zeros((3, 1)), [0.0], 1, penalty=[1, 2, 4]), solver)
    assert unconstrained.weights == pytest.approx(np.array([4, 2, 1]) / 7, abs=1e-7)


def test_osqp_raises_and_names_newton_when_it_cannot_certify():
    with pytest.raises(bl.SolverError, match='Use solver="newton"'):
        bl.solve(make_exterior_problem(1e-3), bl.OSQP(max_iterations=5))


@pytest.mark.parametrize("solver", EXACT_SOLVERS)
def test_an_error_on_huge_moments_recommends_only_what_succeeds(solver):
    unit = make_tilted_problem()
    problem = bl.Problem(1e9 * unit.moments, 1e9 * unit.target, 1)
    with pytest.raises(bl.SolverError, match=r"scale is \de\+09. Standardise") as caught:
        bl.solve(problem, solver)
    assert "Use solver" not in str(caught.value)
    assert bl.solve(unit, solver).certificate.optimal
    assert bl.solve(problem.with_lam(1e12), solver).certificate.optimal


def test_auto_falls_back_after_a_failed_certificate(monkeypatch):
    problem = make_tilted_problem()
    uniform = Candidate(np.full(200, 1 / 200), bl.solve(problem, "newton").dual)
    monkeypatch.setattr(bl.OSQP, "generate_candidates", lambda *_: iter([uniform]))
    assert bl.solve(problem).solver == "newton"
    with pytest.raises(bl.SolverError):
        bl.solve(problem, "osqp")


def test_auto_selects_the_solver_by_problem_size():
    large = make_tilted_problem(row_count=20_000, lam=1e5)
    assert bl.solve(make_tilted_problem()).solver == "osqp"
    assert bl.solve(large).solver == "newton"
    assert bl.solve(large, bl.Auto(large="gradient")).solver == "gradient"
    assert bl.solve(large, bl.Auto(newton_moments=5)).solver == "gradient"


@pytest.mark.parametrize("moment_count", [20, 400])
def test_sparse_and_dense_moments_give_the_same_weights(moment_count):
    moments = sparse.random_array((500, moment_count), density=0.1, rng=0, format="csr")
    target = moments[:100].mean(axis=0)
    reference = solve_reference(bl.Problem(moments.toarray(), target, 0.1))
    for solver in ("newton", "osqp"):
        assert (
            compute_l1_distance(
                bl.solve(bl.Problem(moments, target, 0.1), solver).weights, reference
            )
            < 1e-6
        )


@pytest.mark.parametrize("tilt", [0.3, 2.5])
def test_a_group_of_many_blocks_meets_the_optimality_conditions(tilt):
    problem = make_tilted_problem(
        row_count=120_000, moment_count=20, tilt=tilt, random_penalty=True
    )
    weights = bl.solve(problem).weights
    gradient = problem.moments @ problem.imbalance(weights) + problem.penalty * weights
    multiplier, tolerance = gradient[weights > 0].mean(), 1e-6 * weights.max()
    assert len(problem.split_blocks()) > 1
    assert np.abs(gradient[weights > 0] - multiplier).max() < tolerance
    assert gradient.min() > multiplier - tolerance


def test_weights_are_invariant_to_a_large_offset():
    problem = make_tilted_problem(tilt=1.5)
    shifted = bl.Problem(problem.moments + 1e7, problem.target + 1e7, 1.0)
    assert (
        compute_l1_distance(
            bl.solve(shifted, "newton").weights, bl.solve(problem, "newton").weights
        )
        < 1e-6
    )


def test_solvers_print_nothing(capfd):
    bl.solve(bl.Problem(np.zeros((3, 1)), [0.0], 1), "osqp")
    bl.solve(make_tilted_problem(tilt=0, lam=1e3), "osqp")
    assert capfd.readouterr() == ("", "")


def test_only_the_solving_thread_is_muted(monkeypatch, capsys):
    def write_output():
        print("other thread")
        warnings.warn("other thread", stacklevel=1)

    def solve_with_output(*arguments, **options):
        print("solver")
        thread = threading.Thread(target=write_output)
        thread.start()
        thread.join()
        return solve_osqp(*arguments, **options)

    solve_osqp, stdout = osqp.OSQP.solve, sys.stdout
    monkeypatch.setattr(osqp.OSQP, "solve", solve_with_output)
    with pytest.warns(UserWarning, match="other thread"):
        bl.solve(make_tilted_problem(), "osqp")
    assert set(capsys.readouterr().out.splitlines()) == {"other thread"}
    assert sys.stdout is stdout


def test_an_inaccurate_status_emits_no_warning():
    with warnings.catch_warnings(action="error"), pytest.raises(bl.SolverError):
        bl.solve(make_exterior_problem(1e-3), bl.OSQP(max_iterations=5))


def test_gradient_matches_finite_differences():
    problem, rng = make_tilted_problem(row_count=12, random_penalty=True), np.random.default_rng(0)
    omega = rng.random(12)
    perturbations = 1e-6 * np.eye(12)
    differences = [
        problem.objective((omega + m) ** 2) - problem.objective((omega - m) ** 2)
        for m in perturbations
    ]
    assert compute_objective_and_gradient(problem, omega)[1] == pytest.approx(
        np.array(differences) / 2e-6, 1e-6
    )


@pytest.mark.parametrize("solver", [bl.Gradient(), bl.Gradient(step=0.005)])
def test_algorithm_1_converges_to_the_osqp_solution(solver):
    problem = make_tilted_problem(lam=1e3)
    solution = bl.solve(problem, solver)
    assert compute_l1_distance(solution.weights, bl.solve(problem, "osqp").weights) < 1e-6
    assert solution.trace[-1] == pytest.approx(solution.objective)


def test_a_fixed_step_reproduces_algorithm_1():
    problem = make_tilted_problem()
    a, b, omega = problem.moments, problem.target, np.full(200, 200**-0.5)
    for _ in range(3):
        omega = omega - 0.01 * (4 * ((omega * omega) @ a - b) @ a.T * omega + 4 * omega**3)
        omega /= np.sqrt(omega @ omega)
    with pytest.warns(bl.ConvergenceWarning, match="newton"):
        solution = bl.solve(problem, bl.Gradient(step=0.01, max_iterations=3))
    assert solution.weights == pytest.approx(omega**2, rel=1e-12)
    assert len(solution.trace) == 4
    assert not solution.certificate.optimal


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1.0], [np.nan]], [0], 1), "moments has nan at row 1"),
        (([[1.0]], [np.inf], 1), "target has inf"),
        (([[1.0]], [0, 0], 1), "target has shape"),
        (([[1.0]], [0], -1), "lam is -1"),
        (([[1.0]], [0], 0), "NormBall"),
        (([[1.0], [2.0]], [0], 1, [1, 0]), "penalty is 0 at row 1"),
        ((np.empty((0, 2)), [0, 0], 1), "moments has shape"),
        (([["a"]], [0], 1), "real numbers"),
    ],
)
def test_an_invalid_problem_raises_input_error(arguments, message):
    with pytest.raises(bl.InputError, match=message):
        bl.Problem(*arguments)


def test_a_mistyped_solver_gets_a_suggestion():
    with pytest.raises(bl.InputError, match="Did you mean 'newton'"):
        bl.solve(make_tilted_problem(), "neuton")


@pytest.mark.parametrize("seed", range(6))
def test_newton_is_certified_on_heavy_tailed_raw_moments(seed):
    rng = np.random.default_rng(seed)
    moments = (
        rng.lognormal(0, 2, (300, 10)) * np.geomspace(0.1, 1e3, 10) * rng.random((300, 1)) ** 8
    )
    problem = bl.Problem(moments, 3 * moments.mean(axis=0) * rng.random(10), 1e-2)
    assert bl.solve(problem, "newton").certificate.optimal


def test_problem_aligns_labelled_arguments_by_name():
    rng = np.random.default_rng(0)
    moments = pd.get_dummies(pd.Series(rng.choice(["young", "middle", "old"], 90), range(1, 91)))
    margins, penalty = (
        {"young": 0.2, "middle": 0.5, "old": 0.3},
        pd.Series(rng.random(90) + 1, moments.index),
    )
    expected = bl.Problem(moments.to_numpy(float), [0.5, 0.3, 0.2], 1.0, penalty.to_numpy())
    for target in (margins, pd.Series(margins)):
        problem = bl.Problem(moments, target, 1.0, penalty[::-1])
        assert problem.names == ("middle", "old", "young")
        assert (problem.target == expected.target).all()
        assert (problem.penalty == expected.penalty).all()
    with pytest.raises(bl.InputError, match="target has the labels 'young', 'middle', 'aged'"):
        bl.Problem(moments, pd.Series(margins).rename({"old": "aged"}), 1.0)
