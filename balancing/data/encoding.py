"""Numeric encoding of contexts: one-hot levels, mean imputation and missing-value indicators."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from balancing._arrays import Floats, Integers, Matrix, split_rows, stack_columns, to_dense
from balancing.data.contexts import (
    ContextStatistics,
    check_identifiers,
    factorise_levels,
    split_contexts,
    validate_level_count,
)
from balancing.data.labels import (
    canonicalise_level,
    find_label_indices,
    sort_labels,
    to_label_array,
)
from balancing.data.locator import RowLocator
from balancing.data.statistics import ColumnStatistics
from balancing.data.validators import validate_finite
from balancing.errors import InputError, format_names

MAX_MOMENTS = 200_000
MAX_DENSE_COLUMNS = 200  # a wider indicator matrix or sparse input stays sparse


@dataclass(frozen=True, eq=False, repr=False)
class ContextEncoding:
    """A mapping from any block of contexts to the same feature columns.

    The features are the numeric columns, the missing-value indicators, then the level indicators.

    Attributes
    ----------
    columns : list of str
        The names of the context columns.
    numeric : ColumnStatistics
        Statistics of every context column. A categorical column has a count of 0.
    levels : dict of int to list
        The sorted levels of each categorical column, by column index.
    nullable_columns : list of int
        The indices of the columns that have both missing and non-missing values.
    indicator_names : list of str
    indicator_means : ndarray
        The fraction of rows in which each indicator is 1.
    """

    columns: list[str]
    numeric: ColumnStatistics
    levels: dict[int, list[Hashable]]
    nullable_columns: list[int]
    indicator_names: list[str]
    indicator_means: Floats

    @classmethod
    def from_statistics(
        cls, columns: list[str], statistics: ContextStatistics, decision_count: float
    ) -> Self:
        """Build the encoding of a log.

        Parameters
        ----------
        columns : list of str
            The names of the context columns.
        statistics : ContextStatistics
            The statistics of all rows.
        decision_count : float
            The number of decisions that the rows represent.

        Raises
        ------
        InputError
            If a column has inconsistent types or too many levels, or appears to be an identifier.
        """
        _validate_categorical_columns(columns, statistics)
        check_identifiers(columns, statistics, decision_count)
        row_count, numeric, level_counts = statistics
        levels = {j: sort_labels(level_counts[j]) for j in sorted(level_counts)}
        value_counts = numeric.count.copy()
        for j, counts in level_counts.items():
            value_counts[j] = sum(counts.values())
        nullable = np.flatnonzero((value_counts < row_count) & (value_counts > 0)).tolist()
        names = [f"{columns[j]}=(missing)" for j in nullable]
        names += [f"{columns[j]}={level}" for j in levels for level in levels[j]]
        validate_moment_count(len(columns) + len(names))
        indicator_counts = [row_count - value_counts[j] for j in nullable]
        indicator_counts += [level_counts[j][level] for j in levels for level in levels[j]]
        means = np.array(indicator_counts, dtype=float) / row_count
        return cls(columns, numeric, levels, nullable, names, means)

    @property
    def empty_columns(self) -> list[str]:
        """The contexts that are missing on every row."""
        is_empty = (self.numeric.count == 0).tolist()
        return [name for j, name in enumerate(self.columns) if is_empty[j] and j not in self.levels]

    def get_levels_by_name(self, names: list[str]) -> dict[str, list[Hashable] | None]:
        """Return the known levels of each context in `names`, or None if it is numeric."""
        return {name: self.levels.get(j) for j, name in enumerate(names)}

    def get_names(self, standardised: bool) -> list[str]:
        """Return the names of the columns that `encode` returns."""
        mask = np.concatenate(self._select_features(standardised))
        names = self.columns + self.indicator_names
        return [name for name, is_selected in zip(names, mask, strict=True) if is_selected]

    def get_standard_deviations(self, standardised: bool) -> Floats:
        """Return the standard deviation of each column that `encode` returns (1 if constant)."""
        means = self.indicator_means
        numeric = np.ones(len(self.columns)) if standardised else self.numeric.standard_deviation
        binary = np.where(means < 1, np.sqrt(means * (1 - means)), 1.0)
        mask = np.concatenate(self._select_features(standardised))
        return np.concatenate([numeric, binary])[mask]

    def get_units(self, standardised: bool, is_sparse: bool) -> tuple[Floats, Floats]:
        """Return the origin and the unit of each column that `encode` returns for such contexts."""
        numeric_mask, indicator_mask = self._select_features(standardised)
        count = numeric_mask.sum()
        origins, units = np.zeros(size := count + indicator_mask.sum()), np.ones(size)
        if standardised:
            units[:count] = self.numeric.standard_deviation[numeric_mask]
            if not (is_sparse and count > MAX_DENSE_COLUMNS):
                origins[:count] = self.numeric.mean[numeric_mask]
        return origins, units

    def encode(self, contexts: Any, standardised: bool, locator: RowLocator) -> Matrix:
        """Encode a block of contexts.

        Parameters
        ----------
        contexts : ndarray, csr_array or DataFrame of shape (n, d)
            The output of `validate_contexts`.
        standardised : bool
            Whether to drop constant columns and scale numeric ones to mean 0 and standard
            deviation 1. Indicators are never scaled, and wide sparse input is not centred.
        locator : RowLocator
            Locates an invalid row in the error message.

        Returns
        -------
        ndarray or csr_array of shape (n, n_features)
        """
        matrix, categorical = self._coerce_types(*split_contexts(contexts, locator), locator)
        numeric_mask, indicator_mask = self._select_features(standardised)
        matrices = [self._encode_numeric(matrix, numeric_mask, standardised)]
        if indicator_mask.any():
            selected = np.flatnonzero(indicator_mask)
            indicators = self._encode_indicators(matrix, categorical)[:, selected]
            is_wide = len(selected) > MAX_DENSE_COLUMNS
            matrices.append(indicators if is_wide else indicators.toarray())
        return stack_columns(matrices)

    def convert_text_to_categorical(self, contexts: pd.DataFrame) -> pd.DataFrame:
        """Give each unordered categorical column a pandas dtype with all levels of the log."""
        converted = contexts.copy(deep=False)
        for j, levels in self.levels.items():
            if not getattr((column := contexts.iloc[:, j]).dtype, "ordered", False):
                codes = encode_levels(column, levels)
                categorical = pd.Categorical.from_codes(codes, to_label_array(levels))
                converted.isetitem(j, categorical)
        return converted

    def _select_features(self, standardised: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the numeric columns and of the indicators that are encoded."""
        if standardised:
            return self.numeric.varies, self.indicator_means < 1
        return self.numeric.count > 0, self.indicator_means > 0

    def _coerce_types(
        self, matrix: Matrix, categorical: dict[int, pd.Series], locator: RowLocator
    ) -> tuple[Matrix, dict[int, pd.Series]]:
        """Convert each column to the type, numeric or categorical, that it has in the log."""
        for j in [j for j in categorical if self.numeric.count[j]]:
            column = categorical.pop(j).astype(object)
            values = validate_finite(column.fillna(0), locator, f"The context {self.columns[j]!r}")
            matrix[:, j] = np.where(column.isna(), np.nan, values)
        for j in self.levels.keys() - categorical.keys():
            categorical[j] = pd.Series(to_dense(matrix[:, [j]]).ravel(), name=self.columns[j])
        return matrix, categorical

    def _encode_numeric(self, matrix: Matrix, mask: np.ndarray, standardised: bool) -> Matrix:
        mean, scale = self.numeric.mean[mask], self.numeric.standard_deviation[mask]
        matrix = matrix if mask.all() else matrix[:, np.flatnonzero(mask)]
        if sparse.issparse(matrix) and matrix.shape[1] > MAX_DENSE_COLUMNS:
            # Centring would make the matrix dense.
            return matrix @ sparse.diags_array(1 / scale) if standardised else matrix
        matrix = to_dense(matrix)
        if not standardised:
            return np.where(np.isnan(matrix), mean, matrix) if np.isnan(matrix.sum()) else matrix
        encoded, factors = np.empty(matrix.shape), 1 / scale
        for rows in split_rows(*matrix.shape):
            chunk = np.subtract(matrix[rows], mean, out=encoded[rows])
            chunk *= factors
            if np.isnan(chunk.min(initial=0)):
                chunk[np.isnan(chunk)] = 0
        return encoded

    def _encode_indicators(
        self, matrix: Floats, categorical: dict[int, pd.Series]
    ) -> sparse.csr_array:
        row_indices = [
            np.flatnonzero(categorical[j].isna() if j in categorical else np.isnan(matrix[:, j]))
            for j in self.nullable_columns
        ]
        column_indices = [np.full(len(rows), i) for i, rows in enumerate(row_indices)]
        offset = len(row_indices)
        for j, levels in self.levels.items():
            level_indices = encode_levels(categorical[j], levels)
            rows = np.flatnonzero(level_indices >= 0)  # an unseen level sets no indicator
            row_indices.append(rows)
            column_indices.append(offset + level_indices[rows])
            offset += len(levels)
        coordinates = tuple(
            np.concatenate([np.empty(0, int), *axis]) for axis in (row_indices, column_indices)
        )
        ones = np.ones(len(coordinates[0]))
        return sparse.csr_array((ones, coordinates), shape=(len(matrix), offset))


