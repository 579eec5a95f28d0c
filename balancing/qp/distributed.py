"""Solve many groups whose rows are in blocks that are never in memory together.

The caller describes each group with `build_streamed_problem`, and `solve_jointly` runs Newton's
method on all of them with one pass over the blocks per reduction. A `StreamedSolution` then gives
the weights of any block, and the certificate from the sum of the blocks' terms.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from balancing._arrays import Floats, Matrix
from balancing.errors import InputError
from balancing.qp.canonical import CanonicalForm, Dual
from balancing.qp.certificate import (
    Certificate,
    CertificateTerms,
    build_certificate,
    compute_block_terms,
)
from balancing.qp.constraints import CONSTRAINT_TYPES, Constraint, apply_constraints
from balancing.qp.moment_block import MAX_GRAM_WIDTH, MomentBlock
from balancing.qp.problem import compute_offset_and_scale
from balancing.qp.solvers.auto import SolverChoice, resolve_solver
from balancing.qp.solvers.newton import BlockReduction, Newton, estimate_start, iterate_newton

MAX_ITERATIONS = 60
MAX_STREAMED_MOMENTS = MAX_GRAM_WIDTH  # the blocks' Hessians must be explicit to be added
IN_MEMORY_REMEDY = "or read the log into memory (lazy=False, --in-memory)"

# Maps one block's (moments, penalty) to a value that `sum_trees` can add. It can be pickled.
type Reduction = Callable[[Matrix, Floats | None], Any]


@dataclass(frozen=True, eq=False)
class StreamedProblem:
    """One group's canonical form and initial dual point, from `build_streamed_problem`."""

    form: CanonicalForm
    initial_point: Floats


@dataclass(frozen=True, eq=False)
class StreamedSolution:
    """One group's multipliers, which determine the weights of any block."""

    form: CanonicalForm
    dual: Dual
    iterations: int
    solver: ClassVar[str] = Newton.name

    def compute_block_weights(
        self, moments: Matrix, penalty: Floats | None
    ) -> tuple[Floats, CertificateTerms]:
        """Return one block's weights, and its terms to sum for `certify_totals`."""
        block = MomentBlock(moments, penalty)
        weights = block.compute_weights(self.form, self.dual)
        return weights, compute_block_terms(block, self.form, weights, self.dual)

    def certify_totals(self, totals: CertificateTerms) -> Certificate:
        """Return the certificate for the sum of all blocks' terms. It may not be optimal."""
        return build_certificate(self.form, totals, self.dual)


def validate_streamable(constraints: Sequence[Constraint], solver: SolverChoice) -> None:
    """Raise `InputError` if a constraint or the solver requires all the rows in memory."""
    for constraint in constraints:
        if not constraint.is_streamable:
            supported = (name for name, cls in CONSTRAINT_TYPES.items() if cls.is_streamable)
            raise InputError(
                f"The constraint {constraint!r} needs all rows in memory. "
                f"Use one of {', '.join(supported)}, {IN_MEMORY_REMEDY}."
            )
    if not resolve_solver(solver).is_streamable:
        raise InputError(
            f'The solver {solver!r} needs all rows in memory. Use "auto", {IN_MEMORY_REMEDY}.'
        )


def build_streamed_problem(
    sample_moments: Matrix,
    sample_penalty: Floats | None,
    *,
    row_count: int,
    target: Floats,
    lam: float,
    min_penalty: float,
    constraints: Sequence[Constraint],
    names: Sequence[str],
    auxiliary: int,
    warm_start: Dual | None = None,
) -> StreamedProblem:
    """Describe one group from a sample of its rows.

    Parameters
    ----------
    sample_moments : ndarray or sparse array of shape (sample_size, moment_count)
    sample_penalty : ndarray of shape (sample_size,) or None
        The sample, which may be empty. It gives the moments' scales and the initial point.
    row_count : int
        The number of rows in the whole group.
    target, lam, constraints, names, auxiliary
        As in `Problem`.
    min_penalty : float
        A lower bound on the penalty in the whole group.
    warm_start : Dual, optional
        The initial point. By default it is estimated from the sample.

    Returns
    -------
    StreamedProblem
    """
    is_empty = not sample_moments.shape[0]
    scales = np.ones(len(target)) if is_empty else compute_offset_and_scale(sample_moments)[1]
    form = CanonicalForm(row_count, target, lam, scales, min_penalty, tuple(names), auxiliary)
    form = apply_constraints(form, constraints)
    if warm_start is not None:
        return StreamedProblem(form, warm_start.point)
    return StreamedProblem(form, estimate_start(form, sample_moments, sample_penalty))


def solve_jointly[Key: Hashable](
    problems: Mapping[Key, StreamedProblem],
    sum_over_blocks: Callable[[dict[Key, Reduction]], Mapping[Key, Any]],
) -> dict[Key, StreamedSolution]:
    """Solve all groups by Newton's method, sharing each pass over the blocks.

    Parameters
    ----------
    problems : mapping from group to StreamedProblem
    sum_over_blocks : callable
        Takes a reduction for each unfinished group. In one pass, it calls each on that group's
        (moments, penalty) in every block, and returns each group's sum.

    Returns
    -------
    dict from group to StreamedSolution
        In the order of `problems`, and not yet certified.
    """
    iterations = {
        key: iterate_newton(
            problem.form, problem.initial_point, MAX_ITERATIONS, reuse_hessian=False
        )
        for key, problem in problems.items()
    }
    pending = {key: next(iteration) for key, iteration in iterations.items()}
    solutions = {}
    while pending:
        totals = sum_over_blocks({key: partial(_reduce_block, pending[key]) for key in pending})
        for key, total in totals.items():
            try:
                pending[key] = iterations[key].send(total)
            except StopIteration as stop:
                solutions[key] = StreamedSolution(problems[key].form, *stop.value)
                del pending[key]
    return {key: solutions[key] for key in problems}


def _reduce_block(reduction: BlockReduction, moments: Matrix, penalty: Floats | None) -> Any:
    return reduction(MomentBlock(moments, penalty))
