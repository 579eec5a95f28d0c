"""Influence values, and the variance of their mean by row or by cluster, as a sum over blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from math import comb
from typing import Any, NamedTuple

import numpy as np

from balancing._arrays import Floats, Integers
from balancing.data.encoded_block import EncodedBlock

MAX_CLUSTERS = 2**20  # more are merged at random, which keeps the variance unbiased


class InfluenceTerms(NamedTuple):
    """An estimate's terms on one block. All but the last are linear in the estimate."""

    weights: Floats
    value: float  # the block's contribution to the estimate
    debiased_value: float  # the same without clipping or shrinkage: the interval's centre
    influence: Floats  # roughly centred; the estimate has the variance of their weighted mean
    reward_slopes: Floats | float  # the derivative of `influence` in a decision's reward
    estimator_sums: Any = None  # summed over blocks in the same pass, for the estimator itself


def combine_terms(function: Callable[..., Any], *terms: InfluenceTerms) -> InfluenceTerms:
    """Apply a linear `function` to the corresponding fields of `terms`."""
    return InfluenceTerms(*map(function, *(each[:-1] for each in terms), strict=True))


def compute_target_influence(
    block: EncodedBlock, fits: Floats, mean: float, has_reward_model: bool
) -> Floats | float:
    """Return the influence of sampling the target's contexts. `fits` is h times their value.

    The interval for one action's rows is conditional on their contexts, so this term is omitted
    if a reward model separates it from the noise.
    """
    if block.population is None:
        return fits - mean
    return 0.0 if has_reward_model and block.is_group else fits - mean * block.population


class VarianceEstimate(NamedTuple):
    variance: float
    degrees_of_freedom: float
    squared_weight_sums: Floats  # Σw² over the independent units of positive and of negative weight
    unit_count: float


@dataclass(frozen=True, eq=False)
class InfluenceMoments:
    """Sufficient statistics of the influence values. Additive over blocks."""

    # By row: Σw² for each sign of w, Σc, then Σc·sᵏ·influenceʲ for k = 1, 2, 4 and
    # j ≤ k, where c is the count and s the sample weight. By cluster: Σc·s, Σc·s·influence and Σw.
    sums: Floats
    cluster_ids: Integers | None = None
    is_merged: bool = False

    @classmethod
    def from_terms(
        cls, block: EncodedBlock, terms: InfluenceTerms, scale: float
    ) -> InfluenceMoments:
        """Summarise the influence values in units of `scale`, with the variation within a row."""
        weights, influence = terms.weights, terms.influence / scale
        if block.clusters is not None:
            columns = np.array([block.row_weights, block.apply_weights(influence), weights])
            return _sum_by_cluster(columns, block.clusters, False)
        sums = _sum_by_sign(weights, block.compute_squares(weights))
        if not block.is_weighted:
            squares = influence * influence
            powers = influence.sum(), squares.sum(), squares @ influence, squares @ squares
            moments = [len(influence), *powers]
            return cls(np.array([*sums, len(influence), *moments[:2], *moments[:3], *moments]))
        counts, values = block.decision_counts[None], influence[None]
        if block.reward_support is not None:
            values = influence + terms.reward_slopes / scale * (
                block.reward_support.T - block.rewards
            )
            counts = counts * [1 - block.upper_shares, block.upper_shares]
        factors = 1.0 if block.sample_weights is None else block.sample_weights
        sums.append(float(block.decision_counts.sum()))
        for power in (1, 2, 4):
            products = counts * factors**power
            sums += [float(np.sum(products * values**exponent)) for exponent in range(power + 1)]
        return cls(np.array(sums))

    def __add__(self, other: InfluenceMoments) -> InfluenceMoments:
        if self.cluster_ids is None or other.cluster_ids is None:
            return InfluenceMoments(self.sums + other.sums)
        cluster_ids = np.append(self.cluster_ids, other.cluster_ids)
        sums = np.hstack([self.sums, other.sums])
        return _sum_by_cluster(sums, cluster_ids, self.is_merged or other.is_merged)

    @property
    def max_cluster_share(self) -> float:
        """The largest share of the rows or of the weight in one cluster."""
        sizes, _, weights = self.sums
        return max(sizes.max() / sizes.sum(), weights.max() / max(np.abs(weights).sum(), 1e-300))

    def compute_correlation(self, other: InfluenceMoments) -> float:
        """Return the correlation of two means on different rows, through their common clusters."""
        if self.cluster_ids is None or other.cluster_ids is None:
            return 0.0
        _, rows, other_rows = np.intersect1d(
            self.cluster_ids, other.cluster_ids, return_indices=True
        )
        first, second = (
            totals - sizes * totals.sum() / sizes.sum()
            for sizes, totals, _ in (self.sums, other.sums)
        )
        norms = np.linalg.norm(first) * np.linalg.norm(second)
        return float(first[rows] @ second[other_rows] / max(norms, 1e-300))

    def estimate_variance(self) -> VarianceEstimate:
        """Return the variance of the mean influence, with Satterthwaite's degrees of freedom."""
        if self.cluster_ids is None:
            squared_weight_sums, (unit_count, total_weight, total) = self.sums[:2], self.sums[2:5]
            mean, effective_count = total / total_weight, total_weight**2 / self.sums[5]
            second = max(_centre_power_sums(self.sums[5:8], mean), 0.0)
            fourth = _centre_power_sums(self.sums[8:], mean)
        else:
            sizes, totals, weights = self.sums
            unit_count, total_weight = len(sizes), sizes.sum()
            shares = sizes / total_weight
            # A large cluster pulls the mean towards itself. For equal sizes these factors are 1.
            inflation = (1 - 1 / unit_count) / (1 - shares).clip(1e-12)
            squares = (inflation * (totals - shares * totals.sum())) ** 2
            effective_count = 1 / (shares @ shares)
            second, fourth = squares.sum(), squares @ squares
            squared_weight_sums = np.array(_sum_by_sign(weights, weights**2))
        if unit_count < 2:
            return VarianceEstimate(np.inf, 1.0, squared_weight_sums, 1.0)
        # Heavy tails harm a studentised sum only through skewness, which cancels between the
        # positive and the negative weights of a contrast.
        positive, negative = squared_weight_sums.tolist()
        asymmetry = (positive - negative) / max(positive + negative, 1e-300)
        variance_of_squares = asymmetry**2 * (fourth - second**2 / unit_count)
        degrees_of_freedom = effective_count - 1
        if variance_of_squares > 0 and second > 0:
            degrees_of_freedom = min(degrees_of_freedom, 2 * second**2 / variance_of_squares)
        variance = second * unit_count / (unit_count - 1) / total_weight**2
        return VarianceEstimate(
            variance, max(degrees_of_freedom, 1.0), squared_weight_sums, unit_count
        )


def _sum_by_sign(weights: Floats, squares: Floats) -> list[float]:
    return [float(squares @ (weights > 0)), float(squares @ (weights < 0))]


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
