"""Stage 1 of `evaluate`: encode a log and a target policy, and validate them together."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from balancing._arrays import Floats, Integers
from balancing.data.actions import ActionSpace
from balancing.data.availability import align_mask, restrict_policy
from balancing.data.blocks import BlockCollection
from balancing.data.coverage import MIN_SHORTFALL, has_deficient_loggers, sum_inverse_propensities
from balancing.data.derived import NO_DERIVED_FEATURES, DerivedFeatures, fit_derived_features
from balancing.data.encoded_block import EncodedBlock
from balancing.data.encoding import ContextEncoding
from balancing.data.hashing import hash_contexts
from balancing.data.log import Log
from balancing.data.log_block import METRICS, SEGMENTS, LogBlock
from balancing.data.policy import PolicyProbabilities, resolve_policy
from balancing.data.pooled_actions import (
    PooledActions,
    build_pooled_actions,
    has_small_actions,
    select_described_labels,
)
from balancing.data.sampling import compute_sampling_rate, draw_sample
from balancing.data.shuffles import compute_canonical_order
from balancing.data.statistics import ColumnStatistics
from balancing.data.training_overlap import RowComparison
from balancing.data.units import assign_units
from balancing.errors import InputError, format_names
from balancing.progress import report_stage

MAX_UNLOGGED_PROBABILITY = 1e-3  # a policy with more on unlogged actions is refused
MIN_TARGET_PROBABILITY = 1e-12  # a smaller target-policy probability is treated as 0
POOLED_LABEL = "(all actions)"


class EncodingOptions(NamedTuple):
    standardised: bool = True
    uses_rewards: bool = True  # whether the rewards may decide which features are derived
    pools_actions: bool = False  # whether the estimator can use `action_features`


DEFAULT_OPTIONS = EncodingOptions()


@dataclass(frozen=True, eq=False)
class EvaluationData:
    """A log paired with a target: the input of every model and estimator."""

    log: Log
    policy: Any  # as the user passed it
    standardised: bool  # whether numeric contexts have mean 0 and variance 1
    blocks: BlockCollection[EncodedBlock]
    sample: EncodedBlock  # unweighted decisions in memory; all of them unless the log is large
    target_shares: Floats  # by action: the mean target-policy probability
    eligible_counts: Floats  # by action: logged decisions on which the target policy may take it
    unlogged_probability: float  # of actions with no eligible row; moved to the other actions
    derived: DerivedFeatures  # appended to the encoded contexts
    logged_value: float  # the mean reward of the target's population, before costs
    pools_loggers: bool  # whether the logged propensities were discarded for the loggers' mixture
    pooled_actions: PooledActions | None = None  # if the actions share their models and moments
    is_in_sample: bool = False  # whether the policy calls a learner that was fitted to these rows
    unseen_levels: dict[str, dict[Hashable, int]] = field(default_factory=dict)  # by that learner
    inverse_propensity_sums: Floats | None = None  # of the whole log
    # Default nuisance models by their settings, shared by the estimators of one comparison.
    model_cache: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def action_space(self) -> ActionSpace:
        return self.log.action_space

    @property
    def program_labels(self) -> list[Any]:
        """The label of each program of a balancing estimator."""
        return self.log.labels if self.pooled_actions is None else [POOLED_LABEL]

    @property
    def extrapolated_probability(self) -> float:
        """The target's probability on actions without an eligible row."""
        pooled = self.pooled_actions
        return self.unlogged_probability + (
            0 if pooled is None else pooled.extrapolated_probability
        )

    @property
    def has_complete_sample(self) -> bool:
        """Whether `sample` has every row of the log."""
        return len(self.sample) >= self.row_count and not self.log.has_column("sample_weight")

    @property
    def row_count(self) -> int:
        return self.log.row_count

    @property
    def total_weight(self) -> float:
        """The denominator of every mean over rows."""
        return self.log.total_weight

    @property
    def reward_statistics(self) -> ColumnStatistics:
        return self.log.reward_statistics

    @property
    def reward_mean(self) -> float:
        return float(self.reward_statistics.mean)

    @property
    def reward_scale(self) -> float:
        """The rewards' standard deviation, or 1 if they are constant."""
        return float(self.reward_statistics.standard_deviation)

    @property
    def logged_shares(self) -> Floats:
        """By action: its share of the log."""
        return self.action_space.weight_sums / self.total_weight

    @property
    def feature_names(self) -> list[str]:
        return self.log.encoding.get_names(self.standardised) + self.derived.names

    @property
    def feature_scales(self) -> Floats:
        """The standard deviation of each encoded column."""
        scales = self.log.encoding.get_standard_deviations(self.standardised)
        return np.append(scales, self.derived.scales)

    @property
    def feature_units(self) -> tuple[Floats, Floats]:
        """Each encoded column's origin and unit, in the units of the contexts."""
        is_sparse = sparse.issparse(self.sample.contexts)
        return self.derived.append_units(*self.log.encoding.get_units(self.standardised, is_sparse))

    @property
    def is_sample_complete(self) -> bool:
        """Whether `sample` is the only block."""
        return not (self.log.lazy or self.log.is_weighted) and len(self.sample) == self.row_count


