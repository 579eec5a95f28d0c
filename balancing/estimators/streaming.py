"""Solving every action's program on a lazy log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from balancing._arrays import Floats
from balancing.errors import InputError, SolverError, add_error_context, format_names
from balancing.estimators.design import Design, DesignBlock
from balancing.estimators.spec import BalancingSpec
from balancing.qp.canonical import Dual
from balancing.qp.certificate import Certificate
from balancing.qp.constraints import Constraint
from balancing.qp.distributed import (
    IN_MEMORY_REMEDY,
    MAX_STREAMED_MOMENTS,
    Reduction,
    StreamedSolution,
    build_streamed_problem,
    solve_jointly,
)
from balancing.qp.solution import Solution

MAX_HESSIAN_ENTRIES = 50_000_000  # summed over actions, since each task returns them all
MAX_AUXILIARY_MOMENTS = 4


def validate_streamed_width(context_moment_count: int, action_count: int) -> None:
    moment_count = context_moment_count + MAX_AUXILIARY_MOMENTS
    limit = min(MAX_STREAMED_MOMENTS, int((MAX_HESSIAN_ENTRIES / action_count) ** 0.5))
    if moment_count > limit:
        raise InputError(
            f"The contexts make {moment_count:,} moments, and the limit for a lazy log of "
            f"{action_count:,} actions is {limit:,}. Group rare levels, {IN_MEMORY_REMEDY}."
        )


@dataclass(frozen=True, eq=False)
class LazySolution:
    """Stores only the duals, from which any block's weights follow."""

    spec: BalancingSpec
    streamed: dict[int, StreamedSolution]
    labels: list[Any]
    constraints: Sequence[Constraint]
    solutions: dict[int, Solution] = field(default_factory=dict)

    @property
    def duals(self) -> dict[int, Dual]:
        return {k: solution.dual for k, solution in self.streamed.items()}

    def compute_block_weights(self, design: DesignBlock) -> dict[int, tuple[Floats, Any]]:
        results = {}
        for k, solution in self.streamed.items():
            moments, penalty, weight_factor = self.spec.build_arrays(k, design.by_action[k])
            weights, sums = solution.compute_block_weights(moments, penalty)
            results[k] = weight_factor * weights, sums
        return results

    def certify(self, sums: Any) -> dict[int, tuple[str, Certificate]]:
        certificates = {k: each.certify_totals(sums[k]) for k, each in self.streamed.items()}
        if failed := [k for k, certificate in certificates.items() if not certificate.optimal]:
            remedy = "Standardise the moments, raise lam"
            if self.constraints:
                remedy = f"Loosen the constraints ({format_names(self.constraints)})"
            raise SolverError(
                f"For the action {self.labels[failed[0]]!r}: the weights could not be certified. "
                f"{remedy}, {IN_MEMORY_REMEDY}."
            )
        return {k: (StreamedSolution.solver, each) for k, each in certificates.items()}


def solve_streamed(
    spec: BalancingSpec,
    constraints: Sequence[Constraint],
    design: Design,
    sample: DesignBlock,
    labels: list[Any],
    warm_starts: Mapping[int, Dual | None],
) -> LazySolution:
    """Each action starts from `warm_starts`, or else from its solution on `sample`."""
    problems = {}
    for k, target in spec.targets.items():
        moments, penalty, _ = spec.build_arrays(k, sample.by_action[k])
        with add_error_context(f"For the action {labels[k]!r}"):
            problems[k] = build_streamed_problem(
                moments,
                penalty,
                row_count=int(design.sums.decision_counts[k]),
                target=target,
                lam=spec.lam,
                min_penalty=spec.min_penalties[k],
                constraints=constraints,
                names=spec.names,
                auxiliary=spec.auxiliary_count,
                warm_start=warm_starts.get(k),
            )
    solutions = solve_jointly(
        problems, lambda reductions: design.blocks.sum(partial(_reduce_block, spec, reductions))
    )
    return LazySolution(spec, solutions, labels, constraints)


def _reduce_block(
    spec: BalancingSpec, reductions: dict[int, Reduction], design: DesignBlock
) -> dict[int, Any]:
    arrays = {k: spec.build_arrays(k, design.by_action[k]) for k in reductions}
    return {k: reduce(arrays[k].moments, arrays[k].penalty) for k, reduce in reductions.items()}
