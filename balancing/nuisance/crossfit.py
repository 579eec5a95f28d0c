"""Adapters that cross-fit a scikit-learn estimator as a reward model or a propensity model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from balancing._arrays import Floats, Integers
from balancing.data.actions import ActionSpace
from balancing.data.alignment import find_action_columns, find_column_actions
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.data.labels import to_label_array
from balancing.errors import InputError
from balancing.nuisance.base import MIN_RELATIVE_PROPENSITY, NuisanceSpec
from balancing.nuisance.inputs import (
    ModelInput,
    fit_on_first_format,
    iterate_parameters,
    translate_prediction_errors,
)
from balancing.nuisance.precomputed import (
    MarginalPropensities,
    fit_marginal_propensities,
    restrict_to_available,
)

MIN_TRAINING_ROWS = 30  # if a model raises on fewer rows, their mean is the prediction
MAX_PREDICTION_ROWS = 20_000  # in one call, which bounds the size of a densified matrix


def clone_with_seed(model: Any, random_state: int) -> Any:
    """Return an unfitted copy of `model` in which every unset `random_state` is fixed."""
    copy = clone(model)
    parameters = copy.get_params()
    unset = [k for k, value in parameters.items() if k.endswith("random_state") and value is None]
    return copy.set_params(**dict.fromkeys(unset, random_state))


def is_frozen(model: Any) -> bool:
    """Return whether the final estimator of `model` is already fitted."""
    return isinstance(model[-1] if isinstance(model, Pipeline) else model, FrozenEstimator)


def _requests_groups(model: Any) -> bool:
    """Return whether metadata routing delivers `groups`, such as to a `GroupKFold` in `model`."""
    with config_context(enable_metadata_routing=True):
        try:
            return bool(get_routing_for_object(model).consumes("fit", ["groups"]))
        except NotImplementedError:  # AdaBoost has no metadata routing
            return False


def _fit_with_groups(model: Any, matrix: Any, targets: np.ndarray, groups: Integers | None) -> None:
    if groups is not None and has_fit_parameter(model, "groups"):
        model.fit(matrix, targets, groups=groups)
    elif groups is not None and _requests_groups(model):
        with config_context(enable_metadata_routing=True):
            model.fit(matrix, targets, groups=groups)
    else:
        model.fit(matrix, targets)


class _Fitted(NamedTuple):
    model: Any
    classes: np.ndarray | None  # of a classifier: the target value of each of its classes

    def predict_expectation(self, matrix: Any) -> Floats:
        if self.classes is None:
            return self.model.predict(matrix)
        if hasattr(self.model, "predict_proba"):
            return self.model.predict_proba(matrix) @ self.classes
        return self.classes[np.searchsorted(self.model.classes_, self.model.predict(matrix))]


@dataclass(frozen=True, eq=False)
class _Trainer:
    """Fits clones of `model` on rows of `sample`, in one input format."""

    model: Any
    random_state: int
    sample: EncodedBlock
    model_input: ModelInput
    is_classifier: bool

    def fit_clone(
        self, indices: Integers, targets: np.ndarray, extra: Floats | None = None
    ) -> _Fitted | None:
        """Return a clone fitted on the rows `indices`, or None if they cannot be modelled."""
        if not is_frozen(self.model) and len(set(targets[indices].tolist())) < 2:
            return None
        matrix = self.model_input.build_matrix(self.sample, indices, extra)
        if not matrix.shape[1]:
            return None
        groups = None if self.sample.clusters is None else self.sample.clusters[indices]
        model = clone_with_seed(self.model, self.random_state)
        classes, labels = None, targets[indices]
        if self.is_classifier and not (is_frozen(model) or _refers_to_labels(model)):
            classes, labels = np.unique(labels, return_inverse=True)  # XGBoost requires 0 to K − 1
        try:
            _fit_with_groups(model, matrix, labels, groups)
            # Nearest neighbours validate their row count only in `predict`, and rows outside
            # `indices` may have missing values.
            model.predict(self.model_input.build_probe(self.sample, indices, extra))
        except ValueError, TypeError:
            if len(indices) < MIN_TRAINING_ROWS and not self._rejects_format(targets, extra):
                return None
            raise
        return _Fitted(model, model.classes_ if self.is_classifier and classes is None else classes)

    def _rejects_format(self, targets: np.ndarray, extra: Floats | None) -> bool:
        """Return whether the model rejects the original contexts even with enough rows."""
        if self.model_input.format.is_encoded:
            return False
        indices = np.resize(np.arange(len(self.sample)), 10 * MIN_TRAINING_ROWS)
        try:
            self.fit_clone(indices, targets, extra)
        except ValueError, TypeError:
            return True
        return False


def _validate_groups(data: EvaluationData, model: Any, argument: str) -> None:
    if data.sample.clusters is None and _requests_groups(model):
        raise InputError(
            f"{argument} requests groups, but the log has no clusters. Pass the group ids as the "
            "log's clusters, or use a splitter without groups."
        )


def _build_training_masks(sample: EncodedBlock, spec: NuisanceSpec, model: Any) -> list[np.ndarray]:
    folds = sample.assign_folds(spec.folds, spec.random_state)
    uses_all_rows = spec.folds == 1 or isinstance(model, FrozenEstimator)
    return [(folds != fold) | uses_all_rows for fold in range(spec.folds)]


def _iterate_folds(block: EncodedBlock, spec: NuisanceSpec) -> Iterator[tuple[int, Integers]]:
    folds = block.assign_folds(spec.folds, spec.random_state)
    for fold in range(spec.folds):
        indices = np.flatnonzero(folds == fold)
        for start in range(0, len(indices), MAX_PREDICTION_ROWS):
            yield fold, indices[start : start + MAX_PREDICTION_ROWS]


def _get_policy_feature(spec: NuisanceSpec, block: EncodedBlock, action: int) -> Floats | None:
    return block.policy[:, action] if spec.policy_as_feature else None


@dataclass(frozen=True, eq=False)
class SklearnRewardModel:
    spec: NuisanceSpec
    model_input: ModelInput
    models: list[list[tuple[Any, float]]]  # by fold and action: the model or None, and the mean
    output_columns: Integers | None  # by action, for a frozen model with an output for each

    def predict_rewards(self, block: EncodedBlock) -> Floats:
        rewards = np.empty(block.policy.shape)
        for fold, indices in _iterate_folds(block, self.spec):
            for action, (model, mean) in enumerate(self.models[fold]):
                if model is None:
                    rewards[indices, action] = mean
                    continue
                extra = _get_policy_feature(self.spec, block, action)
                matrix = self.model_input.build_matrix(block, indices, extra)
                with translate_prediction_errors("reward_model"):
                    outputs = np.reshape(model.predict_expectation(matrix), (len(indices), -1))
                if self.output_columns is not None:
                    rewards[indices] = outputs[:, self.output_columns]
                    break
                rewards[indices, action] = outputs[:, 0]
        return rewards


def fit_sklearn_reward_model(data: EvaluationData, spec: NuisanceSpec) -> SklearnRewardModel:
    """Fit one clone of `spec.reward_model` for each fold and action."""
    sample, model = data.sample, spec.reward_model
    _validate_groups(data, model, "reward_model")
    is_shared = is_frozen(model)  # then one model predicts all actions

    def fit_models(model_input: ModelInput) -> SklearnRewardModel:
        trainer = _Trainer(model, spec.random_state, sample, model_input, is_classifier(model))

        def fit_action(action: int, mask: np.ndarray) -> tuple[Any, float]:
            indices = np.arange(len(sample)) if is_shared else sample.rows_by_action[action]
            indices = indices[mask[indices]]
            mean = float(sample.rewards[indices].mean()) if indices.size else data.reward_mean
            extra = _get_policy_feature(spec, sample, action)
            return trainer.fit_clone(indices, sample.rewards, extra), mean

        action_count = 1 if is_shared else sample.action_count
        masks = _build_training_masks(sample, spec, model)
        models = [[fit_action(k, mask) for k in range(action_count)] for mask in masks]
        if not is_shared:
            return SklearnRewardModel(spec, model_input, models, None)
        outputs = models[0][0][0].predict_expectation(model_input.build_matrix(sample, [0]))
        columns = _find_output_columns(np.reshape(outputs, (1, -1)), data.action_space, spec)
        return SklearnRewardModel(spec, model_input, models, columns)

    return fit_on_first_format(data, model, "reward_model", fit_models)


def _find_output_columns(
    outputs: Floats, action_space: ActionSpace, spec: NuisanceSpec
) -> Integers:
    """Return the column of a frozen reward model's `outputs` for each action."""
    if outputs.shape[1] > 1:
        column_actions = find_column_actions(outputs, action_space, "reward_model's output")
        return find_action_columns(column_actions, action_space, "reward_model", require_all=True)
    if spec.propensity_model is None and not spec.policy_as_feature:  # no weights correct it
        raise InputError(
            "reward_model is frozen and has one output, so it predicts the same reward for every "
            "action. Pass an unfitted estimator, or an (n, K) array of predictions."
        )
    return np.zeros(len(action_space), int)


