"""The column order of an action's design matrix and of its Gram matrix, by name."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from balancing._arrays import Floats, Integers
from balancing.data.evaluation import EvaluationData

POLICY, PREDICTION, RESIDUAL = "(policy)", "(prediction)", "(residual)"
MAX_REGRESSORS = 512  # omitting other moments from the regression only widens the interval
MAX_GRAM_ENTRIES = 20_000_000  # summed over actions and cluster folds
CLUSTER_FOLD_COUNT = 10  # of the outcome regression, on a log with clusters


@dataclass(frozen=True, eq=False)
class MomentLayout:
    """Named indices.

    Design columns: the common moments, the action moments, the learned terms, the residual.
    Gram columns: the same with only the regressed common moments, and then a constant.
    """

    common_names: list[str]  # moments of the contexts, equal for all actions
    action_names: tuple[str, ...]  # moments that depend on the action, such as POLICY
    regressed_common: Integers  # the common moments that are regressors
    term_count: int = 0  # an action that has fewer learned terms is padded with zeros
    unit_count: int = 0  # the last common moments are this many hidden units of the network

    @property
    def context_count(self) -> int:
        return len(self.common_names) - self.unit_count

    @property
    def moment_names(self) -> list[str]:
        terms = (f"(term {index})" for index in range(1, self.term_count + 1))
        return [*self.common_names, *self.action_names, *terms]

    @property
    def moment_count(self) -> int:
        return self.first_term_column + self.term_count

    @property
    def first_term_column(self) -> int:
        return len(self.common_names) + len(self.action_names)

    def get_column(self, action_name: str) -> int:
        return len(self.common_names) + self.action_names.index(action_name)

    @cached_property
    def regressor_columns(self) -> Integers:
        """The design columns that the outcome is regressed on."""
        others = np.arange(len(self.common_names), self.moment_count)
        return np.append(self.regressed_common, others)

    @cached_property
    def gram_columns(self) -> Integers:
        """The design columns that enter the Gram matrix."""
        return np.append(self.regressor_columns, self.moment_count)

    @property
    def gram_contexts(self) -> Integers:
        return np.flatnonzero(self.regressed_common < self.context_count)

    @property
    def gram_regressors(self) -> Integers:
        return np.arange(self.gram_residual)

    @property
    def gram_residual(self) -> int:
        return len(self.regressed_common) + len(self.action_names) + self.term_count

    @property
    def gram_constant(self) -> int:
        return self.gram_residual + 1


def select_regressors(scales: Floats, data: EvaluationData) -> Integers:
    """Return the indices of the common moments with the largest `scales`, within the limits."""
    gram_count = len(data.program_labels) * (
        1 if data.sample.clusters is None else CLUSTER_FOLD_COUNT
    )
    count = min(MAX_REGRESSORS, int(np.sqrt(MAX_GRAM_ENTRIES / gram_count)))
    return np.sort(np.argsort(-scales, kind="stable")[:count])
