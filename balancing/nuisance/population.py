"""Each row's weight h in a population other than the log, and its expectation given the context."""

from dataclasses import dataclass, replace

import numpy as np

from balancing._arrays import Floats
from balancing.data.encoded_block import EncodedBlock
from balancing.nuisance.base import PropensityModel

MIN_MEMBERSHIP = 1e-6  # keeps every base weight positive


@dataclass(frozen=True, eq=False)
class Population:
    """The log itself, one action's rows, the overlap of two actions, or another table's rows."""

    group: tuple[int, ...]  # `NuisanceSpec.group`
    model: PropensityModel | None  # None where known propensities of two actions replace it
    table_weights: Floats | None

    def compute_weights(
        self, block: EncodedBlock, propensities: Floats | None
    ) -> tuple[Floats | None, Floats | None]:
        """Return h and E[h | context]. The second needs `propensities` or a model."""
        if self.table_weights is not None:
            weights = self.table_weights[block.row_ids]
            return weights, np.maximum(weights, MIN_MEMBERSHIP)
        if not self.group:
            return None, None
        weights = (block.actions == self.group[0]).astype(float)
        if propensities is None and self.model is None:
            return weights, None
        memberships, *others = (self._predict_share(block, propensities, k) for k in self.group)
        if others:
            total = (memberships + others[0]).clip(1e-100)
            share, memberships = memberships / total, memberships * others[0] / total
            # The squared residual has the mean p(1 − p) up to the square of the model's error.
            residuals = (weights - share) * np.isin(block.actions, self.group) * (memberships > 0)
            weights = memberships if self.model is None else residuals**2
        return weights, np.maximum(memberships, MIN_MEMBERSHIP)

    def _predict_share(
        self, block: EncodedBlock, propensities: Floats | None, action: int
    ) -> Floats:
        if self.model is None:
            assert propensities is not None
            shares = np.where(block.actions == action, propensities, 1 - propensities)
        else:
            actions = np.full_like(block.actions, action)
            shares = self.model.predict_propensities(replace(block, actions=actions))
        return shares if block.available is None else shares * block.available[:, action]
