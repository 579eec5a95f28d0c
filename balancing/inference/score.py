"""`Score`: a linear expression in weightings. Every estimand is one, or a ratio of two."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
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


class Ratio(NamedTuple):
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
    """

    data: EvaluationData
    terms: BlockCollection[InfluenceTerms]
    parts: Mapping[Weighting, float]
    offset: float = 0.0

    @classmethod
    def from_weighting(cls, weighting: Weighting) -> Score:
        """Return the value of the weighting's target, net of the metric's costs."""
        data, terms, is_observed = weighting.data, weighting.terms, weighting.is_observed
        offsets = data.log.metric.compute_offsets(data.log.labels)
        if not offsets.any():
            return cls(data, terms, {weighting: 1.0})
        is_logging_policy = is_observed and data.sample.population is None
        offset = float(offsets @ (data.logged_shares if is_logging_policy else data.target_shares))
        add_costs = partial(_add_cost_influence, offsets, offset, is_logging_policy)
        return cls(data, data.blocks.map(add_costs, terms), {weighting: 1.0}, offset)

    def __add__(self, other: Score) -> Score:
        logs = self.data.log, other.data.log
        if len({(log.lazy, log.row_count, log.blocks.partition_count) for log in logs}) > 1:
            raise InputError(DIFFERENT_LOGS)
        terms = self.data.blocks.map(_add_terms, other.data.blocks, self.terms, other.terms)
        parts = {
            k: self.parts.get(k, 0.0) + other.parts.get(k, 0.0) for k in (*self.parts, *other.parts)
        }
        return Score(self.data, terms, parts, self.offset + other.offset)

    def __mul__(self, factor: float) -> Score:
        parts = {weighting: factor * coefficient for weighting, coefficient in self.parts.items()}
        terms = self.terms.map(partial(combine_terms, partial(np.multiply, factor)))
        return Score(self.data, terms, parts, factor * self.offset)

    __rmul__ = __mul__

    def __sub__(self, other: Score) -> Score:
        return self + other * -1.0

    @overload
    def __truediv__(self, divisor: Score) -> Ratio: ...

    @overload
    def __truediv__(self, divisor: float) -> Score: ...

    def __truediv__(self, divisor: Score | float) -> Ratio | Score:
        return Ratio(self, divisor) if isinstance(divisor, Score) else self * (1 / divisor)

    @cached_property
    def sums(self) -> BlockCollection[ScoreSums]:
        return self.data.blocks.map(partial(_sum_block, self.data.reward_statistics), self.terms)

    @property
    def value(self) -> float:
        return float(self.sums.total.value + self.offset)

    @property
    def has_interval(self) -> bool:
        return all(weighting.has_interval for weighting in self.parts)

    @property
    def variance(self) -> float:
        """That of the influence values, plus that of each part's imbalance and policy fitting."""
        variance = self.sums.total.influence.estimate_variance().variance
        return variance * self.data.reward_scale**2 + sum(
            coefficient**2 * (weighting.outcome.imbalance_variance + weighting.fitting_variance)
            for weighting, coefficient in self.parts.items()
        )

    @cached_property
    def bias_bound(self) -> BiasBound:
        return compute_bias_bound(self.parts, self.sums.total.squared_weight_sum, self.variance)

    @cached_property
    def overlap(self) -> Overlap:
        return assess_overlap(self.parts)


def _add_cost_influence(
    offsets: Floats,
    mean: float,
    is_logging_policy: bool,
    block: EncodedBlock,
    terms: InfluenceTerms,
) -> InfluenceTerms:
    costs = (offsets[block.actions] if is_logging_policy else block.policy @ offsets) - mean
    costs = costs if block.population is None else costs * block.population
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
