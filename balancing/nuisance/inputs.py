"""The form in which a user's scikit-learn estimator receives the contexts.

An estimator gets the first form of `list_input_formats` that it can be fitted on.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from balancing._arrays import Floats, Integers, stack_columns, to_dense
from balancing.data.alignment import get_fitted_names, select_fitted_columns
from balancing.data.encoded_block import EncodedBlock, take_rows
from balancing.data.encoding import ContextEncoding
from balancing.data.evaluation import EvaluationData
from balancing.errors import InputError

MAX_DENSE_ENTRIES = 250_000_000  # 2 GB: a larger sparse sample is not converted
# The scikit-learn packages whose estimators need complete, numeric, comparably scaled features.
SCALE_SENSITIVE_PACKAGES = frozenset(
    {
        "cluster",
        "cross_decomposition",
        "decomposition",
        "discriminant_analysis",
        "gaussian_process",
        "kernel_approximation",
        "kernel_ridge",
        "linear_model",
        "neighbors",
        "neural_network",
        "preprocessing",
        "random_projection",
        "svm",
    }
)
# The parameters of scikit-learn, LightGBM, XGBoost and CatBoost that refer to columns.
COLUMN_PARAMETERS = frozenset(
    {
        "cat_features",
        "categorical_feature",
        "categorical_features",
        "interaction_constraints",
        "interaction_cst",
        "monotone_constraints",
        "monotonic_cst",
    }
)


class InputFormat(Enum):
    ORIGINAL = auto()
    CATEGORICAL = auto()  # the original DataFrame, with text as pandas categoricals
    ARRAY = auto()  # the original numbers, as a dense array
    ENCODED = auto()  # `EncodedBlock.features`
    DENSE_ENCODED = auto()

    @property
    def is_encoded(self) -> bool:
        return self in (InputFormat.ENCODED, InputFormat.DENSE_ENCODED)


@dataclass(frozen=True, eq=False)
class ModelInput:
    """Builds the argument `X` of an estimator's methods from the rows of any block."""

    format: InputFormat
    encoding: ContextEncoding
    columns: list[Any] | slice  # of the contexts: those that a frozen estimator was fitted on

    def build_matrix(self, block: EncodedBlock, indices: Any, extra: Floats | None = None) -> Any:
        """Return the rows `indices`. The column `extra` is appended to encoded features only."""
        if not self.format.is_encoded:
            return self._convert_contexts(take_rows(block.contexts, indices))
        extras = [] if extra is None else [extra[indices, None]]
        features = stack_columns([block.features[indices], *extras])
        is_dense = self.format is InputFormat.DENSE_ENCODED
        return to_dense(features) if is_dense else _downcast_indices(features)

    def build_probe(self, block: EncodedBlock, indices: Integers, extra: Floats | None) -> Any:
        """Return two rows, of which one is missing in every context that has missing values."""
        indices, nullable = indices[[0, 0]], self.encoding.nullable_columns
        if not nullable or self.format.is_encoded:
            return self.build_matrix(block, indices, extra)
        contexts = block.contexts.iloc[indices].reset_index(drop=True)
        for j in nullable:
            contexts.isetitem(j, contexts.iloc[:, j].mask(np.array([False, True])))
        return self._convert_contexts(contexts)

    def _convert_contexts(self, contexts: Any) -> Any:
        if not isinstance(contexts, pd.DataFrame):
            is_dense = self.format is InputFormat.ARRAY
            return to_dense(contexts) if is_dense else _downcast_indices(contexts)
        if self.format is InputFormat.CATEGORICAL:
            contexts = self.encoding.convert_text_to_categorical(contexts)
        contexts = contexts.loc[:, self.columns]
        if self.format is InputFormat.ARRAY:
            return contexts.to_numpy(dtype=float, na_value=np.nan)
        return contexts


def _downcast_indices(matrix: Any) -> Any:
    """Give a sparse matrix the 32-bit indices that scikit-learn's trees and liblinear require."""
    if not sparse.issparse(matrix) or matrix.nnz > np.iinfo(np.int32).max:
        return matrix
    indices, offsets = sparse.safely_cast_index_arrays(matrix, np.int32)
    return sparse.csr_array((matrix.data, indices, offsets), shape=matrix.shape)


