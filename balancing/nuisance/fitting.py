"""Stage 2 of `evaluate`: from the `reward_model` and `propensity_model` arguments to models."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from balancing._arrays import Floats
from balancing._validation import validate_number
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData, prepare_logged_actions
from balancing.data.locator import RowLocator
from balancing.data.log import Log
from balancing.errors import InputError, format_names
from balancing.nuisance import precomputed
from balancing.nuisance.base import (
    ModelLoss,
    NuisancePredictions,
    NuisanceSpec,
    Predictions,
    PropensityModel,
    RewardModel,
)
from balancing.nuisance.population import Population
from balancing.progress import report_stage

if TYPE_CHECKING:
    from balancing.nuisance.default.models import DefaultModels
    from balancing.nuisance.pooled.models import PooledModels

CONTEXT_MODELS = "context models"  # the key in `model_cache` of those that ignore the policy
MIN_ESTABLISHED_RATIO = 0.97
MODEL_NAMES = {
    "reward_model": ("auto",),
    "propensity_model": ("auto", "logged", "estimated", "rough"),
}


def is_model_name(model: Any, *names: str) -> bool:
    """Compare without `==`, which is elementwise on an array of predictions."""
    return isinstance(model, str) and model in names


def _is_sklearn_estimator(model: Any) -> bool:
    return hasattr(model, "get_params")


def is_array(model: Any) -> bool:
    return not (model is None or isinstance(model, str) or _is_sklearn_estimator(model))


def validate_nuisance_spec(log: Log, spec: NuisanceSpec) -> None:
    """Raise `InputError` for arguments that cannot work on `log`, without reading its rows."""
    validate_number("folds", spec.folds, minimum=1, integer=True)
    validate_number("random_state", spec.random_state, minimum=0, integer=True)
    for argument, names in MODEL_NAMES.items():
        model = getattr(spec, argument)
        if isinstance(model, type) or (isinstance(model, str) and model not in names):
            raise InputError(
                f"{argument} is {model!r}. Use {format_names(names)}, an instance of a "
                "scikit-learn estimator, or predictions."
            )
        if log.lazy and is_array(model):
            raise InputError(
                f"The log is not in memory, so {argument} must be a model, not an array."
            )
    if is_model_name(spec.propensity_model, "logged") and not log.has_propensities:
        raise InputError('The log has no propensities. Name their column, or use "estimated".')


@report_stage("fitting models")
def fit_nuisance_models(data: EvaluationData, spec: NuisanceSpec) -> NuisancePredictions:
    """Fit the models that `spec` names on `data.sample`, and predict every block."""
    spec = _resolve_propensity_source(data, spec)
    models = _fit_reward_model(data, spec), _fit_propensity_model(data, spec)
    is_known = is_model_name(spec.propensity_model, "logged") or is_array(spec.propensity_model)
    group_model = None if is_known or not spec.group else models[1]
    is_separate = is_known and bool(spec.group) and len(data.action_space) > 2
    if is_separate or (len(spec.group) == 2 and models[1] is None):
        group_spec = spec._replace(reward_model=None, propensity_model="estimated")
        group_model = _fit_propensity_model(data, group_spec)
    table = data.log.population
    population = Population(spec.group, group_model, None if table is None else table.weights)
    predict = partial(_predict_block, *models, population)
    blocks = data.blocks.map(predict)
    sample = blocks.block if data.is_sample_complete else predict(data.sample)
    losses, learned_moments, propensity_sample = _compute_losses(data, sample), None, None
    if is_model_name(spec.reward_model, "auto"):
        stack = _get_default_models(data, spec).reward_model
        losses, learned_moments = [*losses, *stack.losses], stack.learned_moments
    if spec.group or table is not None or not _is_overlap_established(data.sample):
        propensity_sample = _get_default_models(data, spec).propensity_sample
    return NuisancePredictions(
        blocks,
        sample,
        is_known,
        learned_moments,
        propensity_sample,
        losses,
        None if is_known else models[1],
        is_separate,
        spec.group,
    )


def _resolve_propensity_source(data: EvaluationData, spec: NuisanceSpec) -> NuisanceSpec:
    if not is_model_name(spec.propensity_model, "auto", "logged"):
        return spec
    source = "estimated" if data.sample.propensities is None else "logged"
    return spec._replace(propensity_model=source)


def _is_overlap_established(sample: EncodedBlock) -> bool:
    """Whether logged propensities exclude a notable shortfall of π/p, without a model."""
    if sample.propensities is None:
        return False
    ratios = Predictions(None, sample.propensities).compute_ratios(sample)
    standard_error = ratios.std() * np.sqrt(sample.compute_design_effect() / len(sample))
    return bool(ratios.mean() - 2 * standard_error > MIN_ESTABLISHED_RATIO)


def _predict_block(
    reward_model: RewardModel | None,
    propensity_model: PropensityModel | None,
    population: Population,
    block: EncodedBlock,
) -> Predictions:
    rewards = None if reward_model is None else reward_model.predict_rewards(block)
    propensities = (
        None if propensity_model is None else propensity_model.predict_propensities(block)
    )
    return Predictions(rewards, propensities, *population.compute_weights(block, propensities))


def _compute_losses(data: EvaluationData, predictions: Predictions) -> list[ModelLoss]:
    """Return each model's loss on the sample, after that of a constant."""
    sample, losses = data.sample, []
    if predictions.rewards is not None:
        errors = sample.rewards - sample.select_logged(predictions.rewards)
        losses.append(ModelLoss("reward", "constant", float(sample.rewards.var())))
        losses.append(ModelLoss("reward", "final", float(np.mean(errors**2))))
    if predictions.propensities is not None:
        for learner, values in (
            ("constant", data.logged_shares[sample.actions]),
            ("final", predictions.propensities),
        ):
            losses.append(ModelLoss("propensity", learner, float(-np.log(values).mean())))
    return losses


