"""From a table of scores to a fitted tree."""

import math
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from balancing._arrays import Floats
from balancing.errors import InfeasibleError, InputError
from balancing.learning.tree.binning import BinnedColumn, bin_contexts
from balancing.learning.tree.budget import BudgetProblem, find_budgeted_tree
from balancing.learning.tree.nodes import Leaf, LevelTest, Node, Split, ThresholdTest, is_at_most
from balancing.learning.tree.rankings import build_leaf, evaluate_rankings, list_rankings
from balancing.learning.tree.scores import ScoreTable
from balancing.learning.tree.search import Plan, SearchSpace, find_tree

MAX_DEPTH = 6
MAX_ROW_OPERATIONS = 2e11  # rows × contexts² × actions; at depth 1, contexts is not squared
MAX_PAIR_COUNT = 4e6  # contexts² × actions
MAX_ENTRY_COUNT = 2e8  # rows × (contexts + actions)
MIN_BINS, MAX_BINS = 32, 256
HISTOGRAM_SIZE = 2e7  # (contexts × bins)² × actions, from which the default bin count follows
DEFAULT_LEAF_SHARE = 0.02
RELATIVE_TOLERANCE = 1e-12


class TreeOptions(NamedTuple):
    max_depth: int
    min_samples_leaf: int | None
    max_bins: int | None
    budget: float | None


class FittedTree(NamedTuple):
    root: Node
    mean_cost: float
    optimality_gap: float


def validate_size(shape: tuple[int, int], action_count: int, depth: int) -> None:
    """Raise `InputError` if the search would take more than minutes, or several gigabytes."""
    row_count, context_count = shape
    exponent, term = (1, "contexts") if depth == 1 else (2, "contexts²")
    pair_count = context_count**exponent * action_count
    for formula, size, limit in (
        (f"{term} × actions", pair_count, MAX_PAIR_COUNT),
        (f"rows × {term} × actions", row_count * pair_count, MAX_ROW_OPERATIONS),
        (
            "rows × (contexts + actions)",
            row_count * (context_count + action_count),
            MAX_ENTRY_COUNT,
        ),
    ):
        if size > limit:
            raise InputError(
                f"With {row_count:,} rows, {context_count:,} contexts and {action_count:,} "
                f"actions, {formula} is {size:.2g}, and PolicyTree's limit is {limit:.2g}. Use "
                f"fewer contexts or rows{', or max_depth=1' * (depth > 1)}."
            )


def fit_tree(table: ScoreTable, options: TreeOptions) -> FittedTree:
    """Search for the tree, and express it in the units of the contexts."""
    rankings = list_rankings(table, options.budget is not None)
    scores, costs = evaluate_rankings(table, rankings)
    scores -= scores.mean(axis=1, keepdims=True)  # a shift of a row changes no comparison
    default_bins = math.sqrt(HISTOGRAM_SIZE / len(rankings)) / max(table.contexts.shape[1], 1)
    max_bins = options.max_bins or int(np.clip(default_bins, MIN_BINS, MAX_BINS))
    # Under a budget a split may be the only way to use an action, so only ties are penalised.
    penalty = table.split_penalty if options.budget is None else 0.0
    space = SearchSpace.from_columns(
        bin_contexts(table.contexts, scores, table.counts, max_bins),
        table.counts,
        options.min_samples_leaf or math.ceil(DEFAULT_LEAF_SHARE * table.counts.sum()),
        RELATIVE_TOLERANCE * float(np.abs(scores).max(axis=1).sum()) + penalty,
    )
    if options.budget is None:
        plan, gap = find_tree(space, scores, options.max_depth), 0.0
    else:
        problem = BudgetProblem(scores, costs, _resolve_limit(options.budget, costs))
        plan, gap = find_budgeted_tree(space, problem, options.max_depth)
    builder = _NodeBuilder(table, rankings, options.budget is not None)
    root, mean_cost = builder.build_node(plan, space)
    return FittedTree(root, mean_cost, gap)


