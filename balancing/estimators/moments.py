"""The `moments` argument: functions of the contexts whose means are balanced."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from scipy import sparse

from balancing._arrays import (
    Floats,
    Integers,
    Matrix,
    find_non_finite,
    stack_columns,
    to_float_array,
)
from balancing.data.encoded_block import EncodedBlock
from balancing.data.encoding import validate_moment_count
from balancing.data.evaluation import EvaluationData
from balancing.data.statistics import ColumnStatistics
from balancing.errors import InputError, format_names
from balancing.estimators.tuning import TUNING
from balancing.nuisance.fitting import is_model_name

if TYPE_CHECKING:
    from balancing.nuisance.inputs import ModelInput

MOMENT_KINDS = ("linear", "squares", "products", "kernel")
MAX_PRODUCT_ENTRIES = 10**9  # 8 GB
SCALE_SAMPLE_ROWS = 20_000


class MomentMap(Protocol):
    @property
    def names(self) -> list[str]: ...

    @property
    def scales(self) -> Floats:
        """The approximate standard deviation of each moment."""

    def transform(self, block: EncodedBlock) -> Matrix: ...


def validate_moments(moments: Any) -> None:
    if not (moments in MOMENT_KINDS if isinstance(moments, str) else hasattr(moments, "transform")):
        raise InputError(
            f"moments is {moments!r}. Use {format_names(MOMENT_KINDS)} or a scikit-learn "
            "transformer."
        )


def fit_moment_map(data: EvaluationData, moments: Any, random_state: int) -> MomentMap:
    if is_model_name(moments, "kernel") and data.feature_names:
        return _fit_kernel_moments(data, random_state)
    if isinstance(moments, str):
        return _build_polynomial_moments(data, moments)
    return _fit_transformer_moments(data, moments, random_state)


@dataclass(frozen=True, eq=False)
class _PolynomialMoments:
    names: list[str]
    scales: Floats
    pairs: Integers  # (2, products): the feature indices of each product

    def transform(self, block: EncodedBlock) -> Matrix:
        features = block.features
        if not self.pairs.size:
            return features
        return stack_columns([features, features[:, self.pairs[0]] * features[:, self.pairs[1]]])


def _build_polynomial_moments(data: EvaluationData, kind: str) -> _PolynomialMoments:
    names, scales = data.feature_names, data.feature_scales
    width = len(names)
    product_count = {
        "linear": 0,
        "kernel": 0,
        "squares": width,
        "products": width * (width + 1) // 2,
    }[kind]
    validate_moment_count(width + product_count)
    is_dense_in_memory = not data.log.lazy and not sparse.issparse(data.sample.features)
    if is_dense_in_memory and product_count * data.row_count > MAX_PRODUCT_ENTRIES:
        raise InputError(
            f'moments="{kind}" adds {product_count:,} columns to {data.row_count:,} rows, above '
            f"the limit of {MAX_PRODUCT_ENTRIES:,} entries. Use fewer contexts or lower moments."
        )
    pairs = [(j, j) for j in range(product_count)]
    if kind == "products":
        pairs = list(combinations_with_replacement(range(width), 2))
    indices = np.array(pairs, dtype=int).reshape(-1, 2).T
    names = names + [f"{names[i]}*{names[j]}" for i, j in pairs]
    return _PolynomialMoments(names, np.append(scales, scales[indices].prod(axis=0)), indices)


@dataclass(frozen=True, eq=False)
class _TransformerMoments:
    names: list[str]
    scales: Floats
    transformer: Any
    model_input: ModelInput
    factors: Floats | None  # standardise the transformer's output

    def transform(self, block: EncodedBlock) -> Matrix:
        if not len(block):
            return np.empty((0, len(self.names)))
        inputs = self.model_input.build_matrix(block, slice(None))
        moments = _apply_transformer(self.transformer, inputs)
        return moments if self.factors is None else moments @ sparse.diags_array(self.factors)


def _apply_transformer(transformer: Any, inputs: Any) -> Matrix:
    from balancing.nuisance.inputs import translate_prediction_errors

    with translate_prediction_errors("moments"):
        outputs = transformer.transform(inputs)
    moments = to_float_array(outputs, "moments")
    if (index := find_non_finite(moments)) is not None:
        raise InputError(f"moments gave {moments[index]} at row {index[0]}. Keep them finite.")
    return moments


def _fit_transformer_moments(
    data: EvaluationData, transformer: Any, random_state: int
) -> _TransformerMoments:
    from balancing.nuisance.crossfit import clone_with_seed  # deferred: imports scikit-learn
    from balancing.nuisance.inputs import fit_on_first_format

    def fit_transformer(model_input: ModelInput) -> tuple[Any, ModelInput, Matrix]:
        inputs = model_input.build_matrix(data.sample, slice(None))
        fitted = clone_with_seed(transformer, random_state).fit(inputs, None)
        probe = model_input.build_probe(data.sample, np.array([0]), None)
        scale_rows = model_input.build_matrix(data.sample, slice(SCALE_SAMPLE_ROWS))
        try:
            _apply_transformer(fitted, probe)
            return fitted, model_input, _apply_transformer(fitted, scale_rows)
        except InputError as error:  # text or missing values passed through: try the next format
            raise ValueError(error) from error

    transformer, model_input, moments = fit_on_first_format(
        data, transformer, "moments", fit_transformer
    )
    scales = ColumnStatistics.from_values(moments).standard_deviation
    validate_moment_count(len(scales))
    names = [f"moment{j}" for j in range(len(scales))]
    if data.standardised:
        return _TransformerMoments(
            names, np.ones(len(scales)), transformer, model_input, 1 / scales
        )
    return _TransformerMoments(names, scales, transformer, model_input, None)


@dataclass(frozen=True, eq=False)
class _KernelMoments:
    names: list[str]
    scales: Floats
    feature_factors: Floats  # standardise raw features for the kernel
    nystroem: Any

    def transform(self, block: EncodedBlock) -> Matrix:
        if not len(block):
            return np.empty((0, len(self.names)))
        components = self.nystroem.transform(block.features * self.feature_factors)
        return stack_columns([block.features, TUNING.kernel_scale * components])


def _fit_kernel_moments(data: EvaluationData, random_state: int) -> _KernelMoments:
    """Append Nyström features of a Gaussian kernel.

    The bandwidth is the mean squared distance between rows.
    """
    from sklearn.kernel_approximation import Nystroem  # deferred: the import takes a second

    scales = data.feature_scales
    factors = np.ones(len(scales)) if data.standardised else 1 / scales
    gamma = 1 / (2 * float(np.sum((scales * factors) ** 2)) or 1.0)
    count = min(TUNING.kernel_components, len(data.sample))
    nystroem = Nystroem(gamma=gamma, n_components=count, random_state=random_state)
    nystroem.fit(data.sample.features * factors)
    names = data.feature_names + [f"kernel{index}" for index in range(count)]
    component_scales = np.full(count, TUNING.kernel_scale / np.sqrt(count))
    return _KernelMoments(names, np.append(scales, component_scales), factors, nystroem)