def _fit_reward_model(data: EvaluationData, spec: NuisanceSpec) -> RewardModel | None:
    model = spec.reward_model
    if is_model_name(model, "auto"):
        return _get_default_models(data, spec).reward_model
    if _is_sklearn_estimator(model):
        from balancing.nuisance.crossfit import fit_sklearn_reward_model

        return fit_sklearn_reward_model(data, spec)
    return None if model is None else precomputed.wrap_reward_array(data.log, model)


def _fit_propensity_model(data: EvaluationData, spec: NuisanceSpec) -> PropensityModel | None:
    model = spec.propensity_model
    if is_model_name(model, "logged"):
        return precomputed.LoggedPropensities()
    if is_model_name(model, "rough"):
        return precomputed.fit_marginal_propensities(data)
    if is_model_name(model, "estimated"):
        return _get_default_models(data, spec).propensity_model
    if _is_sklearn_estimator(model):
        from balancing.nuisance.crossfit import fit_sklearn_propensity_model

        return fit_sklearn_propensity_model(data, spec)
    return None if model is None else precomputed.wrap_propensity_array(data.log, model)


def reuse_context_models(source: EvaluationData, data: EvaluationData) -> None:
    """Let `data` reuse the models of `source`, the same log and options with another policy."""
    if data.pools_loggers == source.pools_loggers:  # otherwise their propensities differ
        data.model_cache[CONTEXT_MODELS] = source.model_cache.setdefault(CONTEXT_MODELS, {})


def _get_default_models(data: EvaluationData, spec: NuisanceSpec) -> DefaultModels | PooledModels:
    """Return the default models, which estimators with the same settings share."""
    # Deferred, because they import scikit-learn.
    from balancing.nuisance.default.models import ContextModels, DefaultModels
    from balancing.nuisance.pooled.models import PooledModels

    if data.pooled_actions is not None:
        key = "pooled", spec.random_state
        return data.model_cache.setdefault(key, PooledModels(data, spec.random_state))
    uses_rewards = is_model_name(spec.reward_model, "auto")
    settings = uses_rewards, is_model_name(spec.propensity_model, "estimated"), spec.random_state
    if settings not in data.model_cache:
        cached = data.model_cache.setdefault(CONTEXT_MODELS, {})
        if settings not in cached:
            cached[settings] = ContextModels(_standardise_sample(data), *settings)
        data.model_cache[settings] = DefaultModels(_standardise_sample(data), cached[settings])
    return data.model_cache[settings]


def _standardise_sample(data: EvaluationData) -> EvaluationData:
    """The overlap check needs the default models, also for an estimator on raw contexts."""
    if data.standardised:
        return data
    features = data.log.encoding.encode(data.sample.contexts, True, RowLocator())
    return replace(data, standardised=True, sample=replace(data.sample, features=features))


def estimate_propensities(
    log: Log, model: Any = "estimated", folds: int = 3, random_state: int = 0
) -> Floats:
    """Return the estimated propensity of each row's logged action, for a log in memory."""
    data, spec = prepare_logged_actions(log), NuisanceSpec(None, model, folds, random_state)
    fitted = _fit_propensity_model(data, _resolve_propensity_source(data, spec))
    assert fitted is not None
    return fitted.predict_propensities(data.blocks.block)
