"""`Score`: a linear expression in weightings. Every estimand is one, or a ratio of two."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple, overload

import numpy as np

from balancing._arrays import Floats
from balancing.data.blocks import BlockCollection
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.data.statistics import ColumnStatistics
from balancing.errors import InputError
from balancing.inference.bias import BiasBound, compute_bias_bound
from balancing.inference.influence import InfluenceMoments, InfluenceTerms, combine_terms
from balancing.inference.overlap import Overlap, assess_overlap
from balancing.inference.weighting import Weighting

DIFFERENT_LOGS = (
    "other is a result on another log, so its rows cannot be paired. Evaluate both policies on one "
    "Log, or use compare()."
)
PAIRED_FIELDS = ("actions", "rewards", "clusters", "counts", "sample_weights")


class ScoreSums(NamedTuple):
    """Additive over blocks. Influence values are in units of the rewards' standard deviation."""

    value: float
    debiased_value: float
    influence: InfluenceMoments
    squared_weight_sum: float
    signed_sums: Floats  # (2, 2): Σ|w| and Σ|w|·reward, over positive and over negative weights
    boundary_reward_count: float  # decisions whose reward is the minimum or the maximum


class ScoreRatio(NamedTuple):
    numerator: Score
    denominator: Score


@dataclass(frozen=True, eq=False)
class Score:
    """Influence terms with their bias bound and unidentified mass. Supports +, −, × and ÷.

    Attributes
    ----------
    data : EvaluationData
        The rows.
    terms : BlockCollection of InfluenceTerms
    parts : mapping of Weighting to float
        The coefficients of the expression.
    offset : float
        The part of the value that is due to costs. It needs no model, so `terms` has only its
        influence.
    denominator : Score, optional
        If this is a linearised ratio: its denominator, scaled to a value of 1.
    """

    data: EvaluationData
    terms: BlockCollection[InfluenceTerms]
    parts: Mapping[Weighting, float]
    offset: float = 0.0
    denominator: Score | None = None

    @classmethod
    def from_weighting(cls, weighting: Weighting) -> Score:
        """Return the value of the weighting's target, net of the metric's costs."""
        data, terms, is_observed = weighting.data, weighting.terms, weighting.is_observed
        if not (metric := data.log.metric).has_costs:
            return cls(data, terms, {weighting: 1.0})
        offsets = metric.compute_offsets(data.log.labels)
        compute = partial(_compute_cost_offsets, offsets, metric.sign, is_observed)
        offset = compute_mean_offset(data, is_observed)
        terms = data.blocks.map(partial(_add_cost_influence, compute, offset), terms)
        return cls(data, terms, {weighting: 1.0}, offset)

    def linearise_ratio(self, denominator: Score, centre: float) -> Score:
        """Return  centre + (self − centre) / denominator,  where that is of another metric."""
        if (unit := denominator.value) <= 0:
            raise InputError("The Ratio's denominator has an estimate of 0 or less. Log more rows.")
        change = (self.value - centre) / unit
        terms = self.terms.map(partial(_add_multiple, -change), denominator.terms)
        scaled = Score(self.data, terms, self.parts) / unit
        offset = centre + change - centre / unit
        return replace(scaled, offset=offset, denominator=denominator / unit)

    def compute_sum_variance(self, other: Score) -> float:
        """Return the variance of the sum with a score on the same rows, of any metric."""
        terms = self.terms.map(partial(_add_multiple, 1.0), other.terms)
        return Score(self.data, terms, _add_parts(self.parts, other.parts)).variance

    def __add__(self, other: Score) -> Score:
        logs = self.data.log, other.data.log
        if len({(log.lazy, log.row_count, log.blocks.partition_count) for log in logs}) > 1:
            raise InputError(DIFFERENT_LOGS)
        terms = self.data.blocks.map(_add_terms, other.data.blocks, self.terms, other.terms)
        return Score(
            self.data, terms, _add_parts(self.parts, other.parts), self.offset + other.offset
        )

    def __mul__(self, factor: float) -> Score:
        parts = {weighting: factor * coefficient for weighting, coefficient in self.parts.items()}
        terms = self.terms.map(partial(combine_terms, partial(np.multiply, factor)))
        return Score(self.data, terms, parts, factor * self.offset)

    __rmul__ = __mul__

    def __sub__(self, other: Score) -> Score:
        return self + other * -1.0

    @overload
    def __truediv__(self, divisor: Score) -> ScoreRatio: ...

    @overload
    def __truediv__(self, divisor: float) -> Score: ...

    def __truediv__(self, divisor: Score | float) -> ScoreRatio | Score:
        return ScoreRatio(self, divisor) if isinstance(divisor, Score) else self * (1 / divisor)

    @cached_property
    def sums(self) -> BlockCollection[ScoreSums]:
        return self.data.blocks.map(partial(_sum_block, self.data.reward_statistics), self.terms)

    @property
    def value(self) -> float:
        return float(self.sums.total.value + self.offset)

    @property
    def has_interval(self) -> bool:
        return all(weighting.has_interval for weighting in self.parts)

    @cached_property
    def variance(self) -> float:
        """That of the influence values, of a population table, and of imbalance and fitting."""
        variance = (
            self.sums.total.influence.estimate_variance().variance * self.data.reward_scale**2
        )
        population_terms = sum(c * each.population_terms for each, c in self.parts.items())
        return (
            variance
            + float(np.sum(np.square(population_terms)))
            + sum(
                coefficient**2 * (weighting.outcome.imbalance_variance + weighting.fitting_variance)
                for weighting, coefficient in self.parts.items()
            )
        )

    @cached_property
    def bias_bound(self) -> BiasBound:
        return compute_bias_bound(self.parts, self.sums.total.squared_weight_sum, self.variance)

    @cached_property
    def overlap(self) -> Overlap:
        return assess_overlap(self.parts)


