"""One validated block of a log's rows."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from balancing._arrays import Floats, Integers
from balancing.data.encoded_block import take_rows
from balancing.data.locator import RowLocator
from balancing.data.observed import MISSING, reject_gaps, validate_rewards
from balancing.data.schema import LOG_COLUMNS
from balancing.data.validators import (
    EncodedLabels,
    validate_contexts,
    validate_index,
    validate_length,
)
from balancing.data.weights import compute_reward_support, resolve_reward_variances
from balancing.errors import InputError

ROW_COSTS = "row costs"  # the key in `LogBlock.columns` of a column for each of `row_cost_labels`
SEGMENTS = "segments"  # the key of each row's segment index
METRICS = "metrics"  # the key of a DataFrame of all metrics, if there are several


class Cap(NamedTuple):
    """Larger rewards are replaced by `value`, which is their `quantile` in the log."""

    quantile: float
    value: float


class RatioScale(NamedTuple):
    """A ratio's rewards are  centre + (numerator − centre·denominator) / unit.

    `centre` is the log's own ratio and `unit` its mean denominator, so most of the noise that the
    two metrics share cancels in each row.
    """

    numerator: Any
    denominator: Any
    centre: float
    unit: float


@dataclass(frozen=True)
class Metric:
    """The metric that a log's rewards hold. `costs`, by action label, always worsen it."""

    name: Any = "reward"
    minimize: bool = False
    is_guardrail: bool = False
    costs: Mapping[Any, float] = field(default_factory=dict)
    cap: Cap | None = None
    ratio: RatioScale | None = None
    row_cost_labels: tuple[Hashable, ...] = ()  # the actions whose cost differs by row

    @property
    def has_costs(self) -> bool:
        return any(self.costs.values()) or bool(self.row_cost_labels)

    @property
    def sign(self) -> int:
        """1 if higher values are better, else -1."""
        return -1 if self.minimize else 1

    def compute_offsets(self, labels: Sequence[Hashable]) -> Floats:
        """Return what the cost of each action in `labels` adds to the metric."""
        return -self.sign * np.array([self.costs.get(label, 0.0) for label in labels])


