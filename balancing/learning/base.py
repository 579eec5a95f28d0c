"""The base class of the policy learners."""

import warnings
from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from balancing._arrays import Floats
from balancing.data.availability import get_named_mask
from balancing.data.costs import build_cost_matrix
from balancing.data.labels import to_label_array
from balancing.data.log import Log
from balancing.data.prediction_trace import (
    compare_training_rows,
    trace_predictions,
)
from balancing.data.row_sketch import sketch_rows
from balancing.errors import InputError
from balancing.learning.contexts import ContextEstimator
from balancing.learning.inputs import OUTCOME_ARGUMENTS, collect_log_arguments
from balancing.learning.scoring import estimate_value

METADATA_REQUESTS = dict.fromkeys(OUTCOME_ARGUMENTS, True) | {"actions": UNUSED}


class PolicyLearner(ContextEstimator):
    """A scikit-learn estimator that is fitted to logged decisions, and is then a policy.

    A subclass implements `_fit_log`, `predict_proba` and the other abstract methods. Each
    prediction method passes its contexts through `_prepare_contexts`. A fit without a `Log` calls
    `record_contexts` and sets `classes_`.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
        The actions, in the order of `Log.labels`.
    requires_availability_ : bool
        Whether some action was unavailable in training. Prediction then needs `available`.
    """

    accepts_availability: ClassVar[bool] = True  # `evaluate` passes the log's mask
    __metadata_request__fit = METADATA_REQUESTS
    __metadata_request__score = METADATA_REQUESTS

    def fit(
        self,
        contexts: Any,
        actions: Any,
        rewards: Any = None,
        propensities: Any = None,
        *,
        clusters: Any = None,
        sample_weight: Any = None,
        counts: Any = None,
        reward_variances: Any = None,
        available: Any = None,
        loggers: Any = None,
    ) -> Self:
        """Fit the policy to logged decisions.

        Parameters
        ----------
        contexts : array-like, sparse matrix or DataFrame of shape (n, d)
        actions : array-like of shape (n,), or DataFrame
            The logged actions. If `rewards` is None, a DataFrame with the columns "action",
            "reward" and optionally "propensity". POEM also takes a 0/1 matrix of labels.
        rewards : array-like of shape (n,), optional
        propensities : array-like of shape (n,), optional
            The logging policy's probability of each row's action or label set. Required for a
            matrix of labels; otherwise estimated if None.
        clusters, sample_weight, counts, reward_variances, available, loggers : optional
            As for `Log`. The last two require a vector of actions.

        Returns
        -------
        self
        """
        columns = clusters, sample_weight, counts, reward_variances, available, loggers
        arguments = collect_log_arguments(actions, rewards, propensities, *columns)
        return self._fit_arguments(contexts, arguments)

    def fit_log(self, log: Log) -> Self:
        """Fit the policy to a `Log` in memory, and return `self`."""
        self._record_log(log)
        self._fit_log(log)
        return self

    def score(
        self,
        contexts: Any,
        actions: Any,
        rewards: Any = None,
        propensities: Any = None,
        *,
        clusters: Any = None,
        sample_weight: Any = None,
        counts: Any = None,
        reward_variances: Any = None,
        available: Any = None,
        loggers: Any = None,
    ) -> float:
        """Estimate the policy's value on held-out decisions, to select hyperparameters.

        The parameters are those of `fit`. Training rows cause a warning.

        Returns
        -------
        float
            The reward per decision, net of the learner's `costs` if it has any.
        """
        columns = clusters, sample_weight, counts, reward_variances, available, loggers
        arguments = collect_log_arguments(actions, rewards, propensities, *columns)
        with trace_predictions() as trace:
            log, probabilities = self._predict_logged(contexts, arguments)
        if any(
            each.has_training_rows() for each in compare_training_rows(trace, log.block).values()
        ):
            message = "score is biased upwards on the training rows. Pass held-out rows."
            warnings.warn(message, stacklevel=2)
        value = estimate_value(log, probabilities)
        if (costs := getattr(self, "costs", None)) is not None:
            # These rows may lack an action of the training log.
            view = log.replace_blocks(log.blocks)
            view.action_space = self.action_space_
            row_costs = np.vecdot(self.predict_log_rows(log), build_cost_matrix(view, costs))
            value -= float(np.average(row_costs, weights=log.block.row_weights))
        return value

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def _fit_arguments(self, contexts: Any, arguments: dict[str, Any]) -> Self:
        return self.fit_log(Log(contexts, **arguments))

    def predict_log_rows(self, log: Log) -> Floats:
        """Return `predict_proba` on the contexts of `log`, among its available actions."""
        return self.predict_proba(log.contexts, get_named_mask(log.action_space, log.block))

    def _predict_logged(self, contexts: Any, arguments: dict[str, Any]) -> tuple[Log, Floats]:
        """Return the log of `arguments`, and the policy's probability of each logged action."""
        log = Log(contexts, **arguments)
        matrix = self.predict_log_rows(log)
        columns = self.action_space_.find_indices(log.block.labels)[log.block.codes]
        return log, matrix[np.arange(len(matrix)), columns] * (columns >= 0)

    @abstractmethod
    def _fit_log(self, log: Log) -> object:
        """Set the subclass's fitted attributes. Those of this class are already set."""

    @abstractmethod
    def predict_proba(self, contexts: Any, available: Any = None) -> Floats:
        """Compute the (n, K) probabilities of the actions in `classes_`."""

    @abstractmethod
    def to_record(self) -> dict[str, Any]:
        """Return the subclass's fitted state as JSON values, without NaN or infinity.

        `save` stores the constructor's parameters and this class's attributes separately.
        """

    @abstractmethod
    def restore_record(self, record: dict[str, Any]) -> None:
        """Set the state that `to_record` returned. This class's attributes are already set.

        `load` reports a `KeyError`, `IndexError`, `TypeError` or `ValueError` as a malformed file.
        """

    def _record_log(self, log: Log) -> None:
        log.block.require_rewards()
        self.record_contexts(log.contexts, sketch_rows(log.contexts, log.block))
        self.classes_, self.action_space_ = to_label_array(log.labels), log.action_space
        self.requires_availability_ = log.available is not None and not log.available.all()

    def _prepare_contexts(self, contexts: Any, available: Any) -> Any:
        check_is_fitted(self)
        if available is None and self.requires_availability_:
            raise InputError(
                "The policy was fitted on rows with unavailable actions, so it needs to know which "
                "are available. Pass available (--available), with all ones if every action is."
            )
        return self._convert_contexts(contexts)