def compute_mean_offset(data: EvaluationData, is_logged: bool) -> float:
    """Return what the costs add to the mean reward, under the logged actions or the policy."""
    metric = data.log.metric
    offsets = metric.compute_offsets(data.log.labels)
    if metric.row_cost_labels or (is_logged and data.sample.population is not None):
        compute = partial(_compute_cost_offsets, offsets, metric.sign, is_logged)
        return data.blocks.sum(partial(_sum_over_population, compute)) / data.total_weight
    return float(offsets @ (data.logged_shares if is_logged else data.target_shares))  # no pass


def _add_parts(*parts: Mapping[Weighting, float]) -> dict[Weighting, float]:
    return {k: sum(each.get(k, 0.0) for each in parts) for k in chain(*parts)}


def _add_multiple(factor: float, first: InfluenceTerms, second: InfluenceTerms) -> InfluenceTerms:
    return combine_terms(lambda a, b: a + factor * b, first, second)._replace(weights=first.weights)


def _compute_cost_offsets(
    offsets: Floats, sign: int, is_logged: bool, block: EncodedBlock
) -> Floats:
    """Return what the costs add to each row's reward, under the logged actions or the policy."""
    if block.row_costs is None:
        return offsets[block.actions] if is_logged else block.policy @ offsets
    matrix = offsets - sign * block.row_costs
    return block.select_logged(matrix) if is_logged else np.vecdot(block.policy, matrix)


def _sum_over_population(compute: Callable[[EncodedBlock], Floats], block: EncodedBlock) -> float:
    return float(block.population_weights @ compute(block))


def _add_cost_influence(
    compute: Callable[[EncodedBlock], Floats],
    mean: float,
    block: EncodedBlock,
    terms: InfluenceTerms,
) -> InfluenceTerms:
    costs = (compute(block) - mean) * (1.0 if block.population is None else block.population)
    return terms._replace(influence=terms.influence + costs)


def _add_terms(
    block: EncodedBlock, other_block: EncodedBlock, first: InfluenceTerms, second: InfluenceTerms
) -> InfluenceTerms:
    for name in PAIRED_FIELDS:
        values, other_values = getattr(block, name), getattr(other_block, name)
        if values is not other_values and not np.array_equal(values, other_values):
            raise InputError(DIFFERENT_LOGS)
    return combine_terms(np.add, first, second)


def _sum_block(rewards: ColumnStatistics, block: EncodedBlock, terms: InfluenceTerms) -> ScoreSums:
    values = block.rewards[:, None] if block.reward_support is None else block.reward_support
    is_boundary = ((values == rewards.minimum) | (values == rewards.maximum)).all(axis=1)
    sides = terms.weights.clip(0), -terms.weights.clip(max=0)
    return ScoreSums(
        terms.value,
        terms.debiased_value,
        InfluenceMoments.from_terms(block, terms, float(rewards.standard_deviation)),
        float(block.compute_squares(terms.weights).sum()),
        np.array([[weights.sum(), weights @ block.rewards] for weights in sides]),
        float(block.decision_counts @ is_boundary),
    )