class _PolicySums(NamedTuple):
    """Additive over blocks."""

    probability_sums: Floats
    eligible_counts: Floats
    sample: EncodedBlock
    unlogged: dict[Hashable, float]
    comparisons: dict[int, RowComparison]
    unseen: dict[str, dict[Hashable, int]]
    inverse_propensity_sums: Floats | None


@report_stage("encoding the log")
def prepare_evaluation_data(
    log: Log, policy: Any, options: EncodingOptions = DEFAULT_OPTIONS, group: tuple[int, ...] = ()
) -> EvaluationData:
    """Resolve `policy`, encode the rows and draw the model sample, in one pass over `log`.

    `group` has the action whose rows are the population, or the two whose overlap is.
    """
    log = assign_units(log)
    log.blocks.report_progress()
    probabilities, standardised = resolve_policy(log, policy), options.standardised
    encode = partial(
        _encode_block,
        log.encoding,
        standardised,
        log.action_space,
        log.checksums,
        log.cluster_ids,
        log.weight_factor,
    )
    blocks = log.blocks.map(partial(encode, ()), probabilities)
    rate = compute_sampling_rate(log, options.uses_rewards)
    sum_policy = partial(_sum_policy, rate, log.weight_factor)
    sums, pooled_actions = blocks.sum(sum_policy, log.blocks, probabilities), None
    is_evaluable = sums.eligible_counts > 0
    if options.pools_actions and log.action_features is not None:
        labels = select_described_labels(log, sums.unlogged)
        totals = np.append(sums.probability_sums, [sums.unlogged[label] for label in labels])
        unevaluable_total = totals.sum() - sums.probability_sums @ is_evaluable
        if has_small_actions(log) or unevaluable_total > MAX_UNLOGGED_PROBABILITY * totals.sum():
            if labels:  # a second pass, since only now are their columns known
                blocks = log.blocks.map(partial(encode, labels), probabilities)
                sums = blocks.sum(sum_policy, log.blocks, probabilities)
            unlogged = {k: total for k, total in sums.unlogged.items() if k not in labels}
            sums, is_evaluable = sums._replace(unlogged=unlogged), np.ones_like(is_evaluable)
            pooled_actions = build_pooled_actions(log, totals / log.total_weight, labels)
    sample, target_shares = sums.sample, sums.probability_sums / log.total_weight
    transforms: list[Callable[[EncodedBlock], EncodedBlock]] = []
    if unlogged_probability := _validate_unlogged_probability(log, sums, is_evaluable):
        factors = is_evaluable / (1 - unlogged_probability)
        transforms.append(partial(rescale_policy, factors))
        target_shares = target_shares * factors
    derived, pools_loggers = (
        NO_DERIVED_FEATURES,
        has_deficient_loggers(sample, group[0] if len(group) == 1 else None),
    )
    if standardised:
        known = replace(sample, propensities=None, loggers=None) if pools_loggers else sample
        derived = fit_derived_features(log, known, options.uses_rewards)
    if derived.names:
        transforms.append(derived.append_to)
    if pools_loggers:
        transforms.append(partial(replace, propensities=None))
    for transform in transforms:
        blocks, sample = blocks.map(transform), transform(sample)
    return EvaluationData(
        log,
        policy,
        standardised,
        blocks,
        sample,
        target_shares,
        sums.eligible_counts,
        unlogged_probability,
        derived,
        float(log.reward_statistics.mean),
        pools_loggers,
        pooled_actions,
        is_in_sample=any(each.has_training_rows() for each in sums.comparisons.values()),
        unseen_levels=sums.unseen,
        inverse_propensity_sums=sums.inverse_propensity_sums,
    )


def prepare_logged_actions(log: Log) -> EvaluationData:
    """Prepare a log in memory for models of all its logged actions, as a learner needs."""
    mask = log.available  # unlike "uniform", it omits the actions that were never logged
    return prepare_evaluation_data(log, "uniform" if mask is None else mask / mask.sum(1)[:, None])


