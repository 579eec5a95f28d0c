"""A log of decisions: contexts, actions and rewards."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from balancing._arrays import Floats, Integers
from balancing.data.action_features import validate_action_features, validate_feature_coverage
from balancing.data.actions import ActionSpace
from balancing.data.availability import align_mask, get_named_mask
from balancing.data.blocks import BlockCollection, is_dask
from balancing.data.duplicates import RowHashes
from balancing.data.encoding import ContextEncoding
from balancing.data.labels import sort_labels
from balancing.data.locator import RowLocator
from balancing.data.log_block import LogBlock, Metric, validate_block
from balancing.data.log_statistics import (
    LogStatistics,
    build_action_space,
    compute_log_statistics,
    merge_action_categories,
    validate_log_statistics,
)
from balancing.data.obp import convert_feedback, get_action_features
from balancing.data.observed import OBSERVED
from balancing.data.schema import bind_columns
from balancing.data.shuffles import compute_checksum
from balancing.data.source import SourceTable
from balancing.data.statistics import ColumnStatistics
from balancing.errors import InputError


class Reweighting(NamedTuple):
    """Weights by which the log's rows represent `row_count` rows that have no reward."""

    weights: Floats  # for each decision, relative to its sample weight
    row_count: int
    uncovered_share: float  # of the target rows, in contexts that the weighted rows lack
    problem: str | None  # why the weighted rows do not represent them


