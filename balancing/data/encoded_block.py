"""A block of log rows and the target policy on them, as numeric arrays."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from balancing._arrays import Floats, Integers, Matrix


@dataclass(frozen=True, eq=False)
class EncodedBlock:
    """The only form of rows that models and estimators read. `+` concatenates blocks."""

    contexts: Any  # `LogBlock.contexts`, for users' models
    features: Matrix  # the encoded contexts
    actions: Integers  # indices into the log's `ActionSpace`
    rewards: Floats
    propensities: Floats | None
    clusters: Integers | None
    row_ids: Integers  # unique; the row's index in a log in memory
    unit_ids: Integers  # the cluster hash, or the row id: the unit of fold assignment
    policy: Floats  # (n, K) target-policy probabilities
    sample_weights: Floats | None = None  # normalised to a mean of 1 over the log's decisions
    counts: Floats | None = None
    reward_support: Floats | None = None  # `LogBlock.reward_support`
    available: np.ndarray | None = None  # (n, K)
    loggers: Integers | None = None
    unlogged_policy: Floats | None = None  # π of `PooledActions.unlogged_labels`
    segments: Integers | None = None  # indices into `Log.segment_labels`
    metrics: Floats | None = None  # (n, metrics): all the log's, if it has several
    population: Floats | None = None  # h, with a mean of 1, if the target is not the whole log
    row_costs: Floats | None = None  # (n, K): those that differ by row
    cluster_ids: Integers | None = field(default=None, kw_only=True)  # `Log.cluster_ids`
    is_group: bool = field(default=False, kw_only=True)  # whether h selects one action's rows

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def action_count(self) -> int:
        return self.policy.shape[1]

    @property
    def full_policy(self) -> Floats:
        """`policy`, and then the columns of `unlogged_policy`."""
        if self.unlogged_policy is None:
            return self.policy
        return np.hstack([self.policy, self.unlogged_policy])

    @property
    def is_weighted(self) -> bool:
        return self.sample_weights is not None or self.counts is not None

    @cached_property
    def decision_counts(self) -> Floats:
        """The number of decisions of each row: 0 if it has no weight."""
        counts = np.ones(len(self)) if self.counts is None else self.counts
        return counts if self.sample_weights is None else counts * (self.sample_weights > 0)

    @cached_property
    def row_weights(self) -> Floats:
        """Each row's weight in a mean over the log: its sample weight times its count."""
        counts = self.decision_counts
        return counts if self.sample_weights is None else counts * self.sample_weights

    @cached_property
    def population_weights(self) -> Floats:
        """Each row's weight in a mean over the target's population."""
        return self.row_weights if self.population is None else self.row_weights * self.population

    @property
    def masses(self) -> Floats:
        """The (n, K) target measure: `policy` times `population_weights`."""
        if self.population is None and not self.is_weighted:
            return self.policy
        return self.policy * self.population_weights[:, None]

    @cached_property
    def reward_variances(self) -> Floats | None:
        """The variance of the reward over each row's decisions."""
        if self.reward_support is None:
            return None
        low, high = self.reward_support.T
        return (self.rewards - low) * (high - self.rewards)

    @cached_property
    def upper_shares(self) -> Floats:
        """The share of each row's decisions at the upper value of `reward_support`."""
        assert self.reward_support is not None
        low, high = self.reward_support.T
        return (self.rewards - low) / np.where(high > low, high - low, 1.0)

    def apply_weights(self, values: Floats) -> Floats:
        """Multiply a vector by `row_weights`."""
        return values * self.row_weights if self.is_weighted else values

    def remove_weights(self, values: Floats) -> Floats:
        """Divide a vector by `row_weights`, where those are positive."""
        if not self.is_weighted:
            return values
        return values / np.where(self.row_weights > 0, self.row_weights, 1.0)

    def compute_squares(self, totals: Floats) -> Floats:
        """Return the sum of squares of each row's decisions, which share its total equally."""
        return totals**2 if self.counts is None else totals**2 / np.maximum(self.counts, 1)

    def select_eligible(self, action: int) -> Any:
        """Return an index of the rows on which `action` is available."""
        return slice(None) if self.available is None else self.available[:, action]

    def select_logged(self, matrix: Floats) -> Floats:
        """Return each row's entry of an (n, K) matrix at its logged action."""
        return matrix[np.arange(len(self)), self.actions]

    @cached_property
    def rows_by_action(self) -> list[Integers]:
        """For each action, the indices of the rows that logged it."""
        order = np.argsort(self.actions.astype(np.int16), kind="stable")
        return np.split(order, self.sum_by_action(None).astype(int).cumsum()[:-1])

    def sum_by_action(self, values: np.ndarray | None) -> Floats:
        """Sum `values` by logged action, or count the rows if `values` is None."""
        return np.bincount(self.actions, values, minlength=self.action_count).astype(float)

    def compute_row_design_effect(self) -> float:
        """Return the design effect if the copies of an aggregated row are one observation."""
        copy_counts = np.unique(self.row_ids, return_counts=True)[1]
        return max(self.compute_design_effect(), float(copy_counts @ copy_counts) / len(self))

    def compute_design_effect(self) -> float:
        """Return the largest factor by which clustering can inflate a variance."""
        if self.clusters is None:
            return 1.0
        sizes = np.bincount(pd.factorize(self.clusters)[0])
        return float(sizes @ sizes / len(self))

    def assign_folds(self, fold_count: int, random_state: int) -> Integers:
        """Map `unit_ids` to folds, independently of the block.

        The `cluster_ids` are assigned round-robin in a seeded order. Other ids are hashed.
        """
        if self.cluster_ids is not None:
            ranks = np.random.default_rng(random_state).permutation(len(self.cluster_ids))
            return ranks[pd.Index(self.cluster_ids).get_indexer(self.unit_ids)] % fold_count
        seed = np.random.SeedSequence(random_state).generate_state(1, np.uint64)
        return (pd.util.hash_array(self.unit_ids ^ seed) % np.uint64(fold_count)).astype(int)

    def take(self, indices: Any) -> EncodedBlock:
        is_index = isinstance(indices, np.ndarray) and indices.dtype.kind in "iu"
        if is_index and len(indices) == len(self) and (indices == np.arange(len(self))).all():
            return self  # a copy of the policy would double the memory with many actions
        columns: list[Any] = [take_rows(c, indices) for c in self._get_columns()]
        return EncodedBlock(*columns, cluster_ids=self.cluster_ids, is_group=self.is_group)

    def __add__(self, other: EncodedBlock) -> EncodedBlock:
        columns = map(_concatenate_rows, self._get_columns(), other._get_columns(), strict=True)
        return EncodedBlock(*columns, cluster_ids=self.cluster_ids)

    def _get_columns(self) -> list[Any]:
        """Return the fields that have a value for each row."""
        return [getattr(self, each.name) for each in fields(self) if not each.kw_only]


def take_rows(values: Any, indices: Any) -> Any:
    """Select rows of an array, a sparse matrix or a DataFrame by position. None stays None."""
    if isinstance(values, pd.DataFrame):
        return values.iloc[indices]
    return None if values is None else values[indices]


def _concatenate_rows(top: Any, bottom: Any) -> Any:
    if isinstance(top, pd.DataFrame):  # an empty block's dtypes are arbitrary
        return pd.concat([frame for frame in (top, bottom) if len(frame)] or [top])
    if sparse.issparse(top):
        return sparse.vstack([top, bottom], format="csr")
    return None if top is None else np.concatenate([top, bottom])
