"""The variance of a mean of influence values, by row or by cluster, as a sum over blocks."""

from dataclasses import dataclass
from math import comb
from typing import NamedTuple

import numpy as np

from balancing._arrays import Floats, Integers
from balancing.data.encoded_block import EncodedBlock

MAX_CLUSTERS = 2**20  # more are merged at random, which keeps the variance unbiased


class VarianceEstimate(NamedTuple):
    variance: float
    degrees_of_freedom: float
    squared_weight_sum: float  # Σw² over independent units


@dataclass(frozen=True, eq=False)
class InfluenceMoments:
    """Sufficient statistics of the influence values. Additive over blocks."""

    # By row: Σc and Σw², then Σc·sᵏ·influenceʲ for k = 1, 2 and 4 and j = 0 to k, where c is the
    # count and s the sample weight. By cluster: rows of Σc·s, Σc·s·influence and Σw.
    sums: Floats
    cluster_ids: Integers | None = None
    is_merged: bool = False

    @classmethod
    def from_values(
        cls, block: EncodedBlock, influence: Floats, weights: Floats, slopes: Floats | float
    ) -> InfluenceMoments:
        """Summarise the influence of each row's mean decision, which must be roughly centred.

        `slopes` is its derivative in the reward, which gives the variation within a row.
        """
        if block.clusters is not None:
            columns = np.array([block.row_weights, block.apply_weights(influence), weights])
            return _sum_by_cluster(columns, block.clusters, False)
        if not block.is_weighted:
            squares = influence * influence
            powers = influence.sum(), squares.sum(), squares @ influence, squares @ squares
            moments = [len(influence), *powers]
            sums = [len(influence), weights @ weights, *moments[:2], *moments[:3], *moments]
            return cls(np.array(sums))
        counts, values = block.decision_counts[None], influence[None]
        if block.reward_support is not None:
            values = influence + slopes * (block.reward_support.T - block.rewards)
            counts = counts * [1 - block.upper_shares, block.upper_shares]
        factors = 1.0 if block.sample_weights is None else block.sample_weights
        sums = [block.decision_counts.sum(), block.compute_squares(weights).sum()]
        for power in (1, 2, 4):
            terms = counts * factors**power
            sums += [np.sum(terms * values**exponent) for exponent in range(power + 1)]
        return cls(np.array(sums))

    def __add__(self, other: InfluenceMoments) -> InfluenceMoments:
        if self.cluster_ids is None or other.cluster_ids is None:
            return InfluenceMoments(self.sums + other.sums)
        cluster_ids = np.append(self.cluster_ids, other.cluster_ids)
        sums = np.hstack([self.sums, other.sums])
        return _sum_by_cluster(sums, cluster_ids, self.is_merged or other.is_merged)

    @property
    def max_cluster_share(self) -> float:
        """The largest share of the rows or of the weight in one cluster; 0 without clusters."""
        if self.cluster_ids is None:
            return 0.0
        sizes, _, weights = self.sums
        return max(sizes.max() / sizes.sum(), weights.max() / max(np.abs(weights).sum(), 1e-300))

    def estimate_variance(self) -> VarianceEstimate:
        """Return the variance of the mean influence, with Satterthwaite's degrees of freedom."""
        if self.cluster_ids is None:
            unit_count, squared_weight_sum, total_weight, total = self.sums[:4]
            mean, effective_count = total / total_weight, total_weight**2 / self.sums[4]
            second = max(_centre_power_sums(self.sums[4:7], mean), 0.0)
            fourth = _centre_power_sums(self.sums[7:], mean)
        else:
            sizes, totals, weights = self.sums
            unit_count, total_weight = len(sizes), sizes.sum()
            shares = sizes / total_weight
            # A large cluster pulls the mean towards itself. For equal sizes these factors are 1.
            inflation = (1 - 1 / unit_count) / (1 - shares).clip(1e-12)
            squares = (inflation * (totals - shares * totals.sum())) ** 2
            effective_count = 1 / (shares @ shares)
            second, fourth, squared_weight_sum = squares.sum(), squares @ squares, weights @ weights
        if unit_count < 2:
            return VarianceEstimate(np.inf, 1.0, squared_weight_sum)
        variance_of_squares, degrees_of_freedom = (
            fourth - second**2 / unit_count,
            effective_count - 1,
        )
        if variance_of_squares > 0 and second > 0:
            degrees_of_freedom = min(degrees_of_freedom, 2 * second**2 / variance_of_squares)
        variance = second * unit_count / (unit_count - 1) / total_weight**2
        return VarianceEstimate(variance, max(degrees_of_freedom, 1.0), squared_weight_sum)


def _centre_power_sums(sums: Floats, mean: float) -> float:
    """Return Σ(x − mean)ᵏ from the sums of the powers 0 to k of x."""
    power = len(sums) - 1
    return float(sum(comb(power, j) * sums[j] * (-mean) ** (power - j) for j in range(power + 1)))


def _sum_by_cluster(columns: Floats, clusters: Integers, merge: bool) -> InfluenceMoments:
    keys = clusters % np.uint64(MAX_CLUSTERS) if merge else clusters
    cluster_ids, codes = np.unique(keys, return_inverse=True)
    if len(cluster_ids) > MAX_CLUSTERS:
        return _sum_by_cluster(columns, clusters, True)
    sums = np.array([np.bincount(codes, column, len(cluster_ids)) for column in columns])
    return InfluenceMoments(sums, cluster_ids, merge)