class Log:
    """Logged decisions, one per row.

    Parameters
    ----------
    contexts : array-like, sparse matrix or DataFrame of shape (n, d)
        The covariates observed before each action. A pandas, Polars or Dask DataFrame may have
        text columns and missing values.
    actions : array-like of shape (n,)
        The logged action labels. An ordered categorical sets the order of `labels`.
    rewards : array-like of shape (n,), or DataFrame
        The observed rewards. A DataFrame has a column for each metric.
    propensities : array-like of shape (n,), optional
        The logging policy's probability of each logged action, in (0, 1].
    clusters : array-like of shape (n,), optional
        An id shared by dependent rows, such as those of one user.
    sample_weight : array-like of shape (n,), optional
        The inverse probability that each row was kept, which may depend on its reward.
    counts : array-like of shape (n,), optional
        The number of decisions that each row represents. Its reward is their mean.
    reward_variances : array-like of shape (n,), or DataFrame, optional
        With `counts`, the variance of the reward within each row. By default r(1 − r), which
        requires that each decision's reward is 0 or 1.
    available : array-like or DataFrame of shape (n, K), optional
        The mask of the actions that could be taken on each row.
    action_features : DataFrame, optional
        Features of the actions, indexed by label. It may include actions that were never logged.
    loggers : array-like of shape (n,), optional
        The id of the logging policy that produced each row. It is adjusted for like a context.
    observed : array-like of shape (n,), or DataFrame, optional
        Whether each reward was recorded; a DataFrame has a column for each metric that has gaps.
        The observed rows are weighted to represent the others.

    Raises
    ------
    InputError
        If a value is invalid, or if the lengths or pandas indexes differ. Dask collections give a
        lazy log, whose values are validated in its first pass.
    """

    blocks: BlockCollection[LogBlock]
    table: SourceTable | None = None
    positions: Integers | None = None  # each row's slot, set by `from_obp`
    declared_action_count: int | None = None  # "n_actions", set by `from_obp`
    action_features: pd.DataFrame | None = None
    segment_labels: pd.Index | None = None  # set by `attach_segments`
    has_context_segments = False  # whether those are the values of a context
    metric_names: list[Any]  # the columns of `rewards`
    metric: Metric  # the one that `rewards` returns
    _column_names: frozenset[str]  # the schema columns that the log has
    _has_duplicates: bool | None = None  # None until tested; views and subsets inherit it
    missing: Reweighting | None = None  # set by `weight_observed_rows`
    population: Reweighting | None = None  # set by `attach_population`
    _action_name: Any = None
    dask_frame: Any = None  # the `contexts` argument, if it is a Dask DataFrame

    def __init__(
        self,
        contexts: Any,
        actions: Any,
        rewards: Any,
        propensities: Any = None,
        clusters: Any = None,
        *,
        sample_weight: Any = None,
        counts: Any = None,
        reward_variances: Any = None,
        available: Any = None,
        action_features: Any = None,
        loggers: Any = None,
        observed: Any = None,
    ):
        optional = (
            propensities,
            clusters,
            sample_weight,
            counts,
            reward_variances,
            available,
            loggers,
            observed,
        )
        self._action_name = getattr(actions, "name", None) if hasattr(actions, "to_frame") else None
        arguments = bind_columns([actions, rewards, *optional])
        self._set_tables(action_features, _get_metric_names(rewards))
        if any(map(is_dask, [contexts, *arguments.values()])):
            from balancing.data.lazy import build_lazy_blocks

            self.dask_frame = contexts if hasattr(contexts, "divisions") else None
            self._set_blocks(build_lazy_blocks(contexts, arguments), arguments)
        else:
            block = validate_block(contexts, arguments, RowLocator())
            self._set_blocks(BlockCollection(block), arguments)

    def _set_tables(self, action_features: Any, metric_names: Sequence[Any]) -> None:
        self.metric_names, self.metric = list(metric_names), Metric(metric_names[0])
        if action_features is not None:
            self.action_features = validate_action_features(action_features)

    def _set_blocks(self, blocks: BlockCollection[LogBlock], column_names: Collection[str]) -> None:
        self.blocks, self._column_names = blocks, frozenset(column_names)
        if not self.lazy:
            _ = self.encoding, self.available  # runs the checks that need all rows

    @classmethod
    def from_obp(cls, feedback: Mapping[str, Any]) -> Log:
        """Create a log from Open Bandit Pipeline's bandit feedback.

        Parameters
        ----------
        feedback : mapping
            Has the keys "context", "action" and "reward", and optionally "pscore", "position",
            "action_context" and "n_actions". A position that varies becomes a categorical
            context. The policy "uniform" covers all "n_actions" actions, logged or not.

        Returns
        -------
        Log
        """
        contexts, actions, positions = convert_feedback(feedback)
        columns = feedback["reward"], feedback.get("pscore")
        log = cls(contexts, actions, *columns, action_features=get_action_features(feedback))
        log.blocks = BlockCollection(replace(log.block, given_contexts=feedback["context"]))
        log.positions, log.declared_action_count = positions, feedback.get("n_actions")
        return log

    def __len__(self) -> int:
        return self.row_count

    def __repr__(self) -> str:
        if self.lazy:
            return "Log(lazy)"
        suffix = ", with propensities" if self.has_propensities else ""
        return (
            f"Log({self.row_count:,} rows, {len(self.context_names):,} contexts, "
            f"{len(self.labels):,} actions{suffix})"
        )

    def has_column(self, name: str) -> bool:
        """Return whether the log has the schema column `name`, without reading any row."""
        return name in self._column_names

    @property
    def has_propensities(self) -> bool:
        """Whether propensities were logged."""
        return self.has_column("propensities")

    @property
    def lazy(self) -> bool:
        """Whether the rows stay on disk or on a cluster."""
        return self.blocks.lazy

    @property
    def pass_count(self) -> int:
        """The number of times that the rows have been read from storage."""
        return self.blocks.pass_count

    @cached_property
    def paths(self) -> list[Path | str]:
        """The files that the log was read from, if any."""
        return [] if self.table is None else self.table.paths

    @property
    def column_roles(self) -> dict[str, str]:
        """The file column of each schema column. Empty unless the log was read from files."""
        return {} if self.table is None else self.table.roles

    @property
    def action_name(self) -> str:
        """The name of the column of actions."""
        return str(self.column_roles.get("actions", self._action_name) or "action")

    @cached_property
    def statistics(self) -> LogStatistics:
        """Summary statistics of all rows. The first access makes one pass over the data."""
        self.blocks.report_progress()
        # A lazy log hashes its rows for `has_duplicates` now, which saves a pass.
        needs_hashes = (
            self.lazy and self._has_duplicates is None and not self.has_column("clusters")
        )
        statistics = self.blocks.sum(partial(_summarise_block, self.action_features, needs_hashes))
        validate_log_statistics(statistics, self.column_roles.get("actions"))
        return statistics

    @property
    def has_duplicates(self) -> bool:
        """Whether the log has more identical rows than chance explains, and no given clusters."""
        if self._has_duplicates is None and not self.has_column("clusters"):
            hashes = self.statistics.row_hashes or RowHashes.from_block(self.block)
            self._has_duplicates = hashes.has_duplicates()
        return bool(self._has_duplicates)

    @property
    def cluster_ids(self) -> Integers | None:
        """The distinct cluster hashes, or None if there are none or too many to list.

        Given ids are sorted, so that the folds do not depend on the row order. Duplicate sets keep
        their order of appearance, so that the folds do not depend on the rows' values.
        """
        ids = None if self.statistics.clusters is None else self.statistics.clusters.values
        return (
            np.sort(ids)
            if ids is not None and (self.blocks.shuffles or not self.has_duplicates)
            else ids
        )

    @cached_property
    def checksums(self) -> dict[int, int] | None:
        """A hash of each block's rows, computed in one pass. None unless Dask shuffles the rows."""
        return self.blocks.sum(compute_checksum) if self.blocks.shuffles else None

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return self.statistics.contexts.row_count

    @cached_property
    def total_weight(self) -> float:
        """The number of decisions. The row weights are normalised to this sum."""
        if (weighted := self.statistics.weighted) is None:
            return float(self.row_count)
        return float(sum(sums[0] for sums in weighted.actions.values()))

    @property
    def weight_factor(self) -> float:
        """The factor that normalises the given sample weights."""
        return self.total_weight / float(self.reward_statistics.count)

    @property
    def is_weighted(self) -> bool:
        """Whether the log has sample weights or counts."""
        return self.has_column("sample_weight") or self.has_column("counts")

    @property
    def reward_statistics(self) -> ColumnStatistics:
        """The count, mean, standard deviation and range of the rewards, before any costs."""
        return self.statistics.rewards

    @cached_property
    def encoding(self) -> ContextEncoding:
        """The mapping from contexts to numeric features."""
        (names,), contexts = self.statistics.context_names, self.statistics.contexts
        if self.table is not None:  # files may spell one level in several ways
            contexts = contexts.merge_level_spellings()
        if (weighted := self.statistics.weighted) is not None:
            contexts = contexts._replace(numeric=contexts.numeric.reweight(weighted.contexts))
        return ContextEncoding.from_statistics(list(names), contexts, self.total_weight)

    @property
    def context_names(self) -> list[str]:
        """The names of the context columns, before encoding."""
        return self.encoding.columns

    @cached_property
    def labels(self) -> list[Any]:
        """The logged actions, sorted or in an ordered categorical's order: a policy's columns."""
        actions = self.statistics.actions
        categories = merge_action_categories(self.statistics)
        return [label for label in categories if label in actions] or sort_labels(actions)

    @cached_property
    def action_space(self) -> ActionSpace:
        """The logged actions and their row counts."""
        return build_action_space(self.statistics, self.labels, self.weight_factor)

    @property
    def block(self) -> LogBlock:
        """The only block of a log in memory. Raises `InputError` if the log is lazy."""
        if self.lazy:
            raise InputError(
                "This operation requires a log in memory. Read it with lazy=False, or use a sample."
            )
        return self.blocks.block

    @property
    def contexts(self) -> Any:
        """The contexts, as an ndarray, csr_array or DataFrame of shape (n, d)."""
        return self.block.contexts

    @property
    def actions(self) -> np.ndarray:
        """Each row's action label."""
        return self.block.get_values("actions")

    @property
    def rewards(self) -> Floats:
        """Each row's reward, net of any costs. It is NaN where it was not observed."""
        block = self.block
        rewards = block.rewards + block.reward_offsets if self.metric.has_costs else block.rewards
        states = block.reward_states
        return rewards if states is None else np.where(states == OBSERVED, rewards, np.nan)

    @property
    def propensities(self) -> Floats | None:
        """The logging policy's probability of each row's action, if logged."""
        return self.block.propensities

    @property
    def clusters(self) -> Integers | None:
        """The hash of each row's cluster id, if logged."""
        return self.block.clusters

    @cached_property
    def available(self) -> np.ndarray | None:
        """The (n, K) mask of the actions that could be taken, in the order of `labels`."""
        return align_mask(self.action_space, self.block) if self.has_column("available") else None

    def replace_rewards(self, function: Callable[[LogBlock], LogBlock], metric: Metric) -> Log:
        """Return a view of the same rows, in which `function` has selected the single `metric`."""
        log = self.replace_blocks(self.blocks.map(function))
        log.metric, log.metric_names = metric, [metric.name]
        return log

    def replace_blocks(
        self, blocks: BlockCollection[LogBlock], new_columns: Collection[str] = ()
    ) -> Log:
        """Return a copy with `blocks`, whose statistics are computed again."""
        has_duplicates, log = self.has_duplicates, copy(self)
        for name in ("statistics", "checksums"):
            vars(log).pop(name, None)
        log.blocks, log._has_duplicates = blocks, has_duplicates
        log._column_names = self._column_names.union(new_columns)
        return log

    def take(self, mask: np.ndarray) -> Log:
        """Select rows of a log in memory.

        Parameters
        ----------
        mask : ndarray of bool, of shape (n,)

        Returns
        -------
        Log
            The selected rows, with this log's context encoding.
        """
        if np.shape(mask) != (len(self.block),) or np.asarray(mask).dtype != bool:
            raise InputError(f"mask must have one boolean for each of {len(self.block):,} rows.")
        return self.select_rows(BlockCollection(np.asarray(mask)))

    def select_rows(self, masks: BlockCollection[np.ndarray], keep_labels: bool = False) -> Log:
        """Return the rows of `masks`, in memory or lazily."""
        log = self.replace_blocks(self.blocks.map(partial(_select_rows, self.action_space), masks))
        for name in ("total_weight", "labels", "action_space", "available"):
            vars(log).pop(name, None)
        log._action_name = self.action_name
        log.encoding, log.paths, log.table, log.dask_frame = self.encoding, self.paths, None, None
        if keep_labels:
            log.labels = self.labels
        if self.positions is not None:
            log.positions = self.positions[masks.block]
        _ = log.statistics  # rejects an empty selection
        return log