@dataclass(frozen=True, eq=False)
class SklearnPropensityModel:
    spec: NuisanceSpec
    model_input: ModelInput
    models: list[tuple[Any, Integers] | None]  # by fold: the model, and each action's column or -1
    marginal: MarginalPropensities

    def _predict_matrix(self, block: EncodedBlock) -> Floats:
        """Return the (n, K) held-out probabilities of the logged actions, without any floor."""
        matrix = self.marginal.predict_matrix(block)  # for actions absent from a fold
        for fold, indices in _iterate_folds(block, self.spec):
            if (entry := self.models[fold]) is not None:
                model, columns = entry
                inputs = self.model_input.build_matrix(block, indices)
                with translate_prediction_errors("propensity_model"):
                    probabilities = model.predict_proba(inputs)
                actions = np.flatnonzero(columns >= 0)
                matrix[indices[:, None], actions] = probabilities[:, columns[actions]]
        return restrict_to_available(matrix, block.available)

    def predict_propensities(self, block: EncodedBlock) -> Floats:
        floor = self.marginal.predict_propensities(block) * MIN_RELATIVE_PROPENSITY
        return np.maximum(block.select_logged(self._predict_matrix(block)), floor)


def _refers_to_labels(model: Any) -> bool:
    """Return whether the classes of `model` must be action labels instead of action indices."""
    return any(
        (isinstance(value, FrozenEstimator) and hasattr(value, "classes_"))
        or (name == "class_weight" and isinstance(value, dict))
        for name, value in iterate_parameters(model)
    )


