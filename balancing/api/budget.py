"""`compute_budget_curve`: the gain from spending each budget on the rows of highest priority."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Floats, find_non_finite, to_float_array
from balancing.api.evaluation import prepare_metric, reject_ratio, validate_arguments
from balancing.api.stages import analyse_view
from balancing.data.alignment import find_action_columns, find_column_actions, to_matrix, to_table
from balancing.data.costs import build_cost_matrix
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import prepare_evaluation_data
from balancing.data.log import Log
from balancing.data.validators import to_series, validate_finite
from balancing.decision.contrast import Contrast
from balancing.errors import InputError, format_names
from balancing.estimators.base import Estimator
from balancing.estimators.baselines import SNDR
from balancing.inference.confidence import Confidence
from balancing.inference.target import Target
from balancing.learning.allocation import build_allocation_path
from balancing.nuisance.fitting import fit_nuisance_models

BUDGET_COUNT = 21
COLUMNS = ["budget", "cost", "treated_share", "gain", "low", "high", "standard_error", "supported"]


def compute_budget_curve(
    log: Log,
    scores: Any,
    costs: Any = 1.0,
    *,
    control: Any = None,
    budgets: Any = None,
    estimator: Estimator | None = None,
    level: float = 0.95,
    metric: Any = None,
    minimize: bool = False,
) -> pd.DataFrame:
    """Estimate the gain over the control action at each budget.

    A budget is spent in decreasing order of score per cost, and never where the score is not above
    the control's. Rows with equal priority are treated with equal probability.

    Parameters
    ----------
    log : Log
        A log in memory.
    scores : array-like of shape (n,) or (n, K)
        From a model that was not fitted on these rows: the predicted reward of each action, or with
        two actions, the predicted effect.
    costs : float, mapping or array-like of shape (n,) or (n, K), default=1.0
        The cost of every action but the control, of each action by label, or of each row.
    control : hashable, optional
        The action without a budget. Required unless `costs` names a single cheapest action.
    budgets : sequence of float, optional
        Mean costs per decision. By default 21, from 0 to the cost of treating every row.
    estimator : Estimator, optional
        By default `SNDR()`, whose estimates are linear in the policy up to its normalisation.
    level, metric, minimize
        As for `evaluate`. With `minimize`, lower scores are better, and a gain keeps its sign.

    Returns
    -------
    DataFrame
        By budget: `budget`, the mean `cost` that is spent, `treated_share`, `gain` before costs
        with its pointwise interval `low` to `high`, `standard_error` and `supported`.
        A gain that is not identified is NaN. `attrs["control"]` is the control's label.
    """
    estimator = SNDR() if estimator is None else estimator
    validate_arguments(log, estimator)
    confidence = Confidence(level)
    log = prepare_metric(log, reject_ratio(metric), None, minimize)
    cost_matrix, base = _resolve_cost_matrix(log, costs, control)
    score_matrix = log.metric.sign * _to_action_matrix(log, scores, "scores", base)
    if np.ndim(scores) == 1 and len(log.labels) > 2:
        raise InputError(
            f"scores is one column, but the log has {len(log.labels)} actions. Pass a column of "
            f"predicted rewards for each of {format_names(log.labels)}, or a log of two actions."
        )
    if log.available is not None:
        score_matrix = np.where(log.available, score_matrix, -np.inf)
    data = prepare_evaluation_data(log, "uniform", estimator.encoding_options)
    shares = data.blocks.block.row_weights / data.total_weight
    if budgets is None:
        budgets = np.linspace(0, shares @ cost_matrix.max(axis=1), BUDGET_COUNT)
    if not (budgets := to_float_array(budgets, "budgets").ravel()).size or not (budgets >= 0).all():
        raise InputError(f"budgets is {budgets}. Pass mean costs per decision, of at least 0.")
    predictions = fit_nuisance_models(data, estimator.specify_models(log))
    reference = analyse_view(
        estimator, confidence, *Target.from_action(base).bind(data, predictions)
    )
    path = build_allocation_path(score_matrix, cost_matrix, base, shares)
    records, validity = [], reference.assessment.validity
    for budget in budgets.tolist():
        policy, result = path.compute_policy(budget), reference
        treated_share = float(shares @ (1 - policy[:, base]))
        cost = float(shares @ np.vecdot(policy, cost_matrix))
        records.append({"budget": budget, "cost": cost, "treated_share": treated_share})
        if treated_share:
            try:
                view = Target(partial(_take_block_rows, policy)).bind(data, predictions)
            except InputError:  # no row that this budget treats was treated in the log
                records[-1]["supported"] = False
                continue
            result = analyse_view(estimator, confidence, *view, validity=validity)
        contrast = Contrast(result, reference, confidence)
        gain, (low, high), standard_error = contrast.difference
        records[-1] |= {"gain": gain, "low": low, "high": high, "standard_error": standard_error}
        records[-1]["supported"] = contrast.supported
    table = pd.DataFrame(records, columns=COLUMNS)
    table.attrs["control"] = log.labels[base]
    return table


def _take_block_rows(matrix: Floats, block: EncodedBlock) -> Floats:
    return matrix[block.row_ids]


def _resolve_cost_matrix(log: Log, costs: Any, control: Any) -> tuple[Floats, int]:
    """Return the (n, K) costs beyond the control's, and the control's index."""
    row_count, by_action = len(log.block), None
    if isinstance(costs, dict) or (np.ndim(costs) == 1 and len(costs) != row_count):
        by_action = (costs := build_cost_matrix(log, costs)).mean(axis=0)
    base = _find_control(log, control, by_action)
    if np.ndim(costs) == 0:
        costs = np.full(row_count, costs)
    matrix = _to_action_matrix(log, costs, "costs", base)
    matrix = matrix - matrix[:, [base]]
    if (matrix < 0).any():
        row, action = np.argwhere(matrix < 0)[0].tolist()
        raise InputError(
            f"costs makes {log.labels[action]!r} cheaper than the control at row {row}. Pass the "
            "cheapest action as control."
        )
    return matrix, base


def _find_control(log: Log, control: Any, costs: Floats | None) -> int:
    if control is not None:
        candidates = [k for k in log.action_space.find_indices([control]).tolist() if k >= 0]
    else:
        candidates = list(range(len(log.labels)))
        if costs is not None:
            candidates = np.flatnonzero(costs == costs.min()).tolist()
    if len(candidates) != 1:
        problem = (
            "control is required, since no single action is the cheapest"
            if control is None
            else f"control is {control!r}"
        )
        raise InputError(
            f"{problem}. Name the action that is taken without a budget: one of "
            f"{format_names(log.labels)}."
        )
    return candidates[0]


def _to_action_matrix(log: Log, values: Any, argument: str, base: int) -> Floats:
    """Align a column for each action. A single column applies to every action but `base`."""
    table, locator = (
        to_table(values, argument, len(log.block), log.block.index, log.positions),
        log.block.locator,
    )
    if table.ndim == 1:
        column = validate_finite(to_series(table, argument), locator, argument)
        return np.outer(column, np.arange(len(log.labels)) != base)
    actions = find_column_actions(table, log.action_space, argument)
    columns = find_action_columns(actions, log.action_space, argument, require_all=True)
    matrix = to_matrix(table, argument, locator).take(columns, axis=1)
    if (index := find_non_finite(matrix)) is not None:
        raise locator.build_error(argument, f"has {matrix[index]}", index[0], "Pass finite values.")
    return matrix
