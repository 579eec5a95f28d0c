"""Tests of whether a log contains a learner's training rows.

Equal rows alone prove nothing, since discrete rows repeat by chance. In independent samples, a
training row equals an evaluated row no more often than rows of one sample equal each other, even
if the two distributions differ. Each test detects an excess of such matches.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from balancing._arrays import Floats, Integers
from balancing.data.row_sketch import CountTable, RowSketch

MAX_RARE_COUNT = 3  # a stratum with more decisions in the two samples is a frequent one
MIN_MATCH_COUNT = 16
MIN_MATCH_SCORE = 4.5  # in standard deviations
MAX_MISMATCH_SCORE = 3.0
MAX_P_VALUE = 1e-5
MIN_DEGREES_OF_FREEDOM = 8


@dataclass(frozen=True, eq=False)
class RowComparison:
    """The sketches of a learner's training rows and of evaluated rows. Additive over blocks."""

    training: RowSketch
    evaluated: RowSketch

    def __add__(self, other: RowComparison) -> RowComparison:
        return RowComparison(self.training, self.evaluated + other.evaluated)

    def has_training_rows(self) -> bool:
        """Return whether the samples agree more closely than independent ones would."""
        # A later period can repeat the contexts and the actions, so those decide only where the
        # training metric is absent.
        names = ["contexts", "rows", *["actions"] * (self.training.metric != self.evaluated.metric)]
        for name in self.training.tables.keys() & self.evaluated.tables.keys() & {*names}:
            training, evaluated = self.training.tables[name], self.evaluated.tables[name]
            counts = _join_tables(training, evaluated)
            if _has_matching_rare_strata(counts):
                return True
            is_copy = evaluated.checksum in (training.checksum, *self.training.source_checksums)
            if name != "contexts" and (is_copy or _has_matching_frequencies(counts)):
                return True
        return False


class _JointCounts(NamedTuple):
    """An entry for each outcome of each stratum."""

    strata: Integers  # consecutive indices
    training: Floats
    evaluated: Floats

    def sum_by_stratum(self, values: Floats) -> Floats:
        return np.bincount(self.strata, values)


def _join_tables(training: CountTable, evaluated: CountTable) -> _JointCounts:
    keys = np.union1d(training.keys, evaluated.keys)
    keys = keys[keys >> 32 < min(training.limit, evaluated.limit)]
    counts = np.zeros((2, len(keys)))
    for row, table in zip(counts, (training, evaluated), strict=True):
        row[np.isin(keys, table.keys)] = table.counts[np.isin(table.keys, keys)]
    return _JointCounts(np.unique(keys >> 32, return_inverse=True)[1], *counts)


def _has_matching_rare_strata(counts: _JointCounts) -> bool:
    """Test whether rare strata recur across the samples, and with the same outcomes."""
    sizes = counts.sum_by_stratum(counts.training + counts.evaluated)
    is_rare = (sizes <= MAX_RARE_COUNT)[counts.strata]
    first, second = counts.training * is_rare, counts.evaluated * is_rare
    if first @ second < MIN_MATCH_COUNT:
        return False
    share = first.sum() / (first.sum() + second.sum())

    def count_pairs(first: Floats, second: Floats) -> Floats:
        return np.array([first @ (first - 1) / 2, first @ second, second @ (second - 1) / 2])

    def compute_score(pairs: Floats) -> float:
        """Standardise the sum over pairs of -eᵢeⱼ, where e is the centred sample indicator."""
        odds = share / (1 - share)
        return float(pairs @ [-1 / odds, 1, -odds] / np.sqrt(pairs.sum() or 1.0))

    matches = count_pairs(first, second)
    mismatches = count_pairs(counts.sum_by_stratum(first), counts.sum_by_stratum(second)) - matches
    # An excess of mismatches means new decisions on the same contexts.
    return (
        compute_score(matches) > MIN_MATCH_SCORE and compute_score(mismatches) < MAX_MISMATCH_SCORE
    )


def _has_matching_frequencies(counts: _JointCounts) -> bool:
    """Test whether Pearson's statistic, summed over frequent strata, is improbably small."""
    totals = counts.training + counts.evaluated
    columns = counts.training, counts.evaluated, np.ones(len(totals)), 1 / totals
    sums = np.array([counts.sum_by_stratum(c) for c in (*columns, counts.training**2 / totals)])
    is_testable = (sums[:2].min(axis=0) > 0) & (sums[:2].sum(axis=0) > MAX_RARE_COUNT)
    first, second, outcome_count, inverse_sum, square_sum = sums[:, is_testable]
    size = first + second
    statistic = np.sum((square_sum - first**2 / size) * size**2 / (first * second))
    # The exact moments under permutation within each stratum, by Haldane's formulas.
    mean = np.sum((outcome_count - 1) * size / (size - 1))
    sample_term = (size**2 / (first * second) - 4) / (size - 2)
    outcome_term = (size * inverse_sum - outcome_count**2) / (size - 2)
    products = ((size - 2) / (size - 1) - sample_term) * (
        (outcome_count - 1) * (size - outcome_count) / (size - 1) - outcome_term
    )
    variance = np.sum(
        2 * size / (size - 3) * products + size**2 / (size - 1) * sample_term * outcome_term
    )
    if mean < MIN_DEGREES_OF_FREEDOM or variance < 1:
        return False
    return bool(gammainc(mean**2 / variance, max(statistic, 0) * mean / variance) < MAX_P_VALUE)
