"""The score of each action on each row: doubly robust from a log, or given by the user."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from balancing._arrays import Floats, Integers
from balancing._formulas import compute_doubly_robust_scores
from balancing.data.actions import ActionSpace
from balancing.data.columns import find_column
from balancing.data.contexts import get_context_names
from balancing.data.costs import convert_cost_column, split_costs
from balancing.data.encoded_block import take_rows
from balancing.data.evaluation import EvaluationData, prepare_logged_actions
from balancing.data.labels import to_python_scalar
from balancing.data.locator import RowLocator
from balancing.data.log import Log
from balancing.data.validators import to_frame, validate_finite, validate_index, validate_length
from balancing.errors import InputError
from balancing.learning.inputs import align_available
from balancing.nuisance.base import NuisanceSpec
from balancing.nuisance.fitting import fit_nuisance_models

MIN_ACTION_COUNT = 10  # effective decisions, below which an action is unsupported
MIN_RELATIVE_ACTION_COUNT = 0.25  # unless it has this fraction of the most frequent action's
SHRINKAGE_SIZE = 3000  # the effective sample size at which an action's residuals are halved
MIN_SHRINKAGE_FACTOR = 0.25


@dataclass(frozen=True, eq=False)
class ScoreTable:
    """The input of the search. Higher scores are better, and they are net of the costs."""

    contexts: Any  # validated
    scores: Floats  # (n, K)
    costs: Floats  # (n, K)
    weights: Floats  # (n,), positive, with a sum of 1 over the training rows
    counts: Floats  # (n,): the number of decisions
    is_supported: np.ndarray  # (K,): other actions are taken only if no supported one is available
    available: np.ndarray | None = None  # (n, K)
    split_penalty: float = 0.0  # the gain in the mean score that a split must exceed

    def take(self, rows: Integers) -> Self:
        """Return the rows at the indices `rows`."""
        names = "contexts", "scores", "costs", "weights", "counts", "available"
        return replace(self, **{name: take_rows(getattr(self, name), rows) for name in names})


def compute_log_scores(log: Log, costs: Floats, random_state: int) -> ScoreTable:
    """Compute cross-fitted doubly robust scores. The (n, K) `costs` replace any of `log.metric`."""
    data = prepare_logged_actions(log)
    spec = NuisanceSpec("auto", "auto", random_state=random_state)
    block, predictions = data.blocks.block, fit_nuisance_models(data, spec).blocks.block
    assert predictions.rewards is not None
    assert predictions.propensities is not None
    ratios = _shrink_ratios(data, predictions.propensities)
    scores = compute_doubly_robust_scores(predictions.rewards, block.actions, block.rewards, ratios)
    corrections = block.select_logged(scores) - block.select_logged(predictions.rewards)
    scores = log.metric.sign * scores - costs
    sizes = log.action_space.effective_counts
    is_supported = sizes >= min(MIN_ACTION_COUNT, MIN_RELATIVE_ACTION_COUNT * float(sizes.max()))
    weights = block.row_weights / block.row_weights.sum()
    standard_errors = np.sqrt(block.sum_by_action((weights * corrections) ** 2))
    table = ScoreTable(
        block.contexts,
        scores,
        costs,
        weights,
        block.decision_counts,
        is_supported,
        None if block.available is None or block.available.all() else block.available,
        float(np.median(standard_errors[is_supported])),
    )
    return table.take(np.flatnonzero(weights))


def _shrink_ratios(data: EvaluationData, propensities: Floats) -> Floats:
    """Return 1/p, truncated and shrunk towards 0. Both adjustments vanish as the log grows."""
    block = data.blocks.block
    limits = np.sqrt(data.action_space.effective_counts) / np.maximum(data.logged_shares, 1e-100)
    ratios = np.minimum(1 / propensities, limits[block.actions])
    totals = block.apply_weights(ratios)
    squares = block.sum_by_action(block.compute_squares(totals))
    sizes = block.sum_by_action(totals) ** 2 / np.where(squares > 0, squares, 1.0)
    return (
        ratios * np.maximum(sizes / (sizes + SHRINKAGE_SIZE), MIN_SHRINKAGE_FACTOR)[block.actions]
    )


def convert_scores(
    contexts: Any, scores: Any, costs: Any, sample_weight: Any, available: Any
) -> tuple[ScoreTable, ActionSpace]:
    """Validate the arguments of `PolicyTree.fit_scores`, given validated `contexts`."""
    row_count, locator = contexts.shape[0], RowLocator()
    if (frame := to_frame(scores, "scores")).shape[1] < 2:
        raise InputError("scores has one column. Pass a column for each action.")
    validate_length("scores", len(frame), row_count)
    validate_index({"contexts": contexts, "scores": scores, "sample_weight": sample_weight})
    labels = [to_python_scalar(label) for label in frame.columns]
    matrix = np.column_stack(
        [validate_finite(frame.iloc[:, k], locator, f"scores[{x!r}]") for k, x in enumerate(labels)]
    )
    weights = np.ones(row_count)
    if sample_weight is not None:
        column = to_frame(sample_weight, "sample_weight")
        validate_length("sample_weight", column.size, row_count)
        weights = validate_finite(column.iloc[:, 0], locator, "sample_weight")
        if weights.min() < 0 or not weights.any():
            row, hint = int(weights.argmin()), "Pass weights >= 0 with a positive sum."
            raise locator.build_error("sample_weight", f"is {weights[row]:g}", row, hint)
    sizes = np.full(len(labels), row_count)
    space = ActionSpace(labels, sizes, np.arange(len(labels)), (), *[sizes.astype(float)] * 3)
    values, by_row = split_costs(space, {} if costs is None else costs)
    action_costs = np.tile(values, (row_count, 1))
    for action, source in by_row.items():
        if isinstance(source, str):
            source = pd.DataFrame(contexts)[
                find_column(source, get_context_names(contexts), "cost")
            ]
        action_costs[:, action] = convert_cost_column(source, row_count, None, locator)
    table = ScoreTable(
        contexts,
        matrix - action_costs,
        action_costs,
        weights / weights.sum(),
        np.ones(row_count),
        np.ones(len(labels), bool),
        None if available is None else align_available(available, space, contexts),
    )
    return table.take(np.flatnonzero(weights)), space