def fit_sklearn_propensity_model(
    data: EvaluationData, spec: NuisanceSpec
) -> SklearnPropensityModel:
    """Fit one clone of `spec.propensity_model` for each fold."""
    sample, model, argument = data.sample, spec.propensity_model, "propensity_model"
    if not hasattr(model, "predict_proba"):
        raise InputError("propensity_model has no predict_proba. Pass a probabilistic classifier.")
    _validate_groups(data, model, argument)
    uses_labels, labels = _refers_to_labels(model), to_label_array(data.log.labels)
    targets = labels[sample.actions] if uses_labels else sample.actions

    def fit_fold(trainer: _Trainer, mask: np.ndarray) -> tuple[Any, Integers] | None:
        if (fitted := trainer.fit_clone(np.flatnonzero(mask), targets)) is None:
            return None
        assert fitted.classes is not None
        classes = list(fitted.classes if uses_labels else labels[fitted.classes])
        return fitted.model, find_action_columns(
            classes, data.action_space, argument, require_all=is_frozen(model)
        )

    def fit_models(model_input: ModelInput) -> SklearnPropensityModel:
        trainer = _Trainer(model, spec.random_state, sample, model_input, True)
        models = [fit_fold(trainer, mask) for mask in _build_training_masks(sample, spec, model)]
        return SklearnPropensityModel(spec, model_input, models, fit_marginal_propensities(data))

    return fit_on_first_format(data, model, argument, fit_models)
