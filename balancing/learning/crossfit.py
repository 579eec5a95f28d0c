"""Cross-fitting of a policy: each row gets the probabilities of a fit that excludes its fold."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from balancing._arrays import Floats, Integers
from balancing._validation import validate_number
from balancing.data.log import Log
from balancing.data.policy import resolve_policy
from balancing.data.prediction_trace import compare_training_rows, trace_predictions
from balancing.data.units import rank_units
from balancing.errors import InputError, add_error_context

# Folds that all select the better of two equal actions agree, yet double the rate of false gains.
# This much more variance restores that rate at the 95% level: (2.24 / 1.96)² is about 4/3.
MIN_INSTABILITY = 1 / 3


class CrossFittedPolicy(NamedTuple):
    probabilities: pd.DataFrame  # a column for each action
    instability: float  # the covariance of the folds, relative to the gain's variance
    is_in_sample: bool  # whether a fold's policy calls a learner that was fitted to that fold


def assign_folds(log: Log, fold_count: int, random_state: int) -> Integers:
    """Return each row's fold. All rows of an independent unit are in one fold."""
    validate_number("folds", fold_count, minimum=2, integer=True)
    validate_number("random_state", random_state, minimum=0, integer=True)
    counts = log.block.columns.get("counts")
    if log.clusters is None and counts is not None and counts.max() > 1:
        raise InputError(
            "evaluate_learner needs clusters in a log with counts, because a fold of aggregated "
            "rows removes entire combinations of a context and an action from training. Pass "
            "clusters, such as the day, or use learn(), which splits the decisions."
        )
    units = rank_units(log, random_state)
    if (unit_count := units.max() + 1) < fold_count:
        raise InputError(
            f"folds is {fold_count}, but the log has {unit_count} independent rows or clusters. "
            "Use fewer folds."
        )
    return units % fold_count


def cross_fit_policy(
    log: Log, fit_policy: Callable[[Log], Any], folds: Integers
) -> CrossFittedPolicy:
    """Call `fit_policy` on the complement of each fold, and combine the policies by row."""
    rows, fold_count, is_in_sample = np.arange(log.row_count), folds.max() + 1, False
    actions = log.action_space.find_indices(log.block.labels)[log.block.codes]
    columns = defaultdict[Any, Floats](lambda: np.zeros(len(rows)))
    logged = np.empty((fold_count, len(rows)))
    for fold in range(fold_count):
        is_test = folds == fold
        with add_error_context(f"In fold {fold + 1} of {fold_count}"):
            if (policy := fit_policy(log.take(~is_test))) is None:
                raise InputError("learner returned None. Return a policy.")
            with trace_predictions() as trace:
                matrix, unlogged, *_ = resolve_policy(log, policy).block
        for label, values in [*zip(log.labels, matrix.T, strict=True), *unlogged.items()]:
            columns[label][is_test] = values[is_test]
        logged[fold] = matrix[rows, actions]
        if trace:
            trace = [
                each._replace(contexts=each.contexts[is_test])
                if each.contexts.shape[0] == len(rows)
                else each
                for each in trace
            ]
            comparisons = compare_training_rows(trace, log.take(is_test).block)
            is_in_sample |= any(each.has_training_rows() for each in comparisons.values())
    labels = pd.Index(list(columns), dtype=object, tupleize_cols=False)
    table = pd.DataFrame(np.column_stack(list(columns.values())), log.block.index, labels)
    return CrossFittedPolicy(
        table, _estimate_instability(log, logged, actions, folds), is_in_sample
    )


def _estimate_instability(log: Log, logged: Floats, actions: Integers, folds: Integers) -> float:
    """Bound the covariance of the folds' estimates, from the (folds, n) probabilities `logged`.

    Two folds covary only through the effect of each on the other's policy. By Cauchy-Schwarz, the
    total is at most (folds − 1) times the variance due to the policies' disagreement. It is capped
    at 1, its value where the policy is linear in pure noise.
    """
    shares = log.action_space.weight_sums / log.total_weight
    ratios = logged / (shares[actions] if log.propensities is None else log.propensities)
    weights = log.block.row_weights * log.block.columns.get("sample_weight", 1.0)
    disagreement = (len(ratios) - 1) * weights @ ratios.var(axis=0, ddof=1)
    variance = weights @ (ratios[folds, np.arange(len(folds))] - 1) ** 2
    return max(float(disagreement / variance), MIN_INSTABILITY) if disagreement < variance else 1.0
