"""The rank-weighted average effect of a score: AUTOC and Qini (Yadlowsky et al., 2021).

Sort the rows by decreasing score. TOC(q) is the mean effect in the first share q, minus that in all
rows. AUTOC is its mean over q, and Qini the mean of q·TOC(q). As in grf, tied rows get the mean of
their doubly robust scores, and the means are over the rows' ranks.
"""

from typing import NamedTuple

import numpy as np

from balancing._arrays import Floats

RANK_METRICS = ("AUTOC", "Qini")


class RankEstimate(NamedTuple):
    value: float
    influence: Floats  # by row, including its effect on the other rows' ranks
    slopes: Floats  # the derivative of `influence` in the row's own doubly robust score

    def subtract(self, other: RankEstimate) -> RankEstimate:
        return RankEstimate(
            self.value - other.value, self.influence - other.influence, self.slopes - other.slopes
        )


class Ranking:
    """The rows of positive `weights`, sorted by decreasing `scores`, with their `effects`."""

    def __init__(self, scores: Floats, effects: Floats, weights: Floats):
        rows = np.flatnonzero(weights > 0)
        self.order, self.effects = rows[np.argsort(-scores[rows], kind="stable")], effects
        self.ties = np.append(0, np.diff(scores[self.order]) != 0).cumsum()
        self.shares = weights[self.order] / weights.sum()
        self.tied_effects = self._average_ties(effects[self.order])
        self.cumulative_shares = self.shares.cumsum()
        self.means = (self.shares * self.tied_effects).cumsum() / self.cumulative_shares

    def compute_curve(self, shares: Floats) -> Floats:
        """Return the gain per decision from treating each of `shares`, from the first row on."""
        gains = self.cumulative_shares * self.means
        return np.interp(shares, np.append(0, self.cumulative_shares), np.append(0, gains))

    def estimate(self, metric: str) -> RankEstimate:
        """The influence is the statistic's derivative in each row's weight."""
        shares, ranks, means = self.shares, self.cumulative_shares, self.means
        is_qini = metric == "Qini"
        curve, factors = means - means[-1], ranks if is_qini else np.ones(len(ranks))
        steps = shares * factors / ranks
        slopes = _sum_from_each(steps) - shares @ factors
        tied = factors * curve + slopes * self.tied_effects - _sum_from_each(steps * means)
        tied += is_qini * _sum_from_each(shares * curve)
        slopes = self._average_ties(slopes)
        influence, row_slopes = np.zeros((2, len(self.effects)))
        values = self._average_ties(tied) + slopes * (self.effects[self.order] - self.tied_effects)
        influence[self.order], row_slopes[self.order] = values - shares @ values, slopes
        return RankEstimate(float(shares @ (factors * curve)), influence, row_slopes)

    def _average_ties(self, values: Floats) -> Floats:
        sums = np.bincount(self.ties, self.shares * values)
        return (sums / np.bincount(self.ties, self.shares))[self.ties]


def _sum_from_each(values: Floats) -> Floats:
    return values[::-1].cumsum()[::-1]
