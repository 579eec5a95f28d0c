"""The stages of `evaluate`, from prepared data to a `Result`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from balancing.data.evaluation import EvaluationData
from balancing.data.views import select_segment
from balancing.errors import InputError
from balancing.estimators.base import Estimator
from balancing.inference.diagnostics import compute_diagnostics
from balancing.inference.estimate import compute_estimate
from balancing.inference.findings import Finding
from balancing.inference.output import EstimatorOutput
from balancing.nuisance.base import NuisancePredictions
from balancing.nuisance.fitting import fit_nuisance_models
from balancing.nuisance.segments import select_segment_predictions
from balancing.progress import report_stage
from balancing.result import Presenter, Result

# Stages 3 to 5. The last argument is the whole log's validity findings, for a segment.
type Analysis = Callable[[EvaluationData, NuisancePredictions, list[Finding] | None], Result]


def run_stages(
    data: EvaluationData, estimator: Estimator, level: float, presenter: Presenter
) -> Result:
    """Run stages 2 to 5 on prepared data, which several estimators can share."""
    predictions = fit_nuisance_models(data, estimator.specify_models(data.log))
    return run_by_segment(partial(analyse_policy, estimator, level, presenter), data, predictions)


def analyse_policy(
    estimator: Estimator,
    level: float,
    presenter: Presenter,
    data: EvaluationData,
    predictions: NuisancePredictions,
    validity: list[Finding] | None = None,
) -> Result:
    with report_stage("computing weights"):
        output = estimator.compute_weights(data, predictions)
    return build_result(estimator, data, predictions, output, level, presenter, validity)


@report_stage("checking support")
def build_result(
    estimator: Estimator,
    data: EvaluationData,
    predictions: NuisancePredictions,
    output: EstimatorOutput,
    level: float,
    presenter: Presenter,
    validity: list[Finding] | None = None,
) -> Result:
    diagnostics = compute_diagnostics(data, predictions, output, validity)
    estimate = compute_estimate(data, output, diagnostics, level)
    return Result(estimator, data, predictions, output, diagnostics, estimate, presenter)


def run_by_segment(
    analyse: Analysis, data: EvaluationData, predictions: NuisancePredictions
) -> Result:
    """Analyse the whole log, and then each of its segments with the same predictions."""
    result = analyse(data, predictions, None)
    if (labels := data.log.segment_labels) is None:
        return result

    def analyse_segment(index: int) -> Result | None:
        try:
            rows = select_segment(data, index), select_segment_predictions(data, predictions, index)
            with report_stage(f"segment {index + 1} of {len(labels)}"):
                return analyse(*rows, result.assessment.validity)
        except InputError:  # the segment lacks an action, or has too few rows or clusters
            return None

    return replace(
        result, segment_results={label: analyse_segment(i) for i, label in enumerate(labels)}
    )