@dataclass(frozen=True, eq=False)
class LogBlock:
    """Consecutive rows of a log, in memory.

    Attributes
    ----------
    contexts : ndarray, csr_array or DataFrame of shape (n, d)
        The validated contexts.
    given_contexts : object
        The unconverted `contexts` argument, which is the input of a callable policy.
    columns : mapping of str to object
        The validated values of each column of `LOG_COLUMNS` that the log has.
    index : Index or None
        The index of the pandas arguments, if any.
    locator : RowLocator
        The source location of the rows.
    metric : Metric
        Its costs are not included in `rewards`.
    """

    contexts: Any
    given_contexts: Any
    columns: Mapping[str, Any]
    index: pd.Index | None
    locator: RowLocator
    metric: Metric = field(default_factory=Metric)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def codes(self) -> Integers:
        """Each row's action, as an index into `labels`."""
        return self.columns["actions"].codes

    @property
    def labels(self) -> list[Hashable]:
        """The block's distinct actions, in order of first appearance."""
        return self.columns["actions"].labels

    @property
    def categories(self) -> tuple[Hashable, ...]:
        """The categories of the actions, if they are an ordered categorical."""
        return self.columns["actions"].categories

    @cached_property
    def rewards(self) -> Floats:
        """Each row's reward: the first metric, after any cap and before any costs."""
        rewards, cap = _get_first_metric(self.columns["rewards"]), self.metric.cap
        return rewards if cap is None else np.minimum(rewards, cap.value)

    @property
    def reward_variances(self) -> Floats | None:
        """The variance of the reward over each row's decisions, if the log has counts."""
        variances = self.columns.get("reward_variances")
        return None if variances is None else _get_first_metric(variances)

    @property
    def reward_support(self) -> Floats | None:
        """(n, 2) values that represent the rewards of each row's decisions, if it has a count."""
        if self.reward_variances is None:
            return None
        return compute_reward_support(self.rewards, self.reward_variances)

    @property
    def reward_offsets(self) -> Floats:
        """What the cost of each row's action adds to its reward."""
        offsets = self.metric.compute_offsets(self.labels)[self.codes]
        if (costs := self.build_row_costs(self.labels)) is None:
            return offsets
        return offsets - self.metric.sign * costs[np.arange(len(self)), self.codes]

    def build_row_costs(self, labels: Sequence[Hashable]) -> Floats | None:
        """Return the (n, labels) costs that differ by row, if there are any."""
        if not (row_cost_labels := self.metric.row_cost_labels):
            return None
        return self.columns[ROW_COSTS] @ [[a == b for b in labels] for a in row_cost_labels]

    @property
    def reward_states(self) -> np.ndarray | None:
        """Whether each row's reward is OBSERVED, MISSING or UNDECLARED, unless all are observed."""
        states = self.columns.get("observed")
        return None if states is None else _get_first_metric(states)

    def require_rewards(self) -> None:
        """Raise `InputError` if a reward is missing, and no weights account for it yet."""
        if (states := self.reward_states) is None:
            return
        reject_gaps(states, f"The metric {self.metric.name!r}", self.locator)
        if (states == MISSING).any():
            raise InputError(
                "observed marks missing rewards, which this method cannot weight. Pass the log to "
                "learn or evaluate, or pass weight_observed_rows(log)."
            )

    @property
    def is_weighted(self) -> bool:
        return "sample_weight" in self.columns or "counts" in self.columns

    @property
    def row_weights(self) -> Floats:
        """Each row's sample weight, as given, times its count."""
        counts = self.columns.get("counts", np.ones(len(self)))
        return counts * self.columns.get("sample_weight", 1.0)

    @property
    def propensities(self) -> Floats | None:
        """The logging policy's probability of each row's action, if logged."""
        return self.columns.get("propensities")

    @property
    def clusters(self) -> Integers | None:
        """The hash of each row's cluster id, if logged."""
        return self.columns.get("clusters")

    def get_values(self, name: str) -> Any:
        """Return the column `name` as an array or a DataFrame, with an entry for each row."""
        values = self.columns[name]
        return values.decode() if isinstance(values, EncodedLabels) else values

    def select_metric_values(self, name: str) -> LogBlock:
        """Return the rows with the uncapped metric `name` as rewards, if they have it."""
        metrics = self.columns.get(METRICS, pd.DataFrame()).rename(columns=str)
        if name == str(self.metric.name) or name not in metrics:
            return replace(self, metric=replace(self.metric, cap=None))
        columns = {**self.columns, "rewards": metrics[name].to_numpy()}
        return replace(self, columns=columns, metric=Metric(name))

    def take(self, mask: np.ndarray) -> LogBlock:
        """Return the rows `mask`. Labels that no longer occur are dropped."""
        indices, columns = np.flatnonzero(mask), {}
        for name, values in self.columns.items():
            is_labels = isinstance(values, EncodedLabels)
            columns[name] = values.take(indices) if is_labels else take_rows(values, indices)
        contexts, index = take_rows(self.contexts, indices), take_rows(self.index, indices)
        return LogBlock(contexts, contexts, columns, index, self.locator.take(indices), self.metric)


def _get_first_metric(values: Floats) -> Floats:
    return values if values.ndim == 1 else np.ascontiguousarray(values[:, 0])


def validate_block(contexts: Any, arguments: Mapping[str, Any], locator: RowLocator) -> LogBlock:
    """Validate one block of rows against the schema.

    Parameters
    ----------
    contexts : array-like, sparse matrix or DataFrame of shape (n, d)
    arguments : mapping of str to array-like
        The values of each column that the log has, by its name in `LOG_COLUMNS`.
    locator : RowLocator
        Locates an invalid row in the error message.

    Returns
    -------
    LogBlock

    Raises
    ------
    InputError
        If a value is invalid, or if the lengths or pandas indexes differ.
    """
    valid_contexts = validate_contexts(contexts, locator)
    converted = {
        column: column.convert(arguments[column.name], column.name)
        for column in LOG_COLUMNS
        if column.is_required or column.name in arguments
    }
    for column, values in converted.items():
        validate_length(column.name, len(values), valid_contexts.shape[0])
    index = validate_index({"contexts": contexts, **arguments})
    columns = {
        column.name: column.validate(values, locator, column.name)
        for column, values in converted.items()
        if column.validate is not None
    }
    tables = {column.name: values for column, values in converted.items()}
    names = list(tables["rewards"].columns)
    columns["rewards"], states = validate_rewards(
        tables["rewards"], tables.get("observed"), locator
    )
    if states is not None:
        columns["observed"] = states
    if "counts" in arguments or "reward_variances" in arguments:
        columns["reward_variances"] = resolve_reward_variances(
            tables.get("reward_variances"),
            names,
            columns["rewards"],
            columns.get("counts"),
            locator,
        )
    if len(names) > 1:
        columns[METRICS] = pd.DataFrame(columns["rewards"], columns=names, copy=False)
    return LogBlock(valid_contexts, contexts, columns, index, locator, Metric(names[0]))
