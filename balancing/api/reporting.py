"""The further evaluations that a report needs."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from balancing.api.stages import build_result, run_stages
from balancing.api.tables import build_comparison_table, build_path_table
from balancing.data.evaluation import prepare_evaluation_data
from balancing.data.policy import CONSTANT_POLICY_PREFIX
from balancing.decision.contrast import SingleActionComparison, compare_single_actions
from balancing.decision.ranking import Decision, decide_policies, decide_results
from balancing.errors import InputError, SolverError
from balancing.estimators.balancer import Balancer
from balancing.estimators.baselines import SNDR, SNIPS
from balancing.inference.weighting import project_on_population
from balancing.io.output import write_atomically
from balancing.qp.solvers.auto import prefer_newton
from balancing.report.sentences import format_leaves
from balancing.result import Result

MAX_SINGLE_ACTIONS = 20  # each constant policy costs one evaluation


def write_metrics_report(results: Sequence[Result], path: str | os.PathLike[str]) -> None:
    """Write the HTML report of one policy or effect, from its result on each metric."""
    decision, result = decide_results(results), results[0]
    if result.effect is not None:
        _write_page(decision, None, path)
        return
    if result.baseline is not None:
        _write_page(decision, build_comparison_table({result.estimator.name: decision}), path)
        return
    name = decision.top_candidate.name
    decisions = {
        each.estimator.name: decide_policies({name: [each]}, comparison_count=len(results))
        for each in (result, *_compute_cross_checks(result))
    }
    _write_page(decision, build_comparison_table(decisions), path)


def write_comparison_report(
    decisions: Mapping[Any, Decision], path: str | os.PathLike[str]
) -> None:
    """Write the HTML report of decisions by estimator name. The first estimator decides."""
    _write_page(next(iter(decisions.values())), build_comparison_table(decisions), path)


def _write_page(
    decision: Decision, comparison_table: pd.DataFrame | None, path: str | os.PathLike[str]
) -> None:
    from balancing.report.page import PageContent, render_page  # needs the `report` extra

    result = decision.result
    with write_atomically(path, result.log.paths) as temporary_path:
        content = PageContent(decision, comparison_table, _compute_lam_sensitivity(result))
        if hasattr(type(result.data.policy), "format_rules"):
            rules = (
                result.data.policy.format_rules()
                if result.leaves is None
                else format_leaves(result.leaves)
            )
            content = replace(content, rules=rules, single_action=_evaluate_single_actions(result))
        temporary_path.write_text(render_page(content), encoding="utf-8")


def _compute_cross_checks(result: Result) -> list[Result]:
    """Evaluate the result's policy by SNDR and SNIPS."""
    data = result.data
    data = data if data.standardised else prepare_evaluation_data(data.log, data.policy)
    estimators = [each for each in (SNDR(), SNIPS()) if each.name != result.estimator.name]
    if data.pooled_actions is not None and data.pooled_actions.unlogged_labels:
        estimators = [each for each in estimators if each.encoding_options.pools_actions]
    return [
        run_stages(data, estimator, result.confidence, has_segments=False)
        for estimator in estimators
    ]


def _evaluate_single_actions(result: Result) -> SingleActionComparison | None:
    """Compare `result` with the constant policies of the most frequent actions, on its rows."""
    log, estimator, results_by_action = result.log, result.estimator, {}
    for index in np.argsort(-result.data.logged_shares, kind="stable")[:MAX_SINGLE_ACTIONS]:
        label = log.labels[index]
        with suppress(InputError):  # the action is unavailable on some rows
            policy = f"{CONSTANT_POLICY_PREFIX}{label}"
            data = prepare_evaluation_data(log, policy, estimator.encoding_options)
            results_by_action[label] = run_stages(
                data, estimator, result.confidence, has_segments=False
            )
    return compare_single_actions(result, results_by_action) if results_by_action else None


def _compute_lam_sensitivity(result: Result) -> pd.DataFrame | None:
    """Return the path from 100 times the result's λ to 0.01 times it, if it has a single λ."""
    estimator = result.estimator
    if not isinstance(estimator, Balancer) or not (lam := result.settings.get("lam")):
        return None
    if result.log.metric.ratio is not None:  # its denominator has a λ of its own
        return None
    estimator = replace(estimator, solver=prefer_newton(estimator.solver))  # type: ignore[type-var]
    (solved,) = (each for each in result.weightings if not each.is_observed)
    solve_at, results = estimator.prepare_path(solved.data, solved.predictions), [result]
    for power in (2, -2) if result.log.lazy else (2, 1, -1, -2):
        with suppress(SolverError):  # raw moments may not be certifiable at a small λ
            other = replace(solve_at(lam * 10.0**power), fitting_variance=solved.fitting_variance)
            other = project_on_population(other)
            weightings = [other if each is solved else each for each in result.weightings]
            arguments = result.data, weightings, result.effect, result.assessment.validity
            results.append(build_result(estimator, result.confidence, *arguments))
    return build_path_table(results).sort_values("lam", ascending=False, ignore_index=True)
