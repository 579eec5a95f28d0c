"""The actions that share one model through their features, and the rule for when they do."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from balancing._arrays import Floats
from balancing.data.action_features import encode_action_features, get_feature_labels
from balancing.data.labels import find_label_indices
from balancing.data.log import Log

# With few actions, or many decisions for each, a model for each action is as accurate.
MAX_SEPARATE_ACTIONS = 10
MIN_SEPARATE_DECISIONS = 500  # of the median action


@dataclass(frozen=True, eq=False)
class PooledActions:
    """The logged actions, then the unlogged ones that the target policy takes."""

    features: Floats  # (actions, features), standardised
    feature_names: list[str]
    target_shares: Floats
    logged_shares: Floats
    unlogged_labels: list[Any]

    @property
    def extrapolated_probability(self) -> float:
        """The target policy's probability on the unlogged actions."""
        return float(self.target_shares[len(self.features) - len(self.unlogged_labels) :].sum())


def has_small_actions(log: Log) -> bool:
    """Return whether `log` has many actions with few decisions each."""
    counts = log.action_space.decision_counts
    return len(counts) > MAX_SEPARATE_ACTIONS and bool(np.median(counts) < MIN_SEPARATE_DECISIONS)


def select_described_labels(log: Log, totals: dict[Any, float]) -> list[Any]:
    """Return the keys of `totals` that have a positive total and a row in `action_features`."""
    assert log.action_features is not None
    indices = find_label_indices(totals, get_feature_labels(log.action_features))
    ordered = sorted(zip(indices, totals, strict=True), key=lambda pair: pair[0])
    return [label for index, label in ordered if index >= 0 and totals[label] > 0]


def build_pooled_actions(log: Log, target_shares: Floats, unlogged: list[Any]) -> PooledActions:
    assert log.action_features is not None
    features, names = encode_action_features(log.action_features, [*log.labels, *unlogged])
    logged_shares = np.pad(log.action_space.weight_sums / log.total_weight, (0, len(unlogged)))
    return PooledActions(features, names, target_shares, logged_shares, unlogged)