def _resolve_limit(budget: float, costs: Floats) -> float:
    """Return `budget` with a tolerance for rounding, if some tree meets it."""
    limit = budget + RELATIVE_TOLERANCE * np.abs(costs).max(axis=1).sum()
    if (minimum := float(costs.sum(axis=0).min())) > limit:
        raise InfeasibleError(
            f"budget is {budget:g}, but the cheapest actions with enough logged rows cost "
            f"{minimum:g} per decision. Raise budget, or lower costs.",
            minimum,
        )
    return float(limit)


@dataclass(frozen=True)
class _NodeBuilder:
    table: ScoreTable
    rankings: list[tuple[int, ...]]
    has_budget: bool

    def build_node(self, plan: Plan, space: SearchSpace) -> tuple[Node, float]:
        """Return the node and its cost. Sibling leaves with the same actions are merged."""
        if isinstance(plan, int):
            return build_leaf(self.table.take(space.rows), self.rankings[plan], self.has_budget)
        left_space, right_space = space.partition_rows(plan.split)
        left, left_cost = self.build_node(plan.left, left_space)
        right, right_cost = self.build_node(plan.right, right_space)
        cost = left_cost + right_cost
        if isinstance(left, Leaf) and isinstance(right, Leaf):
            short, long = sorted([left, right], key=lambda leaf: leaf.used_count)
            if short.ranking[: short.used_count] == long.ranking[: short.used_count]:
                return replace(long, share=min(left.share + right.share, 1.0)), cost
        column = space.splits[plan.split][0]
        sides = left_space.rows, right_space.rows
        is_left_larger = bool(
            self.table.weights[sides[0]].sum() > self.table.weights[sides[1]].sum()
        )
        build_test = _build_threshold_test if column.levels is None else _build_level_test
        left_values, right_values = (column.values[rows] for rows in sides)
        test, is_swapped = build_test(column, left_values, right_values, is_left_larger)
        return Split(column.index, test, *((right, left) if is_swapped else (left, right))), cost


def _build_threshold_test(
    column: BinnedColumn, left: Floats, right: Floats, is_left_larger: bool
) -> tuple[ThresholdTest | LevelTest, bool]:
    """Return the test that separates the values, and whether it sends `right` to the left."""
    if np.isnan(left).all() or np.isnan(right).all():
        return ThresholdTest(math.inf, False, True), bool(np.isnan(left).all())
    is_missing_left = bool(np.isnan(left).any() or (is_left_larger and not np.isnan(right).any()))
    threshold = round_threshold(float(np.nanmax(left)), float(np.nanmin(right)))
    return ThresholdTest(threshold, is_missing_left, bool(np.isnan(column.values).any())), False


def _build_level_test(
    column: BinnedColumn, left: np.ndarray, right: np.ndarray, is_left_larger: bool
) -> tuple[ThresholdTest | LevelTest, bool]:
    """List the levels of the smaller child, so that unseen levels follow the larger one."""
    levels = list(enumerate(column.levels or ()))
    listed = set((right if is_left_larger else left).tolist())
    inside = tuple(level for i, level in levels if i in listed)
    outside = tuple(level for i, level in levels if i not in listed)
    return LevelTest(inside, outside), is_left_larger


def round_threshold(low: float, high: float) -> float:
    """Return the shortest number that separates `low` from `high`, nearest to their midpoint."""
    if low <= 0 < high:
        return 0.0
    midpoint = Decimal(low / 2 + high / 2)
    magnitude = Decimal(max(abs(low), abs(high))).adjusted()
    for exponent in range(magnitude, magnitude - 17, -1):
        nearest = round(midpoint.scaleb(-exponent))
        for multiple in (nearest, nearest - 1):
            threshold = float(f"{multiple}e{exponent}")
            if is_at_most(low, threshold) and not is_at_most(high, threshold):
                return threshold
    return low
