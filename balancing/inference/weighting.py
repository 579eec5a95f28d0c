"""`Weighting`: an estimator's weights and influence values for one target, and their sums."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from balancing._arrays import Floats, to_dense
from balancing._formulas import solve_ridge
from balancing.data.blocks import BlockCollection
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.inference.influence import InfluenceMoments, InfluenceTerms, compute_target_influence
from balancing.nuisance.base import NuisancePredictions, Predictions
from balancing.qp.certificate import Certificate
from balancing.qp.solution import Solution

MAX_PROJECTED_FEATURES = 256  # omitting the others only widens the interval


class WeightSums(NamedTuple):
    """Additive over blocks. The first axis of an array is the action."""

    debiased_value: float
    weight_sums: Floats
    squared_weight_sums: Floats
    target_feature_sums: Floats  # Σmass·x over all rows
    logged_feature_sums: Floats  # Σx over the action's rows
    weighted_feature_sums: Floats  # Σw·x over the action's rows
    cluster_sums: InfluenceMoments | None
    estimator_sums: Any


class SolverOutcome(NamedTuple):
    """What is known about a balancing estimator's programs once every block has been weighted."""

    certificates: dict[int, tuple[str, Certificate]]  # by program, with the solver's name
    imbalance_variance: float  # added to the variance of the influence values


@dataclass(frozen=True, eq=False)
class Weighting:
    """What `Estimator.compute_weights` returns. It reads no rows until `sums.total` is needed."""

    data: EvaluationData  # bound to the target
    predictions: NuisancePredictions
    terms: BlockCollection[InfluenceTerms]
    settings: dict[str, float] = field(default_factory=dict)  # chosen from the data
    solutions: dict[int, Solution] = field(default_factory=dict)  # by program
    assess_programs: Callable[[Any], SolverOutcome] | None = None  # of `estimator_sums`
    has_interval: bool = True
    uses_student_quantile: bool = False
    is_observed: bool = False  # whether the target is the logging policy, which needs no estimate
    # The estimate of the reward model alone, after removing each action's mean residual.
    model_value: float | None = None
    fitting_variance: float = 0.0  # from fitting the policy to these rows
    # By row, with a population table: their sum of squares is that table's sampling variance.
    population_terms: Floats | float = 0.0

    @cached_property
    def sums(self) -> BlockCollection[WeightSums]:
        return self.data.blocks.map(_sum_block, self.terms)

    @cached_property
    def outcome(self) -> SolverOutcome:
        """Raises `SolverError` if the weights of a lazy log fail their certificate."""
        if self.assess_programs is None:
            return SolverOutcome({}, 0.0)
        return self.assess_programs(self.sums.total.estimator_sums)


def weight_logged_rows(data: EvaluationData, predictions: NuisancePredictions) -> Weighting:
    """Return the mean logged reward of the target's population."""
    compute = partial(_compute_logged_terms, data.total_weight, data.logged_value)
    return Weighting(
        data, predictions, data.blocks.map(compute, predictions.blocks), is_observed=True
    )


def _compute_logged_terms(
    total_weight: float, mean: float, block: EncodedBlock, predictions: Predictions
) -> InfluenceTerms:
    weights, rewards = block.population_weights / total_weight, predictions.rewards
    fits = np.full(len(block), mean) if rewards is None else block.select_logged(rewards)
    slopes = 1.0 if block.population is None else block.population
    influence = slopes * (block.rewards - fits)
    influence += compute_target_influence(block, slopes * fits, mean, rewards is not None)
    value = float(weights @ block.rewards)
    return InfluenceTerms(weights, value, value, influence, slopes)


def project_on_population(weighting: Weighting) -> Weighting:
    """Move the influence that the contexts explain from the log's rows to a population table's.

    The rows were calibrated to that table's means, so only its sampling moves this part.
    """
    data = weighting.data
    if (table := data.log.population) is None:
        return weighting
    block, terms = data.blocks.block, weighting.terms.block
    assert block.population is not None
    columns = np.argsort(-data.feature_scales, kind="stable")[:MAX_PROJECTED_FEATURES]
    shares, features = block.population_weights / data.total_weight, block.features[:, columns]
    features = to_dense(features) - shares @ features
    gram = features.T * shares @ features

    def project(weighted_values: Floats) -> Floats:
        return features @ solve_ridge(gram, weighted_values @ features, 1 / data.total_weight)

    explained = values = project(block.apply_weights(terms.influence) / data.total_weight)
    if (rewards := weighting.predictions.blocks.block.rewards) is not None:
        fits = np.vecdot(block.full_policy, rewards)
        fits = block.select_logged(rewards) if weighting.is_observed else fits
        values = explained + fits - shares @ fits - project(shares * fits)
    terms = terms._replace(influence=terms.influence - block.population * explained)
    population_terms = np.sqrt(shares / table.row_count) * values
    return replace(weighting, terms=BlockCollection(terms), population_terms=population_terms)


def compute_action_means(data: EvaluationData, sums: Floats) -> Floats:
    """Divide sums over each action's rows by their total row weight, where they have any.

    Pooled actions have too few rows for a mean each, so all get that of the log.
    """
    if data.pooled_actions is not None:
        return np.full(len(sums), sums.sum() / data.total_weight)
    return sums / data.action_space.weight_sums.clip(1e-300)


def _sum_features(block: EncodedBlock, weights: Floats) -> Floats:
    """Sum the features by action in one pass: K rows by the row weights, then K by `weights`."""
    factors = np.column_stack([block.row_weights, weights]).ravel()
    indices = np.column_stack([block.actions, block.actions.astype(int) + block.action_count])
    structure = factors, indices.ravel(), np.arange(0, len(factors) + 1, 2)
    indicator = sparse.csc_array(structure, shape=(2 * block.action_count, len(block)))
    return to_dense(indicator @ block.features)


def _sum_block(block: EncodedBlock, terms: InfluenceTerms) -> WeightSums:
    logged_sums, weighted_sums = np.split(_sum_features(block, terms.weights), 2)
    return WeightSums(
        terms.debiased_value,
        block.sum_by_action(terms.weights),
        block.sum_by_action(block.compute_squares(terms.weights)),
        block.masses.T @ block.features,
        logged_sums,
        weighted_sums,
        None if block.clusters is None else InfluenceMoments.from_terms(block, terms, 1.0),
        terms.estimator_sums,
    )