def _validate_categorical_columns(columns: list[str], statistics: ContextStatistics) -> None:
    for j, counts in statistics.level_counts.items():
        if statistics.numeric.count[j]:
            raise InputError(
                f"The context {columns[j]!r} is numeric in some files and text in others "
                f"({format_names(counts, 3)}). Convert it to one type, "
                "or use --in-memory (lazy=False)."
            )
        validate_level_count(columns[j], len(counts))


def encode_levels(column: pd.Series, levels: list[Hashable]) -> Integers:
    """Return each row's index in `levels`, or -1 if its value is missing or unseen."""
    codes, block_levels = factorise_levels(column)
    return np.append(_find_level_indices(block_levels, levels), -1)[codes]


def count_unseen_levels(column: pd.Series, levels: list[Hashable]) -> dict[Hashable, int]:
    """Return the row count of each value that is neither missing nor one of `levels`."""
    codes, values = factorise_levels(column)
    counts = np.bincount(codes + 1)[1:].tolist()  # the code -1 is a missing value
    return {values[j]: counts[j] for j in np.flatnonzero(_find_level_indices(values, levels) < 0)}


def describe_unseen_levels(name: str, counts: dict[Hashable, int], row_count: int) -> str:
    return (
        f"{name!r} has a level that was not seen in training in {sum(counts.values()):,} of "
        f"{row_count:,} rows: {format_names(counts, 5)}."
    )


def _find_level_indices(queries: list[Hashable], levels: list[Hashable]) -> Integers:
    """Return each query's index in `levels`, by exact or else canonical match, or -1."""
    indices = pd.Index(levels, dtype=object).get_indexer(pd.Index(queries, dtype=object))
    if (unmatched := np.flatnonzero(indices < 0)).size:
        indices[unmatched] = find_label_indices(
            [canonicalise_level(queries[i]) for i in unmatched],
            [canonicalise_level(level) for level in levels],
        )
    return indices


def validate_moment_count(count: int) -> None:
    """Raise `InputError` if `count` exceeds `MAX_MOMENTS`."""
    if count > MAX_MOMENTS:
        raise InputError(
            f"The contexts produce {count:,} moments, and the limit is {MAX_MOMENTS:,}. "
            "Use fewer contexts or lower-order moments, or group rare levels."
        )