def _encode_block(
    encoding: ContextEncoding,
    standardised: bool,
    action_space: ActionSpace,
    checksums: dict[int, int] | None,
    cluster_ids: Integers | None,
    weight_factor: float,
    unlogged_labels: Sequence[Hashable],
    block: LogBlock,
    policy: PolicyProbabilities,
) -> EncodedBlock:
    block.require_rewards()
    row_ids = np.arange(len(block), dtype=np.uint64) + np.uint64(block.locator.first_row_id)
    available, matrix = align_mask(action_space, block), policy.matrix
    if available is not None:
        matrix = restrict_policy(action_space, block, matrix, available)
    sample_weights = block.columns.get("sample_weight")
    unlogged = [policy.unlogged.get(label, np.zeros(len(block))) for label in unlogged_labels]
    encoded = EncodedBlock(
        contexts=block.contexts,
        features=encoding.encode(block.contexts, standardised, block.locator),
        actions=action_space.find_indices(block.labels)[block.codes],
        rewards=block.rewards,
        propensities=block.propensities,
        clusters=block.clusters,
        row_ids=row_ids,
        unit_ids=row_ids if block.clusters is None else block.clusters,
        policy=matrix,
        sample_weights=None if sample_weights is None else weight_factor * sample_weights,
        counts=block.columns.get("counts"),
        reward_support=block.reward_support,
        available=available,
        metrics=None if METRICS not in block.columns else block.columns[METRICS].to_numpy(),
        segments=block.columns.get(SEGMENTS),
        loggers=block.columns.get("loggers"),
        unlogged_policy=np.column_stack(unlogged).astype(float) if unlogged else None,
        row_costs=block.build_row_costs(action_space.labels),
        cluster_ids=cluster_ids,
    )
    if checksums is not None:
        encoded = encoded.take(compute_canonical_order(block, checksums))
        encoded = replace(encoded, unit_ids=row_ids) if block.clusters is None else encoded
    if encoded.counts is None or encoded.clusters is not None:
        return encoded
    # Aggregated rows with equal contexts get one fold, and so the same predictions.
    unit_ids = np.where(encoded.counts > 1, hash_contexts(encoded.contexts), encoded.unit_ids)
    return replace(encoded, unit_ids=unit_ids)


def _sum_policy(
    sampling_rate: float,
    weight_factor: float,
    block: EncodedBlock,
    log_block: LogBlock,
    policy: PolicyProbabilities,
) -> _PolicySums:
    weights = weight_factor * log_block.row_weights  # `block` may be in another row order
    probability_sums, eligible_counts = sum_target_policy(block)
    return _PolicySums(
        probability_sums[: block.action_count],
        eligible_counts,
        draw_sample(block, sampling_rate),
        {label: float(weights @ values) for label, values in policy.unlogged.items()},
        dict(policy.comparisons),
        dict(policy.unseen),
        sum_inverse_propensities(block),
    )


def sum_target_policy(block: EncodedBlock) -> tuple[Floats, Floats]:
    """Return the sum of each column of `full_policy`, and each action's eligible decisions."""
    is_eligible = block.select_logged(block.policy) > MIN_TARGET_PROBABILITY
    eligible_counts = block.sum_by_action(is_eligible * block.decision_counts)
    return block.population_weights @ block.full_policy, eligible_counts


def rescale_policy(factors: Floats, block: EncodedBlock) -> EncodedBlock:
    unlogged = None if block.unlogged_policy is None else block.unlogged_policy * factors.max()
    return replace(block, policy=block.policy * factors, unlogged_policy=unlogged)


def _validate_unlogged_probability(log: Log, sums: _PolicySums, is_evaluable: np.ndarray) -> float:
    """Return the policy's probability on actions without an eligible row, if it is negligible."""
    entries = [(total, label, "was never logged") for label, total in sums.unlogged.items()]
    entries += [
        (sums.probability_sums[k], log.labels[k], "was logged only where its probability is 0")
        for k in np.flatnonzero(~is_evaluable)
    ]
    probability = sum(total for total, _, _ in entries) / log.total_weight
    # A logged action can miss a few rows by chance. The overlap check then judges each estimand.
    unlogged_probability = sum(sums.unlogged.values()) / log.total_weight
    if unlogged_probability > MAX_UNLOGGED_PROBABILITY or probability > MIN_SHORTFALL:
        total, label, reason = max(entries, key=lambda entry: entry[0])
        mass = total / log.total_weight
        others = f" ({probability:.1%} on all such actions)" if probability > 1.01 * mass else ""
        raise InputError(
            f"The policy puts {mass:.1%} of its probability (mass {mass:.3g}) on the action "
            f"{label!r}, which {reason}{others}, so its value is not identified. Restrict the "
            f"policy, or log that action. The logged actions are {format_names(log.labels)}."
        )
    return float(probability)
