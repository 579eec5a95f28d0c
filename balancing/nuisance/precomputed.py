"""Nuisance models without contexts: logged propensities, shares and the user's predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from balancing._arrays import Floats, find_non_finite
from balancing.data.alignment import find_action_columns, find_column_actions, to_matrix, to_table
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.data.locator import RowLocator
from balancing.data.log import Log
from balancing.data.validators import to_series, validate_propensities
from balancing.errors import InputError
from balancing.nuisance.base import MIN_RELATIVE_PROPENSITY

SHARE_ITERATIONS = 50


class LoggedPropensities:
    def predict_propensities(self, block: EncodedBlock) -> Floats:
        assert block.propensities is not None
        return block.propensities


@dataclass(frozen=True, eq=False)
class MarginalPropensities:
    """Each action's share among the available actions, independent of the context."""

    shares: Floats  # if all actions are available

    def predict_matrix(self, block: EncodedBlock) -> Floats:
        return restrict_to_available(np.tile(self.shares, (len(block), 1)), block.available)

    def predict_propensities(self, block: EncodedBlock) -> Floats:
        totals = 1.0 if block.available is None else block.available @ self.shares
        return self.shares[block.actions] / totals

    def shrink(self, block: EncodedBlock, propensities: Floats) -> Floats:
        """Move a model's `propensities` slightly towards the shares, which bounds π/p."""
        shares = self.predict_propensities(block)
        return propensities + MIN_RELATIVE_PROPENSITY * (shares - propensities)


def fit_marginal_propensities(data: EvaluationData) -> MarginalPropensities:
    """Fit shares that reproduce each action's count when renormalised over `available`."""
    shares, sample = data.logged_shares, data.sample
    if sample.available is not None:
        available, counts = sample.available.astype(float), sample.sum_by_action(None)
        for _ in range(SHARE_ITERATIONS):  # minorisation-maximisation, with one prior row
            exposures = (1 / (available @ shares)) @ available
            shares = (counts + data.logged_shares.clip(1e-12)) / (exposures + 1)
            shares /= shares.sum()
    return MarginalPropensities(shares)


def restrict_to_available(probabilities: Floats, available: np.ndarray | None) -> Floats:
    """Set unavailable actions' probabilities to 0, and renormalise each row."""
    if available is None:
        return probabilities
    masked = np.maximum(probabilities, 1e-30) * available
    return masked / masked.sum(axis=1, keepdims=True).clip(1e-30)


@dataclass(frozen=True, eq=False)
class PrecomputedPredictions:
    """Predictions for the rows of a log in memory."""

    values: Floats

    def predict_rewards(self, block: EncodedBlock) -> Floats:
        return self.values[block.row_ids]

    predict_propensities = predict_rewards


def wrap_propensity_array(log: Log, propensities: Any) -> PrecomputedPredictions:
    table = to_table(propensities, "propensity_model", log.row_count, log.block.index, None)
    column = to_series(table, "propensity_model")
    return PrecomputedPredictions(validate_propensities(column, RowLocator()))


def wrap_reward_array(log: Log, predictions: Any) -> PrecomputedPredictions:
    argument, action_space = "reward_model", log.action_space
    table = to_table(predictions, argument, log.row_count, log.block.index, log.positions)
    matrix = to_matrix(table, argument, RowLocator())
    column_actions = find_column_actions(table, action_space, argument)
    columns = find_action_columns(column_actions, action_space, argument, require_all=True)
    matrix = matrix.take(columns, axis=1)
    if (index := find_non_finite(matrix)) is not None:
        raise InputError(f"reward_model has {matrix[index]} at row {index[0]}. Pass finite values.")
    return PrecomputedPredictions(matrix)
