"""The arrays that the default learners read. Actions are in order of first appearance."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from balancing._arrays import Floats, Integers, Matrix


@dataclass(frozen=True, eq=False)
class _Inputs:
    features: Matrix  # all encoded contexts, dense or sparse
    columns: Floats  # (d, n) float32: the inputs of the nonlinear learners
    compressed: Floats  # (n, inputs): the network's inputs, after arcsinh
    action_count: int
    available: np.ndarray | None = field(default=None, kw_only=True)  # (n, K) bool


@dataclass(frozen=True, eq=False)
class Batch(_Inputs):
    """Rows of one fold, to be predicted by the models that were fitted without that fold."""

    fold: int


@dataclass(frozen=True, eq=False)
class TrainingSet(_Inputs):
    actions: Integers
    folds: Integers
    fold_count: int
    clusters: Integers | None

    @cached_property
    def units(self) -> Integers:
        """Each row's cluster, or its own index."""
        return np.arange(len(self.actions)) if self.clusters is None else self.clusters

    @cached_property
    def action_counts(self) -> Integers:
        return np.bincount(self.actions, minlength=self.action_count)

    @cached_property
    def training_indices(self) -> list[Integers]:
        """By fold: the rows of the other folds."""
        return [np.flatnonzero(self.folds != fold) for fold in range(self.fold_count)]