class BlockLog(Log):
    """A `Log` constructed from validated blocks instead of arrays.

    Parameters
    ----------
    blocks : BlockCollection of LogBlock
    column_names : collection of str
        The schema columns that every block has.
    table : SourceTable, optional
        The files that the blocks are read from.
    encoding : ContextEncoding, optional
        By default, the encoding is computed from `blocks`.
    action_features : DataFrame, optional
    metric_names : sequence, default=("reward",)
    """

    def __init__(
        self,
        blocks: BlockCollection[LogBlock],
        column_names: Collection[str],
        *,
        table: SourceTable | None = None,
        encoding: ContextEncoding | None = None,
        action_features: Any = None,
        metric_names: Sequence[Any] = ("reward",),
    ):
        self.table = table
        self._set_tables(action_features, metric_names)
        if encoding is not None:
            self.encoding = encoding
        self._set_blocks(blocks, column_names)


def _get_metric_names(rewards: Any) -> list[Any]:
    if (columns := getattr(rewards, "column_names", getattr(rewards, "columns", None))) is not None:
        return list(columns) or ["reward"]
    name = getattr(rewards, "name", None)
    is_series = hasattr(rewards, "to_frame")  # a Dask array's name is a task key
    return [name if is_series and name not in (None, "") else "reward"]


def _select_rows(action_space: ActionSpace, block: LogBlock, mask: np.ndarray) -> LogBlock:
    columns = dict(block.columns)
    if "available" in columns:  # its columns need names, since the subset may have fewer actions
        columns["available"] = get_named_mask(action_space, block)
    return replace(block, columns=columns).take(mask)


def _summarise_block(
    action_features: pd.DataFrame | None, needs_hashes: bool, block: LogBlock
) -> LogStatistics:
    if action_features is not None:
        validate_feature_coverage(action_features, block)
    hashes = RowHashes.from_block(block) if needs_hashes else None
    return compute_log_statistics(block)._replace(row_hashes=hashes)
