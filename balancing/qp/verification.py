"""`verify`: test a solver on problems whose optimum is certified."""

import time
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from balancing._arrays import Floats, to_dense, to_float_array
from balancing.errors import InputError, suggest_name
from balancing.qp.alternatives import compute_relative_distance
from balancing.qp.certificate import Certificate
from balancing.qp.certifier import FLOAT32_TOLERANCE, Certifier, certify
from balancing.qp.diagnosis import ERROR, Diagnosis, diagnose_failure
from balancing.qp.driver import run_with_fallback
from balancing.qp.problem import Problem
from balancing.qp.solvers.auto import SolverChoice, resolve_solver
from balancing.qp.solvers.base import Solver
from balancing.qp.suite import EQUATION_9_TIERS, TIERS

type Problems = str | Problem | Iterable[str] | Iterable[Problem] | Mapping[Any, Problem]
type SolverFunction = Callable[[Problem], Any]


class Verification(pd.DataFrame):
    """A table with a row for each problem. Its truth value is whether all of them passed."""

    def __bool__(self) -> bool:
        return bool(self["passed"].all())

    def __repr__(self) -> str:
        is_empty = (self.isna() | (self == "")).all()
        return self.loc[:, ~is_empty].to_string(
            float_format="{:.1e}".format,
            formatters={"seconds": "{:.3f}".format, "implied_lam": "{:.4g}".format},
            na_rep="",
        )


class _Case(NamedTuple):
    tier: str
    name: Any
    problem: Problem
    allows_dense: bool = False  # whether a solver that raises may use a dense copy instead


class _Run(NamedTuple):
    """One call of the solver: its weights and their certificate, or its exception."""

    seconds: float
    weights: Floats | None = None
    certificate: Certificate | None = None
    error: str = ""


def _build_tier_cases(names: list[str]) -> list[_Case]:
    for name in names:
        if name not in (known := [*TIERS, "all"]):
            raise InputError(f"There is no tier {name!r}. {suggest_name(name, known)}")
    selected = {*names, *(EQUATION_9_TIERS if "all" in names else ())}
    return [
        _Case(tier, *entry, allows_dense=tier not in names)
        for tier, build_tier in TIERS.items()
        if tier in selected
        for entry in build_tier().items()
    ]


def _resolve_cases(problems: Problems) -> list[_Case]:
    is_single = isinstance(problems, str) or not isinstance(problems, Iterable)
    collection: Any = [problems] if is_single else problems
    by_name = dict(collection if isinstance(collection, Mapping) else enumerate(collection))
    values = list(by_name.values())
    if values and all(isinstance(value, str) for value in values):
        return _build_tier_cases(values)
    if not values or not all(isinstance(value, Problem) for value in values):
        raise InputError(
            "problems must be a tier's name, a list of names, or a list or dict of Problem objects."
        )
    return [_Case("own", *entry) for entry in by_name.items()]


def _run_solver(solver: SolverFunction, certifier: Certifier) -> _Run:
    problem = deepcopy(certifier.problem)  # a solver may modify its arrays
    start = time.perf_counter()
    try:
        output = solver(problem)
        seconds = time.perf_counter() - start
        values: Any = getattr(output, "weights", output)
        weights = to_float_array(
            values.detach().cpu() if hasattr(values, "detach") else values, "weights"
        )
        weights = weights.ravel() if weights.size in weights.shape else weights
        with np.errstate(all="ignore"):  # the weights of a diverged solver can overflow
            return _Run(seconds, weights, certifier.certify_weights(weights))
    except Exception as error:  # any exception in the solver is reported as a failed trial
        return _Run(time.perf_counter() - start, error=f"{type(error).__name__}: {error}")


def _solves_problem(solver: SolverFunction, tolerance: float, problem: Problem) -> bool:
    certificate = _run_solver(solver, Certifier(problem, tolerance)).certificate
    return certificate is not None and certificate.optimal


def _run_trial(solver: SolverFunction, case: _Case, tolerance: float) -> dict[str, Any]:
    certifier, diagnosis = Certifier(case.problem, tolerance), Diagnosis()
    optimum = certifier.require_optimum().weights
    run = _run_solver(solver, certifier)
    if run.error and case.allows_dense and sparse.issparse(case.problem.moments):
        certifier = Certifier(
            replace(case.problem, moments=to_dense(case.problem.moments)), tolerance
        )
        run = _run_solver(solver, certifier)
        diagnosis = Diagnosis(detail="raised on sparse moments; given a dense copy")
    row = {"feasible": False, "gap": np.nan, "distance": np.nan}
    row |= {"seconds": run.seconds, "passed": False}
    if run.weights is None or run.certificate is None:
        diagnosis = Diagnosis(ERROR)
    else:
        is_feasible, passed = (
            run.certificate.violation <= FLOAT32_TOLERANCE,
            run.certificate.optimal,
        )
        with np.errstate(over="ignore", invalid="ignore"):
            distance = compute_relative_distance(run.weights, optimum)
        row |= {"feasible": is_feasible, "gap": run.certificate.gap}
        row |= {"distance": distance, "passed": passed}
        if not passed:
            solves_problem = partial(_solves_problem, solver, certifier.tolerance)
            diagnosis = diagnose_failure(certifier, run.weights, is_feasible, solves_problem)
    return {
        "tier": case.tier,
        "problem": case.name,
        **row,
        "error": run.error,
    } | diagnosis._asdict()


def _compute_weights(solver: Solver, problem: Problem) -> Floats:
    """Solve as `solve` does, without the warning that the `passed` column replaces."""
    return run_with_fallback(problem, solver, None, certify).candidate.weights


def verify(
    solver: SolverFunction | SolverChoice,
    problems: Problems = "all",
    *,
    tolerance: float = 1e-4,
) -> Verification:
    """Test a solver against certified optima, and diagnose each failure.

    Parameters
    ----------
    solver : callable, str or Solver
        A function from a `Problem` to weights, or one of this package's solvers.
    problems : str, list of str, Problem, or list or dict of Problem, default="all"
        The tiers are "easy", "medium", "hard", "penalty", "sparse", "wide" and "constraints".
        "all" is every tier of Eq. 9, which excludes "constraints". Unless "sparse" is named, a
        solver that raises on that tier's moments is given a dense copy.
    tolerance : float, default=1e-4
        Weights pass if they are feasible and certified within `tolerance`·‖w‖₂ of the optimum.

    Returns
    -------
    Verification
        A DataFrame that is true if all problems passed. Its `distance` is relative to the norm
        of the optimum. A failure's `diagnosis` is "not converged", "infeasible", "other problem"
        or "error", with the evidence in `detail`. `implied_lam` is the λ for which the weights
        are optimal, or NaN if none explains the failure.
    """
    function = solver if callable(solver) else partial(_compute_weights, resolve_solver(solver))
    return Verification(
        [_run_trial(function, case, tolerance) for case in _resolve_cases(problems)]
    )
