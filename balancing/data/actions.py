"""The set of logged actions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from balancing._arrays import Floats, Integers
from balancing.data.labels import find_label_indices
from balancing.errors import InputError, format_names


@dataclass(frozen=True, eq=False)
class ActionSpace:
    """The logged actions.

    Attributes
    ----------
    labels : list of length K
        `Log.labels`, the column order of every (n, K) matrix.
    row_counts : ndarray of shape (K,)
        The number of rows of each action.
    appearance_order : ndarray of shape (K,)
        Indices into `labels` in order of first appearance, which relabelling does not change.
    categories : tuple
        All categories, logged or not, if the actions are an ordered categorical. Otherwise empty.
    decision_counts, weight_sums, effective_counts : ndarray of shape (K,)
        Each action's number of decisions, its total row weight, and Kish's effective number of
        decisions. All equal `row_counts` in a log without weights or counts.
    """

    labels: list[Any]
    row_counts: Integers
    appearance_order: Integers
    categories: tuple[Any, ...]
    decision_counts: Floats
    weight_sums: Floats
    effective_counts: Floats

    def __len__(self) -> int:
        return len(self.labels)

    def find_indices(self, labels: Iterable[Any]) -> Integers:
        """Return the index of each label, or -1 if it was not logged."""
        return np.array(find_label_indices(labels, self.labels), dtype=int)

    def find_pair(self, treatment: Any, control: Any) -> tuple[int, int]:
        """Return the indices of two different actions, or raise `InputError`."""
        first, second = self.find_indices([treatment, control]).tolist()
        for argument, label, index in (
            ("treatment", treatment, first),
            ("control", control, second),
        ):
            if index < 0:
                raise InputError(
                    f"{argument} is {label!r}. Name one of {format_names(self.labels)}."
                )
        if first == second:
            raise InputError(f"treatment and control are both {treatment!r}. Name two actions.")
        return first, second
