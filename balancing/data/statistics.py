"""Column statistics that can be merged across blocks."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from balancing._arrays import Floats, Matrix, split_rows


@dataclass(frozen=True, eq=False)
class ColumnStatistics:
    """The count, mean, variance and range of each column. `+` merges the statistics of two blocks.

    Attributes
    ----------
    count : ndarray
        The number of values that are not NaN.
    mean, minimum, maximum : ndarray
    squared_deviations : ndarray
        The sum of squared deviations from the mean.
    """

    count: Floats
    mean: Floats
    squared_deviations: Floats
    minimum: Floats
    maximum: Floats

    @classmethod
    def from_values(cls, values: Matrix) -> ColumnStatistics:
        """Summarise a vector, or each column of a dense or sparse matrix, ignoring NaN."""
        count = np.full(values.shape[1:], float(values.shape[0]))
        if not values.shape[0]:
            return cls(count, count, count, count + np.inf, count - np.inf)
        if sparse.issparse(values):
            mean = values.sum(axis=0) / count
            squared_deviations = ((values * values).sum(axis=0) - count * mean**2).clip(0)
            minimum, maximum = (
                values.min(axis=0).toarray().ravel(),
                values.max(axis=0).toarray().ravel(),
            )
            return cls(count, mean, squared_deviations, minimum, maximum)
        mean = np.einsum("i...->...", values) / count
        if has_missing := np.isnan(mean).any():
            count = count - np.isnan(values).sum(axis=0)
            mean = np.nansum(values, axis=0) / np.maximum(count, 1)
        squared_deviations = np.zeros_like(count)
        minimum, maximum = count + np.inf, count - np.inf
        for rows in split_rows(len(values), count.size, 256):
            deviations = values[rows] - mean
            deviations = np.nan_to_num(deviations) if has_missing else deviations
            squared_deviations = squared_deviations + np.einsum(
                "i...,i...->...", deviations, deviations
            )
            minimum = np.fmin(minimum, np.fmin.reduce(values[rows], axis=0))
            maximum = np.fmax(maximum, np.fmax.reduce(values[rows], axis=0))
        return cls(count, mean, squared_deviations, minimum, maximum)

    @classmethod
    def from_weighted(cls, values: Matrix, weights: Floats) -> ColumnStatistics:
        """As `from_values`, where `count` is the total weight. The range ignores the weights."""
        if sparse.issparse(values):
            count = np.full(values.shape[1], weights.sum())
            mean = weights @ values / _replace_zeros(count)
            squared_deviations = (weights @ (values * values) - count * mean**2).clip(0)
        else:
            count = weights @ ~np.isnan(values)
            mean = weights @ np.nan_to_num(values) / _replace_zeros(count)
            squared_deviations = weights @ np.nan_to_num(values - mean) ** 2
        unweighted = cls.from_values(values)
        return cls(count, mean, squared_deviations, unweighted.minimum, unweighted.maximum)

    def reweight(self, weighted: ColumnStatistics) -> ColumnStatistics:
        """Return these counts and ranges, with the means and variances of `weighted`."""
        squared_deviations = weighted.squared_deviations / _replace_zeros(weighted.count)
        return replace(self, mean=weighted.mean, squared_deviations=squared_deviations * self.count)

    def __add__(self, other: ColumnStatistics) -> ColumnStatistics:
        count, mean_difference = self.count + other.count, other.mean - self.mean
        other_fraction = other.count / _replace_zeros(count)
        squared_deviations = (
            self.squared_deviations
            + other.squared_deviations
            + mean_difference**2 * self.count * other_fraction
        )
        minimum, maximum = (
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
        )
        return ColumnStatistics(
            count,
            self.mean + mean_difference * other_fraction,
            squared_deviations,
            minimum,
            maximum,
        )

    @property
    def varies(self) -> np.ndarray:
        """Whether the values differ by more than rounding error."""
        return self.maximum - self.minimum > 1e-14 * np.abs(self.mean)

    @property
    def standard_deviation(self) -> Floats:
        """The standard deviation, or 1 where the values do not vary."""
        deviation = np.sqrt(self.squared_deviations / _replace_zeros(self.count))
        return np.where(self.varies & (deviation > 0), deviation, 1.0)


def _replace_zeros(counts: Floats) -> Floats:
    return np.where(counts > 0, counts, 1.0)
