"""Stages 2 to 5 of `evaluate`, from prepared data to a `Result`."""

from collections.abc import Sequence
from dataclasses import replace

from balancing.data.blocks import compute_totals
from balancing.data.evaluation import EvaluationData, prepare_evaluation_data
from balancing.data.metrics import select_denominator
from balancing.errors import InputError
from balancing.estimators.base import Estimator
from balancing.inference.confidence import Confidence
from balancing.inference.diagnostics import compute_diagnostics
from balancing.inference.findings import Finding
from balancing.inference.score import Score
from balancing.inference.target import Target, select_segment
from balancing.inference.weighting import Weighting, project_on_population, weight_logged_rows
from balancing.nuisance.base import NuisancePredictions
from balancing.nuisance.fitting import fit_nuisance_models, is_array
from balancing.progress import report_stage
from balancing.result import Effect, Result


def run_stages(
    data: EvaluationData,
    estimator: Estimator,
    confidence: Confidence,
    effect: Effect | None = None,
    has_segments: bool = True,
) -> Result:
    """Analyse the data's metric. A ratio takes a second analysis, of its denominator."""
    arguments = estimator, confidence, effect, has_segments
    if (ratio := data.log.metric.ratio) is None:
        return _analyse_metric(data, *arguments)
    from balancing.nuisance.crossfit import is_frozen  # deferred: imports scikit-learn

    model = estimator.specify_models(data.log).reward_model
    if is_array(model) or is_frozen(model):
        raise InputError(
            "reward_model has the predictions of one metric, and a Ratio has two. Pass an unfitted "
            'estimator, or "auto".'
        )
    result = _analyse_metric(data, *arguments)
    group = () if effect is None else effect.find_actions(data.log)[2]
    log, options = select_denominator(data.log), estimator.encoding_options
    denominator = _analyse_metric(
        prepare_evaluation_data(log, data.policy, options, group), *arguments
    )
    return _divide_results(result, denominator, ratio.centre)


def _analyse_metric(
    data: EvaluationData,
    estimator: Estimator,
    confidence: Confidence,
    effect: Effect | None,
    has_segments: bool,
) -> Result:
    """Analyse the whole log, and then each of its segments with the same models."""
    group = () if effect is None else effect.find_actions(data.log)[2]
    predictions = fit_nuisance_models(
        data, estimator.specify_models(data.log)._replace(group=group)
    )
    result = analyse_view(estimator, confidence, data, predictions, effect)
    if (labels := data.log.segment_labels) is None or not has_segments:
        return result
    segments, errors, validity = dict.fromkeys(labels), {}, result.assessment.validity
    for index, label in enumerate(labels):
        try:
            with report_stage(f"segment {index + 1} of {len(labels)}"):
                view = select_segment(data, predictions, index)
                segment = analyse_view(estimator, confidence, *view, effect, validity)
                _ = segment.value  # a risk ratio may not exist
                segments[label] = replace(segment, segment=(data.log, label))
        except InputError as error:  # the segment lacks an action, or has too few rows or clusters
            errors[label] = str(error)
    return replace(result, segment_results=segments, segment_errors=errors)


def _divide_results(result: Result, denominator: Result, centre: float) -> Result:
    first, second = (
        side.linearise_ratio(other, centre)
        for side, other in zip(result.sides, denominator.sides, strict=True)
    )
    segments, errors = dict.fromkeys(result.segment_results or ()), {**result.segment_errors}
    for label, segment in (result.segment_results or {}).items():
        assert denominator.segment_results is not None
        other = denominator.segment_results[label]
        try:
            segments[label] = segment and other and _divide_results(segment, other, centre)
        except InputError as error:
            errors[label] = str(error)
    gain = first - second
    return replace(
        result,
        sides=(first, second),
        score=gain if result.effect else first,
        gain_score=gain,
        segment_results=result.segment_results and segments,
        segment_errors=errors,
    )


def analyse_view(
    estimator: Estimator,
    confidence: Confidence,
    data: EvaluationData,
    predictions: NuisancePredictions,
    effect: Effect | None = None,
    validity: list[Finding] | None = None,
) -> Result:
    """Estimate `effect`, or the value of the data's policy. `validity` is from the whole log."""
    with report_stage("computing weights"):
        if effect is None:
            weightings = [estimator.compute_weights(*Target().bind(data, predictions))]
        else:
            actions = effect.find_actions(data.log)[:2]
            weightings = [_weight_action(estimator, data, predictions, k) for k in actions]
    weightings = list(map(project_on_population, weightings))
    return build_result(estimator, confidence, data, weightings, effect, validity)


def _weight_action(
    estimator: Estimator, data: EvaluationData, predictions: NuisancePredictions, action: int
) -> Weighting:
    """A group's own action is observed on it, unless its rows must be weighted to a model of it."""
    is_observed = predictions.group == (action,) and not predictions.has_separate_memberships
    compute_weights = weight_logged_rows if is_observed else estimator.compute_weights
    return compute_weights(*Target.from_action(action).bind(data, predictions))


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
    first = weightings[0]
    if effect is None:
        second = project_on_population(weight_logged_rows(first.data, first.predictions))
    else:
        second = weightings[1]
    sides = Score.from_weighting(first), Score.from_weighting(second)
    gain = sides[0] - sides[1]
    compute_totals(gain.sums, *(each.sums for each in sides), *(each.sums for each in weightings))
    diagnostics, score = compute_diagnostics(weightings, validity), gain if effect else sides[0]
    return Result(estimator, confidence, data, weightings, sides, score, gain, diagnostics, effect)
