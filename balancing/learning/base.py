"""The base class of the policy learners."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from balancing._arrays import Floats
from balancing.data.availability import get_named_mask
from balancing.data.contexts import get_context_names
from balancing.data.labels import to_label_array
from balancing.data.locator import RowLocator
from balancing.data.log import Log
from balancing.data.metrics import resolve_costs
from balancing.data.prediction_trace import (
    Prediction,
    compare_training_rows,
    record_prediction,
    trace_predictions,
)
from balancing.data.row_sketch import RowSketch, sketch_contexts, sketch_rows
from balancing.data.validators import validate_contexts
from balancing.errors import InputError, format_names
from balancing.io.numbers import BOOLEAN_VALUES
from balancing.learning.inputs import OUTCOME_ARGUMENTS, collect_log_arguments
from balancing.learning.scoring import estimate_value

METADATA_REQUESTS = dict.fromkeys(OUTCOME_ARGUMENTS, True) | {"actions": UNUSED}


class PolicyLearner(BaseEstimator, ABC):
    """A scikit-learn estimator that is fitted to logged decisions, and is then a policy.

    A subclass implements `_fit_log`, `predict_proba` and the other abstract methods. Each
    prediction method passes its contexts through `_prepare_contexts`. A fit without a `Log` calls
    `record_contexts` and sets `classes_`.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
        The actions, in the order of `Log.labels`.
    context_names_ : list of str
        The names of the context columns: "x0", "x1", ... for a matrix.
    n_features_in_ : int
        The number of context columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Defined if the contexts were a DataFrame. Prediction then selects columns by name.
    training_rows_ : RowSketch
        Hashes by which `evaluate` recognises the training rows.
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
            row_costs = self.predict_log_rows(log) @ resolve_costs(self.action_space_, costs)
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
    def get_context_levels(self) -> dict[str, list[Hashable] | None]:
        """Return the known levels of each context in use, or None if it is numeric."""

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
        self.record_contexts(log.contexts, sketch_rows(log.contexts, log.block))
        self.classes_, self.action_space_ = to_label_array(log.labels), log.action_space
        self.requires_availability_ = log.available is not None and not log.available.all()

    def record_contexts(self, contexts: Any, sketch: RowSketch | None = None) -> None:
        """Record the columns of validated training contexts, and the sketch of the rows."""
        self.training_rows_ = sketch or sketch_contexts(contexts)
        self.context_names_ = get_context_names(contexts)
        self.n_features_in_ = len(self.context_names_)
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(contexts, pd.DataFrame):
            self.feature_names_in_ = np.array(self.context_names_, dtype=object)

    def _prepare_contexts(self, contexts: Any, available: Any) -> Any:
        """Validate `contexts`, and return the columns that were passed to `fit`, in that order."""
        check_is_fitted(self)
        if available is None and self.requires_availability_:
            raise InputError(
                "The policy was fitted on rows with unavailable actions, so it needs to know which "
                "are available. Pass available (--available), with all ones if every action is."
            )
        contexts = self._select_columns(validate_contexts(contexts, RowLocator()))
        known = self.get_context_levels()
        if isinstance(contexts, pd.DataFrame):
            contexts = contexts.copy(deep=False)
            for j, name in enumerate(self.context_names_):
                if known.get(name, []) is None and not is_numeric_dtype(contexts.dtypes.iloc[j]):
                    contexts.isetitem(j, contexts.iloc[:, j].astype(object).map(_parse_boolean))
        levels = {
            j: each for j, name in enumerate(self.context_names_) if (each := known.get(name))
        }
        record_prediction(Prediction(self.training_rows_, contexts, self._select_columns, levels))
        return contexts

    def _select_columns(self, contexts: Any) -> Any:
        names, expected = get_context_names(contexts), self.context_names_
        if hasattr(self, "feature_names_in_") and isinstance(contexts, pd.DataFrame):
            if missing := [name for name in expected if name not in names]:
                raise InputError(
                    f"contexts lacks {format_names(missing)}. Pass the columns used in fit."
                )
            return contexts.iloc[:, pd.Index(names).get_indexer(expected)]
        if len(names) != len(expected):
            raise InputError(
                f"contexts has {len(names)} columns. Pass the {len(expected)} used in fit."
            )
        return contexts


def _parse_boolean(value: Any) -> Any:
    """A numeric context may have been read from a file that spells it as yes and no."""
    digit = BOOLEAN_VALUES.get(value.strip().lower()) if isinstance(value, str) else None
    return value if digit is None else float(digit)
