"""The exhaustive search for the tree with the largest sum of scores.

For a pair of contexts, one pass over the rows sums the scores by pair of bins. Multiplying that
histogram by each context's matrix of splits, which for numbers is a cumulative sum, gives the sums
of every leaf of depth 2. The time is linear in the rows and actions, and quadratic in the contexts.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from balancing._arrays import Floats, Integers
from balancing.learning.tree.binning import BinnedColumn

GROUP_BIN_COUNT = 64  # contexts with few bins share a histogram, up to this total


class Branch(NamedTuple):
    split: int  # an index into `SearchSpace.splits`
    left: Plan
    right: Plan


type Plan = Branch | int  # a leaf is a column index of the scores


class _Group(NamedTuple):
    """Consecutive contexts, whose bins are numbered together."""

    cells: Integers  # (n, contexts): each row's bins
    masks: Floats  # (splits, bins), block-diagonal


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """The rows of a node, and the splits that may partition them."""

    columns: list[BinnedColumn]
    splits: list[tuple[BinnedColumn, np.ndarray]]  # each column with each of its masks
    groups: list[_Group]
    rows: Integers  # indices of the training rows
    counts: Floats  # the number of decisions of each of `rows`
    min_leaf_count: float
    split_penalty: float  # subtracted for each split, so that ties go to the smaller tree

    @classmethod
    def from_columns(
        cls, columns: list[BinnedColumn], counts: Floats, min_leaf_count: float, penalty: float
    ) -> Self:
        """Build the space of the root."""
        members: list[list[BinnedColumn]] = []
        for column in columns:
            if members and sum(c.masks.shape[1] for c in [*members[-1], column]) <= GROUP_BIN_COUNT:
                members[-1].append(column)
            else:
                members.append([column])
        splits = [(column, mask) for column in columns for mask in column.masks]
        groups, rows = [_build_group(each) for each in members], np.arange(len(counts))
        return cls(columns, splits, groups, rows, counts, min_leaf_count, penalty)

    def partition_rows(self, split: int) -> tuple[Self, Self]:
        """Return the spaces of the left and right children."""
        column, mask = self.splits[split]
        is_left = mask[column.codes[self.rows]]
        return self._select_rows(is_left), self._select_rows(~is_left)

    def _select_rows(self, mask: np.ndarray) -> Self:
        groups = [group._replace(cells=group.cells[mask]) for group in self.groups]
        return replace(self, groups=groups, rows=self.rows[mask], counts=self.counts[mask])

    def sum_children(self, values: Floats) -> tuple[Integers, Floats, Floats]:
        """Return the splits that respect the leaf size, and their left and right sums of `values`.

        Like every matrix in this module, `values` has a row for each training row.
        """
        values = np.column_stack([values[self.rows], self.counts])
        sums = [g.masks @ _sum_by_cell(g.cells, g.masks.shape[1], values) for g in self.groups]
        left = np.vstack([values[:0], *sums])
        right = values.sum(axis=0) - left
        splits = np.flatnonzero(np.minimum(left[:, -1], right[:, -1]) >= self.min_leaf_count)
        return splits, left[splits, :-1], right[splits, :-1]

    def sum_plan(self, plan: Plan, values: Floats) -> float:
        """Sum each row's entry of `values` at the column that `plan` selects."""
        if isinstance(plan, int):
            return float(values[self.rows, plan].sum())
        left, right = self.partition_rows(plan.split)
        return left.sum_plan(plan.left, values) + right.sum_plan(plan.right, values)


def _build_group(columns: list[BinnedColumn]) -> _Group:
    offsets = np.cumsum([0, *(column.masks.shape[1] for column in columns[:-1])])
    cells = np.column_stack([column.codes for column in columns]) + offsets
    masks = block_diag(*(column.masks for column in columns))
    return _Group(cells.astype(np.int32), masks.astype(float))


def _sum_by_cell(cells: Integers, cell_count: int, values: Floats) -> Floats:
    """Add each row of `values` to each of its `cells`."""
    pointers = np.arange(0, cells.size + 1, cells.shape[1], dtype=np.int32)
    arrays = np.ones(cells.size), cells.ravel(), pointers
    return sparse.csc_array(arrays, shape=(cell_count, len(values))) @ values


def compute_root_values(space: SearchSpace, scores: Floats) -> Floats:
    """Return, for each split, the penalised sum of the best tree of depth 2 with that root."""
    values, results = np.column_stack([scores[space.rows], space.counts]), [np.empty(0)]
    for column in space.columns:
        codes = column.codes[space.rows, None].astype(np.int32)
        sides = np.vstack([column.masks, ~column.masks]).astype(float)
        totals = (sides @ _sum_by_cell(codes, sides.shape[1], values)).T
        best = np.where(totals[-1] >= space.min_leaf_count, totals[:-1].max(axis=0), -np.inf)
        for group in space.groups:
            shape = sides.shape[1], group.masks.shape[1]
            histogram = _sum_by_cell(codes * shape[1] + group.cells, shape[0] * shape[1], values)
            by_bin = np.ascontiguousarray(histogram.T).reshape(-1, *shape)
            split_values = _evaluate_splits(by_bin @ group.masks.T, sides, totals, space)
            np.maximum(best, split_values - space.split_penalty, out=best)
        results.append(best.reshape(2, -1).sum(axis=0) - space.split_penalty)
    return np.concatenate(results)


def _evaluate_splits(sums: Floats, sides: Floats, totals: Floats, space: SearchSpace) -> Floats:
    """Return the sum of the best split of each side of a root.

    `sums` is (actions + 1, root bins, child splits), with the counts last. One action is processed
    at a time, so that the arrays stay in the CPU cache.
    """
    counts = sides @ sums[-1]
    is_valid = np.minimum(counts, totals[-1, :, None] - counts) >= space.min_leaf_count
    left, right = np.full((2, *counts.shape), -np.inf)
    for action_sums, total in zip(sums[:-1], totals[:-1], strict=True):
        leaf_sums = sides @ action_sums
        np.maximum(left, leaf_sums, out=left)
        np.maximum(right, np.subtract(total[:, None], leaf_sums, out=leaf_sums), out=right)
    return np.where(is_valid, left + right, -np.inf).max(axis=1)


def find_tree(
    space: SearchSpace, scores: Floats, depth: int, root_values: Floats | None = None
) -> Plan:
    """Return the optimal tree up to depth 2. Above that, each split is the root of such a tree.

    `root_values` is the result of `compute_root_values`, if the caller already has it.
    """
    totals = scores[space.rows].sum(axis=0)
    if depth == 0:
        return int(totals.argmax())
    if depth == 1:
        splits, left_sums, right_sums = space.sum_children(scores)
        values = left_sums.max(axis=1) + right_sums.max(axis=1) - space.split_penalty
    else:
        values = compute_root_values(space, scores) if root_values is None else root_values
        splits = np.arange(len(values))
    if values.max(initial=-np.inf) <= totals.max():
        return int(totals.argmax())
    split = int(splits[values.argmax()])
    left, right = (find_tree(child, scores, depth - 1) for child in space.partition_rows(split))
    return Branch(split, left, right)
