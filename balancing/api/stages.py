"""Stages 2 to 5 of `evaluate`, from prepared data to a `Result`."""

from collections.abc import Sequence
from dataclasses import replace

from balancing.data.blocks import compute_totals
from balancing.data.evaluation import EvaluationData
from balancing.errors import InputError
from balancing.estimators.base import Estimator
from balancing.inference.confidence import Confidence
from balancing.inference.diagnostics import compute_diagnostics
from balancing.inference.findings import Finding
from balancing.inference.score import Score
from balancing.inference.target import Target, select_segment
from balancing.inference.weighting import Weighting, weight_logged_rows
from balancing.nuisance.base import NuisancePredictions
from balancing.nuisance.fitting import fit_nuisance_models
from balancing.progress import report_stage
from balancing.result import Effect, Result


def run_stages(
    data: EvaluationData, estimator: Estimator, confidence: Confidence, effect: Effect | None = None
) -> Result:
    """Analyse the whole log, and then each of its segments with the same models."""
    group = None if effect is None else effect.find_actions(data.log)[2]
    predictions = fit_nuisance_models(
        data, estimator.specify_models(data.log)._replace(group=group)
    )
    result = analyse_view(estimator, confidence, data, predictions, effect)
    if (labels := data.log.segment_labels) is None:
        return result
    segments, errors, validity = dict.fromkeys(labels), {}, result.assessment.validity
    for index, label in enumerate(labels):
        try:
            with report_stage(f"segment {index + 1} of {len(labels)}"):
                view = select_segment(data, predictions, index)
                segments[label] = analyse_view(estimator, confidence, *view, effect, validity)
        except InputError as error:  # the segment lacks an action, or has too few rows or clusters
            errors[label] = str(error)
    return replace(result, segment_results=segments, segment_errors=errors)


def analyse_view(
    estimator: Estimator,
    confidence: Confidence,
    data: EvaluationData,
    predictions: NuisancePredictions,
    effect: Effect | None = None,
    validity: list[Finding] | None = None,
) -> Result:
    """Estimate `effect`, or the value of the data's target. `validity` is from the whole log."""
    with report_stage("computing weights"):
        if effect is None:
            weightings = [estimator.compute_weights(data, predictions)]
        else:
            *actions, group = effect.find_actions(data.log)
            weightings = [_weight_action(estimator, data, predictions, k, group) for k in actions]
    return build_result(estimator, confidence, data, weightings, effect, validity)


def _weight_action(
    estimator: Estimator,
    data: EvaluationData,
    predictions: NuisancePredictions,
    action: int,
    group: int | None,
) -> Weighting:
    """A group's own action is observed on it, unless its rows must be weighted to a model of it."""
    is_observed = action == group and not predictions.has_separate_memberships
    compute_weights = weight_logged_rows if is_observed else estimator.compute_weights
    return compute_weights(*Target.from_action(action, group).bind(data, predictions))


@report_stage("checking support")
def build_result(
    estimator: Estimator,
    confidence: Confidence,
    data: EvaluationData,
    weightings: Sequence[Weighting],
    effect: Effect | None = None,
    validity: list[Finding] | None = None,
) -> Result:
    """Form the scores, and compute all their sums and the diagnostics' in one pass."""
    score = Score.from_weighting(weightings[0])
    if effect is None:
        gain = score - Score.from_weighting(weight_logged_rows(data, weightings[0].predictions))
    else:
        score = gain = score - Score.from_weighting(weightings[1])
    compute_totals(
        *dict.fromkeys(each.sums for each in (score, gain)), *(each.sums for each in weightings)
    )
    diagnostics = compute_diagnostics(weightings, validity)
    return Result(estimator, confidence, data, weightings, score, gain, diagnostics, effect)
