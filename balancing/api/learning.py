"""`learn` and `evaluate_learner`: evaluate learned policies on rows outside their training data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from balancing.api.evaluation import prepare_metric, reject_ratio, validate_arguments
from balancing.api.held_out import estimate_leaf_effects, evaluate_held_out, resolve_baseline
from balancing.api.stages import analyse_view, build_result
from balancing.data.costs import build_cost_matrix
from balancing.data.evaluation import prepare_evaluation_data
from balancing.data.log import Log
from balancing.data.metrics import attach_costs
from balancing.data.row_sketch import sketch_rows
from balancing.errors import InputError
from balancing.estimators.base import Estimator
from balancing.estimators.fcb import FCB
from balancing.inference.confidence import Confidence
from balancing.learning.base import PolicyLearner
from balancing.learning.crossfit import assign_folds, cross_fit_policy
from balancing.learning.holdout import LogSplit, split_log
from balancing.learning.poem import NormPOEM
from balancing.learning.tree.estimator import PolicyTree
from balancing.nuisance.fitting import fit_nuisance_models
from balancing.result import Result


class Learned(NamedTuple):
    policy: Any
    result: Result
    held_out: np.ndarray


def learn(
    log: Log,
    learner: Any = None,
    holdout: float = 0.5,
    level: float = 0.95,
    random_state: int = 0,
    *,
    metric: Any = None,
    costs: Any = None,
    minimize: bool = False,
    baseline: Any = None,
) -> Learned:
    """Fit a policy on some rows, and evaluate it on the held-out rows.

    Parameters
    ----------
    log : Log
        A log in memory.
    learner : PolicyTree, POEM or NormPOEM, optional
        By default `NormPOEM()`. It is cloned.
    holdout : float, default=0.5
        The share of the decisions, or of the clusters, to hold out.
    level : float, default=0.95
        The confidence level of the intervals.
    random_state : int, default=0
        Seeds the split and the default learner.
    metric, costs, minimize
        As for `evaluate`. `costs` is by default the learner's.
    baseline : policy, "random" or "logging", optional
        What the verdict is against. "random" takes the learned policy's actions regardless of the
        contexts, at the same cost. It is the default under a budget, and "logging" otherwise.

    Returns
    -------
    policy : PolicyTree, POEM or NormPOEM
        The fitted learner.
    result : Result
        Its value on the held-out rows, with its `baseline` and a tree's `leaves`.
    held_out : array of bool, shape (n,)
        The mask of the held-out rows. An aggregated row that is split between the two parts is
        False.
    """
    validate_arguments(log, FCB())
    confidence = Confidence(level)
    learner = NormPOEM(random_state=random_state) if learner is None else learner
    if not isinstance(learner, PolicyLearner):
        raise InputError(
            f"learner is {learner!r}. Pass an instance of NormPOEM, POEM or PolicyTree, or use "
            "evaluate_learner for a function."
        )
    log, learner = synchronise_costs(
        prepare_metric(log, reject_ratio(metric), costs, minimize), learner
    )
    split = split_log(log, holdout, random_state)
    policy, (result,) = learn_on_split([log], learner, split, baseline, confidence.level)
    return Learned(policy, result, split.is_held_out)


def learn_on_split(
    logs: Sequence[Log], learner: PolicyLearner, split: LogSplit, baseline: Any, level: float
) -> tuple[Any, list[Result]]:
    """Fit a clone of `learner` on one part of the first metric, and evaluate each on the other."""
    log, policy = logs[0], _fit_learner(learner, split.training)
    tables = sketch_rows(log.contexts, log.block).tables
    checksums = tuple(table.checksum for table in tables.values())
    reference = resolve_baseline(log, split, policy, baseline)
    views = split.held_out, *map(split.select_held_out, logs[1:])
    results = [evaluate_held_out(view, policy, reference, level) for view in views]
    if isinstance(policy, PolicyTree):
        results[0] = replace(results[0], leaves=estimate_leaf_effects(policy, results[0]))
    policy.training_rows_ = replace(policy.training_rows_, source_checksums=checksums)
    return policy, results


def evaluate_learner(
    log: Log,
    learner: Any,
    folds: int = 5,
    estimator: Estimator | None = None,
    level: float = 0.95,
    random_state: int = 0,
    *,
    metric: Any = None,
    costs: Any = None,
    minimize: bool = False,
) -> Result:
    """Estimate the value of a learning procedure, scoring each row by a policy fitted without it.

    Parameters
    ----------
    log : Log
        A log in memory. With `counts`, it needs `clusters`.
    learner : PolicyTree, POEM, NormPOEM or callable
        A learner, which is cloned for each fold, or a function from a training `Log` to any
        policy that `evaluate` accepts for `log`.
    folds : int, default=5
        The number of folds. All rows of a cluster are in one fold.
    estimator, level
        As for `evaluate`.
    random_state : int, default=0
        Seeds the folds.
    metric, costs, minimize
        As for `evaluate`. `costs` is by default the learner's.

    Returns
    -------
    Result
        The mean value of the folds' policies. Each policy is fitted to the rows that score the
        others, so a third to all of the gain's variance is added, depending on their disagreement.
    """
    estimator = FCB() if estimator is None else estimator
    validate_arguments(log, estimator)
    confidence = Confidence(level)
    if isinstance(learner, type) or not (isinstance(learner, PolicyLearner) or callable(learner)):
        raise InputError(
            f"learner is {learner!r:.80}. Pass an instance of PolicyTree, NormPOEM or POEM, or a "
            "function from a training Log to a policy."
        )
    log = prepare_metric(log, reject_ratio(metric), costs, minimize)
    if isinstance(learner, PolicyLearner):
        log, template = synchronise_costs(log, learner)
        learner = partial(_fit_learner, template)
    fitted = cross_fit_policy(log, learner, assign_folds(log, folds, random_state))
    data = prepare_evaluation_data(log, fitted.probabilities, estimator.encoding_options)
    data = replace(data, is_in_sample=fitted.is_in_sample)
    predictions = fit_nuisance_models(data, estimator.specify_models(log))
    result = analyse_view(estimator, confidence, data, predictions)
    variance = result.gain_score.sums.total.influence.estimate_variance().variance
    variance *= fitted.instability * data.reward_scale**2
    weighting = replace(result.weightings[0], fitting_variance=variance)
    return build_result(
        estimator, confidence, data, [weighting], validity=result.assessment.validity
    )


def synchronise_costs(log: Log, learner: PolicyLearner) -> tuple[Log, PolicyLearner]:
    """Give the log's metric and a learner that has a `costs` parameter the same costs."""
    if "costs" not in (parameters := learner.get_params()):
        return log, learner
    if (costs := parameters["costs"]) is not None:
        matrix = build_cost_matrix(log, costs)
        if log.metric.costs and not np.array_equal(matrix, build_cost_matrix(log)):
            raise InputError(
                f"costs is {log.metric.costs!r}, but the learner's are {costs!r:.80}. "
                "Pass them only once."
            )
        log = attach_costs(log, costs)
    # Costs by row stay with the log, which selects them together with its rows.
    constants = None if log.metric.row_cost_labels else dict(log.metric.costs) or None
    return log, clone(learner).set_params(costs=constants)


def _fit_learner(learner: PolicyLearner, log: Log) -> PolicyLearner:
    policy = clone(learner)
    if costs := learner.get_params().get("costs"):  # these rows may lack a rare action
        policy.set_params(costs={label: costs[label] for label in log.labels})
    return policy.fit_log(log)