def iterate_parameters(model: Any) -> Iterator[tuple[str, Any]]:
    """Yield ("", `model`), then the unqualified name and value of each nested parameter."""
    yield "", model
    for key, value in model.get_params(deep=True).items():
        yield key.rpartition("__")[2], value


def _refers_to_columns(model: Any) -> bool:
    """Return whether `model` would misread columns other than the original ones."""
    return any(
        isinstance(value, FrozenEstimator | ColumnTransformer)
        # The parameter "transformer" of TransformedTargetRegressor applies to the targets.
        or (isinstance(value, FunctionTransformer) and name != "transformer" and _is_opaque(value))
        or (name in COLUMN_PARAMETERS and value is not None and not _is_keyword(value))
        for name, value in iterate_parameters(model)
    )


def _is_opaque(transformer: FunctionTransformer) -> bool:
    return transformer.func is not None and not isinstance(transformer.func, np.ufunc)


def _is_keyword(value: Any) -> bool:
    return isinstance(value, str) and value.isidentifier()  # such as "auto" or "from_dtype"


def _requires_scaling(model: Any) -> bool:
    """Return whether `model` is sensitive to units, and has no preprocessing of its own."""
    values = [value for _, value in iterate_parameters(model)]
    if any(isinstance(value, Pipeline | FeatureUnion) for value in values):
        return False
    modules = [type(value).__module__.split(".") for value in values]
    return any(path[0] == "sklearn" and path[1] in SCALE_SENSITIVE_PACKAGES for path in modules)


def list_input_formats(data: EvaluationData, model: Any) -> list[InputFormat]:
    """Return the formats that `model` may receive, in order of preference."""
    contexts, features = data.sample.contexts, data.sample.features
    original, encoded = [InputFormat.ORIGINAL], [InputFormat.ENCODED]
    if data.log.encoding.levels:
        original.append(InputFormat.CATEGORICAL)
    if not isinstance(contexts, np.ndarray) and np.prod(contexts.shape) <= MAX_DENSE_ENTRIES:
        original.append(InputFormat.ARRAY)
    if sparse.issparse(features) and np.prod(features.shape) <= MAX_DENSE_ENTRIES:
        encoded.append(InputFormat.DENSE_ENCODED)
    if _refers_to_columns(model):
        return original
    return encoded if _requires_scaling(model) else original + encoded


def _select_columns(data: EvaluationData, model: Any, argument: str) -> list[Any] | slice:
    contexts = data.sample.contexts
    frozen = model[0] if isinstance(model, Pipeline) else model
    if not (isinstance(frozen, FrozenEstimator) and isinstance(contexts, pd.DataFrame)):
        return slice(None)
    if get_fitted_names(frozen):
        return list(select_fitted_columns(frozen, contexts.iloc[:0], argument).columns)
    is_position_extra = data.log.positions is not None and (
        getattr(frozen, "n_features_in_", None) == contexts.shape[1] - 1
    )
    return list(contexts.columns[:-1]) if is_position_extra else slice(None)


def fit_on_first_format[T](
    data: EvaluationData, model: Any, argument: str, fit: Callable[[ModelInput], T]
) -> T:
    """Return `fit(model_input)` for the first input format on which it does not raise.

    Raises
    ------
    InputError
        If every format fails. It quotes the error of the first.
    """
    columns, formats = _select_columns(data, model, argument), list_input_formats(data, model)
    if isinstance(model, FrozenEstimator) and not get_fitted_names(model):
        formats.sort(key=lambda each: each is not InputFormat.ARRAY)  # it was fitted on an array
    errors = []
    for input_format in formats:
        try:
            return fit(ModelInput(input_format, data.log.encoding, columns))
        except InputError:
            raise
        except Exception as error:  # each library has its own exception types
            errors.append(error)
    form = "encoded" if formats[0].is_encoded else "original"
    raise InputError(
        f"{argument} could not be fitted on the {form} contexts: {type(errors[0]).__name__}: "
        f"{errors[0]} Choose an estimator that suits the log, or pass precomputed values."
    ) from errors[0]


@contextmanager
def translate_prediction_errors(argument: str) -> Iterator[None]:
    """Convert a fitted estimator's rejection of held-out rows to an `InputError`."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{argument} failed on rows outside its training data: {error}. It must accept every "
            'row of the log: for example, give a OneHotEncoder handle_unknown="ignore".'
        ) from error
