"""A fitted tree in the user's units: its nodes, the routing of rows, and its rules."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Integers, to_dense
from balancing.data.encoding import encode_levels
from balancing.data.locator import RowLocator
from balancing.data.validators import validate_finite


def is_at_most(values: Any, threshold: float) -> Any:
    """Compare so that a decimal has one result, whether it was stored as float64 or as float32."""
    is_exact = threshold.is_integer() or abs(threshold) >= 2**24
    return (values <= threshold) | (
        values == (threshold if is_exact else float(np.float32(threshold)))
    )


@dataclass(frozen=True)
class ThresholdTest:
    """`value <= threshold`. An infinite threshold separates the missing values."""

    threshold: float
    is_missing_left: bool
    has_missing: bool  # whether the column had missing values in training

    def select_left(self, column: pd.Series) -> np.ndarray:
        """Return whether each value goes to the left child."""
        is_missing = column.isna().to_numpy()
        if is_missing.any():
            column = column.astype(object).mask(is_missing, 0)
        values = validate_finite(column, RowLocator(), f"The context {column.name!r}")
        return np.where(is_missing, self.is_missing_left, is_at_most(values, self.threshold))


@dataclass(frozen=True)
class LevelTest:
    """`value in levels`. None is the missing value, and unseen levels go right."""

    levels: tuple[Hashable, ...]
    other_levels: tuple[Hashable, ...]  # known, so that they never match `levels` inexactly

    def select_left(self, column: pd.Series) -> np.ndarray:
        """Return whether each value goes to the left child."""
        left = [level for level in self.levels if level is not None]
        right = [level for level in self.other_levels if level is not None]
        indices = encode_levels(column, left + right)
        return np.where(column.isna(), None in self.levels, (indices >= 0) & (indices < len(left)))


@dataclass(frozen=True)
class Leaf:
    ranking: tuple[int, ...]  # all action indices; the first available one is taken
    share: float  # of the training rows, by weight
    used_count: int = 1  # the length of the prefix of `ranking` that the training rows required


@dataclass(frozen=True)
class Split:
    column: int
    test: ThresholdTest | LevelTest
    left: Node
    right: Node


type Node = Leaf | Split
type Path = tuple[tuple[Split, bool], ...]  # each ancestor, and whether the path goes left


def select_available(ranking: Any, available: np.ndarray) -> Integers:
    """Return the first action of `ranking` that each row of the (n, K) mask allows."""
    return np.asarray(ranking)[available[:, ranking].argmax(axis=1)]


def predict_actions(
    root: Node, contexts: Any, names: list[str], available: np.ndarray | None
) -> Integers:
    """Return the action index of each row of validated `contexts`."""
    actions = np.empty(contexts.shape[0], int)
    for leaf, mask in _route_rows(root, contexts, names, np.ones(len(actions), bool)):
        actions[mask] = (
            leaf.ranking[0]
            if available is None
            else select_available(leaf.ranking, available[mask])
        )
    return actions


def find_leaf_indices(root: Node, contexts: Any, names: list[str]) -> Integers:
    """Return the index of each row's leaf, from left to right."""
    routes = _route_rows(root, contexts, names, np.ones(contexts.shape[0], bool))
    return np.argmax([mask for _, mask in routes], axis=0)


def _route_rows(
    node: Node, contexts: Any, names: list[str], mask: np.ndarray
) -> Iterator[tuple[Leaf, np.ndarray]]:
    if isinstance(node, Leaf):
        yield node, mask
    else:
        is_left = node.test.select_left(_get_column(contexts, node.column, names))
        yield from _route_rows(node.left, contexts, names, mask & is_left)
        yield from _route_rows(node.right, contexts, names, mask & ~is_left)


def _get_column(contexts: Any, index: int, names: list[str]) -> pd.Series:
    if isinstance(contexts, pd.DataFrame):
        return contexts.iloc[:, index]
    return pd.Series(to_dense(contexts[:, [index]]).ravel(), name=names[index])


def iterate_leaves(node: Node, path: Path = ()) -> Iterator[tuple[Leaf, Path]]:
    """Yield each leaf with its path, from left to right."""
    if isinstance(node, Leaf):
        yield node, path
    else:
        yield from iterate_leaves(node.left, (*path, (node, True)))
        yield from iterate_leaves(node.right, (*path, (node, False)))
