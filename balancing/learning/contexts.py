"""The base class of models that are fitted to contexts, and later find them by name."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator

from balancing.data.contexts import get_context_names
from balancing.data.locator import RowLocator
from balancing.data.prediction_trace import Prediction, record_prediction
from balancing.data.row_sketch import RowSketch, sketch_contexts
from balancing.data.validators import validate_contexts
from balancing.errors import InputError, format_names
from balancing.io.numbers import BOOLEAN_VALUES


class ContextEstimator(BaseEstimator, ABC):
    """A scikit-learn estimator that records its training contexts.

    Attributes
    ----------
    context_names_ : list of str
        The names of the context columns: "x0", "x1", ... for a matrix.
    n_features_in_ : int
        The number of context columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Defined if the contexts were a DataFrame. Prediction then selects columns by name.
    training_rows_ : RowSketch
        Hashes by which `evaluate` recognises the training rows.
    """

    @abstractmethod
    def get_context_levels(self) -> dict[str, list[Hashable] | None]:
        """Return the known levels of each context in use, or None if it is numeric."""

    def record_contexts(self, contexts: Any, sketch: RowSketch | None = None) -> None:
        """Record the columns of validated training contexts, and the sketch of the rows."""
        self.training_rows_ = sketch or sketch_contexts(contexts)
        self.context_names_ = get_context_names(contexts)
        self.n_features_in_ = len(self.context_names_)
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(contexts, pd.DataFrame):
            self.feature_names_in_ = np.array(self.context_names_, dtype=object)

    def _convert_contexts(self, contexts: Any) -> Any:
        """Validate `contexts`, and return the columns that were passed to `fit`, in that order."""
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
