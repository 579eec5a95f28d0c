"""One group's optimisation problem: its moment matrix, target and penalty."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from balancing._arrays import Floats, Matrix, find_non_finite, to_float_array
from balancing._validation import validate_number
from balancing.errors import InputError, format_names
from balancing.qp.canonical import CanonicalForm
from balancing.qp.constraints import Constraint, apply_constraints, validate_constraints
from balancing.qp.moment_block import MomentBlock

BLOCK_ENTRY_COUNT = 2**20  # a block of this size stays in the CPU cache between two products
MAX_MOMENT_SCALE = 1e100


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """minimise ‖Aᵀw − b‖² + λ·Σdᵢwᵢ² subject to w ≥ 0, Σw = 1 (Eq. 9).

    The arrays are not copied, so do not modify them while the problem is in use.

    Parameters
    ----------
    moments : array-like or sparse array of shape (row_count, moment_count)
        A, with one row per weight. The columns of a DataFrame are the default `names`.
    target : array-like of shape (moment_count,)
        b. A Series or a mapping is aligned with the moments by name.
    lam : float
        λ. It may be 0 only with a `NormBall` or `MinEffectiveSize`.
    penalty : array-like of shape (row_count,), optional
        d, which must be positive. By default, all ones. A Series is aligned by index.
    constraints : sequence of Constraint, default=()
    names : sequence of str, optional
        The moments' names, by which constraints can select them.
    auxiliary : int, default=0
        The number of trailing moments that balance constraints omit unless they name them.

    Attributes
    ----------
    centred_moments : ndarray or sparse array
        `moments` minus any large column offsets.
    canonical_form : CanonicalForm
        The constraints, and the target minus the same offsets.
    """

    moments: Matrix
    target: Floats
    lam: float
    penalty: Floats | None = None
    constraints: Sequence[Constraint] = ()
    names: Sequence[str] | None = None
    auxiliary: int = 0
    centred_moments: Matrix = field(init=False)
    canonical_form: CanonicalForm = field(init=False)
    _gram: Floats | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        moments = _validate_finite(self.moments, "moments")
        if moments.ndim != 2 or not all(moments.shape):
            raise InputError(
                f"moments has shape {moments.shape}. Pass a matrix with a row for each weight "
                "and a column for each moment."
            )
        row_count, moment_count = moments.shape
        labels = _get_labels(self.moments, "columns")
        names = None if self.names is None else tuple(self.names)
        labels = names if labels is None else labels
        if names is None and labels is not None:
            names = tuple(map(str, labels))
        if names is not None and len(names) != moment_count:
            raise InputError(
                f"names has {len(names)} entries. Pass one for each of {moment_count} moments."
            )
        target = _align_by_label(self.target, labels, "target", "column")
        target = _validate_vector(target, "target", moment_count, "column")
        penalty = _align_by_label(
            self.penalty, _get_labels(self.moments, "index"), "penalty", "row"
        )
        penalty = None if penalty is None else _validate_penalty(penalty, row_count)
        min_penalty = 1.0 if penalty is None else float(penalty.min())
        offset, scales = compute_offset_and_scale(moments)
        constraints, lam = validate_constraints(self.constraints), validate_lam(self.lam)
        form = CanonicalForm(
            row_count, target - offset, lam, scales, min_penalty, names, self.auxiliary
        )
        self._initialise_fields(
            moments=moments,
            target=target,
            lam=lam,
            penalty=penalty,
            constraints=constraints,
            names=names,
            canonical_form=apply_constraints(form, constraints),
            centred_moments=moments - offset if offset.any() else moments,
        )

    def _initialise_fields(self, **values: Any) -> Self:
        """Set fields of an instance that is still under construction."""
        for name, value in values.items():
            object.__setattr__(self, name, value)
        return self

    @property
    def shape(self) -> tuple[int, int]:
        """(row_count, moment_count)."""
        return self.moments.shape

    def imbalance(self, weights: Floats) -> Floats:
        """Return Aᵀw − b, of shape (moment_count,)."""
        return weights @ self.moments - self.target

    def objective(self, weights: Any) -> float:
        """Return J(w), with the loss and the regulariser that the constraints select."""
        weights, form = to_float_array(weights, "weights"), self.canonical_form
        penalised = weights if self.penalty is None else weights * self.penalty
        regulariser = xlogy(weights, penalised).sum() if form.entropy else weights @ penalised
        return form.compute_loss(self.imbalance(weights)) + self.lam * float(regulariser)

    def split_blocks(self) -> list[MomentBlock]:
        """Return the rows as blocks with empty caches, which share the problem's memory."""
        (row_count, moment_count), matrix, penalty = self.shape, self.centred_moments, self.penalty
        block_size = max(BLOCK_ENTRY_COUNT // moment_count, 20 * moment_count)
        if sparse.issparse(matrix) or row_count <= block_size or self._gram is not None:
            return [MomentBlock(matrix, penalty, is_only_block=True, gram=self._gram)]
        slices = (slice(start, start + block_size) for start in range(0, row_count, block_size))
        return [
            MomentBlock(matrix[rows], None if penalty is None else penalty[rows], rows.start)
            for rows in slices
        ]

    def with_gram(self, gram: Floats) -> Self:
        """Return the problem with a known Bᵀ·diag(1/d)·B for B = [A, 1]: Newton's first Hessian."""
        has_offset = self.centred_moments is not self.moments
        return self if has_offset else copy(self)._initialise_fields(_gram=gram)

    def with_lam(self, lam: float) -> Self:
        """Return the problem with another `lam`, without validating the arrays again."""
        form = apply_constraints(replace(self.canonical_form, lam=validate_lam(lam)), ())
        return copy(self)._initialise_fields(lam=form.lam, canonical_form=form)

    def with_ridge(self, ridge: float, *, keep_ball: bool = True) -> Self:
        """Return the problem with ridge·Σw² added: the Lagrangian of a norm ball."""
        lam, penalty, min_penalty = self.lam + ridge, self.penalty, 1.0
        if penalty is not None:
            penalty = (self.lam * penalty + ridge) / lam
            min_penalty = float(penalty.min())
        form = replace(self.canonical_form, lam=lam, min_penalty=min_penalty)
        if not keep_ball:
            form = replace(form, max_squared_norm=np.inf)
        return copy(self)._initialise_fields(
            lam=lam, penalty=penalty, canonical_form=form, _gram=None
        )

    def __repr__(self) -> str:
        suffix = "".join(f", {constraint!r}" for constraint in self.constraints)
        row_count, moment_count = self.shape
        return f"Problem({row_count:,} rows × {moment_count:,} moments, lam={self.lam:g}{suffix})"


def validate_lam(lam: Any) -> float:
    """Return `lam` as a float, or raise `InputError` unless it is a finite scalar ≥ 0."""
    array = to_float_array(lam, "lam")
    validate_number("lam", lam if lam is None or array.ndim else float(array), minimum=0)
    return float(array)


def _get_labels(values: Any, axis: str) -> Any:
    """Return a table's labels on `axis`, unless they are the positions that pandas supplies."""
    labels = getattr(values, axis, None)
    is_positional = type(labels).__name__ == "RangeIndex" and labels[:1].tolist() == [0]  # type: ignore[index]
    return None if is_positional or callable(labels) else labels


def _align_by_label(values: Any, labels: Any, name: str, axis: str) -> Any:
    """Put a Series or a mapping in the order of `labels`. Other values pair by position."""
    keys = values.keys() if isinstance(values, Mapping) else _get_labels(values, "index")
    if keys is None or (labels is None and not isinstance(values, Mapping)):
        return values
    keys, labels = list(keys), [] if labels is None else list(labels)
    if keys != labels and (len(set(keys)) != len(labels) or set(keys) != set(labels)):
        raise InputError(
            f"{name} has the labels {format_names(keys)}, but the {axis}s of moments are "
            f"{format_names(labels) or 'unnamed'}. Use the same labels, or pass an array to pair "
            "them by position."
        )
    by_label = dict(values.items())
    return (
        [by_label[k] for k in labels] if keys != labels or isinstance(values, Mapping) else values
    )


def _validate_finite(values: Any, name: str) -> Matrix:
    array = to_float_array(values, name)
    if (index := find_non_finite(array)) is not None:
        axes = zip(("at row", "column"), index, strict=False)
        location = "".join(f" {axis} {i}" for axis, i in axes)
        raise InputError(f"{name} has {array[index]}{location}. Replace it or remove that row.")
    return array


def _validate_vector(values: Any, name: str, length: int, axis: str) -> Floats:
    array = _validate_finite(values, name)
    if array.shape != (length,):
        raise InputError(
            f"{name} has shape {array.shape}. Pass {length} numbers, one per {axis} of moments."
        )
    return array


def _validate_penalty(values: Any, row_count: int) -> Floats:
    penalty = _validate_vector(values, "penalty", row_count, "row")
    if penalty.min() <= 0:
        index = np.argmax(penalty <= 0)
        raise InputError(f"penalty is {penalty[index]:g} at row {index}. Pass positive values.")
    return penalty


def compute_offset_and_scale(moments: Matrix) -> tuple[Floats, Floats]:
    """Estimate each column's offset and scale from a subsample of the rows.

    The offsets are 0 unless one is large enough, relative to its scale, to cause cancellation.
    """
    if sparse.issparse(moments):
        offset, scales = np.zeros(moments.shape[1]), abs(moments).max(axis=0).toarray().ravel()
    else:
        sample = moments[:: 1 + len(moments) // 64]
        low, high = sample.min(axis=0), sample.max(axis=0)
        midrange, scales = (low + high) / 2, (high - low) / 2
        offset = midrange if (np.abs(midrange) > 10 * scales).any() else np.zeros_like(midrange)
    if scales.max() > MAX_MOMENT_SCALE:
        raise InputError(
            f"moments has entries above {MAX_MOMENT_SCALE:g}. Standardise the columns."
        )
    return offset, np.where(scales > 0, scales, 1.0)
