"""The statistics that one pass over a log computes, and the checks that need all rows."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from balancing._arrays import Floats, Integers
from balancing.data.actions import ActionSpace
from balancing.data.contexts import (
    ContextStatistics,
    compute_context_statistics,
    get_context_names,
    split_contexts,
)
from balancing.data.duplicates import RowHashes
from balancing.data.labels import canonicalise_label, find_label_indices
from balancing.data.log_block import LogBlock
from balancing.data.statistics import ColumnStatistics
from balancing.data.validators import MAX_ACTIONS
from balancing.errors import InputError

MAX_LISTED_CLUSTERS = 4_096  # with more, hashing balances the folds to within a few percent


@dataclass(frozen=True, eq=False)
class ClusterIds:
    """Cluster hashes in order of appearance, or None above `MAX_LISTED_CLUSTERS`. `+` unites."""

    values: Integers | None

    @classmethod
    def from_hashes(cls, hashes: Integers) -> ClusterIds:
        distinct = pd.unique(hashes)
        return cls(distinct if len(distinct) <= MAX_LISTED_CLUSTERS else None)

    def __add__(self, other: ClusterIds) -> ClusterIds:
        if self.values is None or other.values is None:
            return ClusterIds(None)
        return self.from_hashes(np.concatenate([self.values, other.values]))


class WeightedStatistics(NamedTuple):
    """The statistics of a log with sample weights or counts, before normalising the weights."""

    contexts: ColumnStatistics
    rewards_by_squared_weight: ColumnStatistics
    actions: dict[Hashable, Floats]  # Σcount, Σcount·weight and Σcount·weight² of each action


class LogStatistics(NamedTuple):
    """Summary statistics of a log, additive over blocks."""

    contexts: ContextStatistics
    context_names: dict[tuple[str, ...], int]  # block count of each distinct tuple of names
    actions: dict[Hashable, int]  # row count of each action, in order of first appearance
    action_categories: dict[tuple[Hashable, ...], int]  # block count of each category order
    rewards: ColumnStatistics  # over decisions, weighted
    clusters: ClusterIds | None
    weighted: WeightedStatistics | None
    row_hashes: RowHashes | None = None


def compute_log_statistics(block: LogBlock) -> LogStatistics:
    """Summarise one block."""
    action_counts = np.bincount(block.codes, minlength=len(block.labels)).tolist()
    clusters = block.clusters
    return LogStatistics(
        compute_context_statistics(block.contexts, block.locator),
        {tuple(get_context_names(block.contexts)): 1},
        dict(zip(block.labels, action_counts, strict=True)),
        {block.categories: 1} if len(block) else {},
        _summarise_rewards(block, block.row_weights if block.is_weighted else None),
        None if clusters is None else ClusterIds.from_hashes(clusters),
        _compute_weighted_statistics(block) if block.is_weighted else None,
    )


def _summarise_rewards(block: LogBlock, weights: Floats | None) -> ColumnStatistics:
    if weights is None:
        return ColumnStatistics.from_values(block.rewards)
    statistics = ColumnStatistics.from_weighted(block.rewards, weights)
    support, variances = block.reward_support, block.reward_variances
    values = (block.rewards if support is None else support)[weights > 0]
    within = 0.0 if variances is None else weights @ variances
    return replace(
        statistics,
        squared_deviations=statistics.squared_deviations + within,
        minimum=np.asarray(values.min(initial=np.inf)),
        maximum=np.asarray(values.max(initial=-np.inf)),
    )


def _compute_weighted_statistics(block: LogBlock) -> WeightedStatistics:
    weights, factors = block.row_weights, block.columns.get("sample_weight", 1.0)
    counts = block.columns.get("counts", 1.0) * (weights > 0)
    sums = [np.bincount(block.codes, each) for each in (counts, weights, weights * factors)]
    return WeightedStatistics(
        ColumnStatistics.from_weighted(split_contexts(block.contexts, block.locator)[0], weights),
        _summarise_rewards(block, weights * factors),
        dict(zip(block.labels, np.transpose(sums), strict=True)),
    )


def validate_log_statistics(statistics: LogStatistics, action_column: str | None) -> None:
    """Raise `InputError` if the blocks of a log are valid separately but not together.

    Parameters
    ----------
    statistics : LogStatistics
        The sum over all blocks.
    action_column : str or None
        The file column of the actions. If given, labels that differ only in letter case or type
        are rejected.
    """
    if not statistics.contexts.row_count:
        raise InputError("The log is empty. It needs at least one row.")
    if not statistics.rewards.count > 0:
        raise InputError(
            f"sample_weight times counts is 0 on every row, from row 0 to row "
            f"{statistics.contexts.row_count - 1:,}. Give some rows a positive weight."
        )
    if len(statistics.actions) > MAX_ACTIONS:
        raise InputError(f"The log has more than {MAX_ACTIONS:,} actions. Group them.")
    if len(statistics.context_names) > 1:
        raise InputError("The log's partitions have different context columns. Use the same ones.")
    if action_column is not None:
        _reject_ambiguous_labels(statistics.actions, action_column)
    cluster_ids = None if statistics.clusters is None else statistics.clusters.values
    if cluster_ids is not None and len(cluster_ids) == 1:
        raise InputError("clusters assigns every row to one cluster. Pass at least 2 distinct ids.")


def merge_action_categories(statistics: LogStatistics) -> tuple[Hashable, ...]:
    """Return the order of the actions that the blocks declare, or an empty tuple if none does."""
    orders = [order for order in statistics.action_categories if order]
    longest: tuple[Hashable, ...] = max(orders, key=len, default=())
    is_consistent = all(
        order == tuple(filter(set(order).__contains__, longest)) for order in orders
    )
    if orders and not (is_consistent and statistics.actions.keys() <= set(longest)):
        raise InputError(
            "actions is an ordered categorical whose categories differ between partitions. "
            "Give every partition the same categories, or convert the column to text."
        )
    return longest


def _reject_ambiguous_labels(labels: Iterable[Hashable], column: str) -> None:
    labels_by_key: dict[Hashable, Hashable] = {}
    for label in labels:
        if (other := labels_by_key.setdefault(canonicalise_label(label), label)) != label:
            raise InputError(
                f"The column {column!r} has both {other!r} and {label!r}, which differ only in "
                "letter case, Unicode form, a final period or type. "
                "Use one spelling, or rename one if they are distinct actions."
            )


def build_action_space(
    statistics: LogStatistics, labels: list[Any], weight_factor: float
) -> ActionSpace:
    """`labels` may include actions without rows, as in a segment of a log."""
    counts = statistics.actions
    row_counts = np.array([counts.get(label, 0) for label in labels])
    appearance_order = np.array(find_label_indices(counts | dict.fromkeys(labels), labels))
    categories = merge_action_categories(statistics)
    sizes = [row_counts.astype(float)] * 3
    if (weighted := statistics.weighted) is not None:
        decisions, sums, squares = np.transpose(
            [weighted.actions.get(k, np.zeros(3)) for k in labels]
        )
        sizes = [decisions, sums * weight_factor, sums**2 / squares.clip(1e-300)]
    return ActionSpace(labels, row_counts, appearance_order, categories, *sizes)
