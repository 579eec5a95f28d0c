"""Calls into cvxpy. Import this module inside functions, since cvxpy is slow to load."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TextIO

import cvxpy as cp
import numpy as np

from balancing._arrays import Floats

_SOLVER_LOCK = threading.RLock()  # neither cvxpy nor OSQP guarantees thread safety
OSQP_INTERRUPTED = 10
CLARABEL_TOLERANCES = {
    "tol_gap_abs": 1e-13,
    "tol_gap_rel": 1e-13,
    "tol_feas": 1e-13,
    "tol_ktratio": 1e-9,
}


class _ThreadFilter:
    """Forwards to `stream` everything except the writes of `muted_thread`."""

    def __init__(self, stream: TextIO):
        self.stream = stream
        self.muted_thread: int | None = threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self.muted_thread else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextlib.contextmanager
def _mute_current_thread() -> Iterator[None]:
    """Discard this thread's writes to `sys.stdout`, where OSQP prints even with `verbose` off."""
    proxy = _ThreadFilter(sys.stdout)
    if proxy.stream is not None:
        sys.stdout = proxy
    try:
        yield
    finally:
        # Another thread may have replaced `sys.stdout`, and may restore the proxy later.
        proxy.muted_thread = None
        if sys.stdout is proxy:
            sys.stdout = proxy.stream


def solve_model(model: cp.Problem, solver: str, options: dict[str, Any]) -> int | None:
    """Solve `model`, optimally or not. Return the iteration count, or None if it has no values."""
    with _SOLVER_LOCK, np.errstate(all="ignore"):
        try:
            data, chain, inverse = model.get_problem_data(solver, solver_opts=dict(options))
            with _mute_current_thread() if solver == cp.OSQP else contextlib.nullcontext():
                result = chain.solve_via_data(
                    model, data, warm_start=True, solver_opts=dict(options)
                )
        except cp.SolverError:
            return None
        if solver == cp.OSQP and result.info.status_val == OSQP_INTERRUPTED:
            raise KeyboardInterrupt
        # `unpack_results` would warn of an inaccurate status, which the certificate supersedes,
        # and a warnings filter would apply to all threads.
        solution = chain.invert(result, inverse)
        if solution.status not in cp.settings.SOLUTION_PRESENT:
            return None
        model.unpack(solution)
    return solution.attr[cp.settings.NUM_ITERS]


def to_constraint_list(constraints: Any) -> list[Any]:
    """Return the result of `Constraint.state` as a list, even if it is a single constraint."""
    return list(constraints) if isinstance(constraints, list | tuple) else [constraints]


def compute_violation(build_constraints: Callable[[cp.Expression], Any], weights: Floats) -> float:
    """Return the largest violation at `weights` of the constraints `build_constraints(w)`."""
    w = cp.Variable(len(weights))
    constraints = to_constraint_list(build_constraints(w))
    if all(variable is w for constraint in constraints for variable in constraint.variables()):
        w.value = weights
        violations = (float(np.max(constraint.violation())) for constraint in constraints)
        return max(violations, default=0.0)
    # With auxiliary variables, the violation is the L∞ distance to the feasible set.
    projection = cp.Problem(cp.Minimize(cp.norm_inf(w - weights)), constraints)
    if solve_model(projection, cp.CLARABEL, CLARABEL_TOLERANCES) is None:
        return np.inf
    return max(float(projection.value), 0.0)
