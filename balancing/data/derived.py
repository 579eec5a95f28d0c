"""Features derived from numeric contexts on which a standardised value is not enough.

An outlier or a code such as -999 inflates the standard deviation, which shrinks all other values
to almost one point. A numeric id, such as a store number, has no linear effect at all.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from balancing._arrays import Floats, Integers, Matrix, stack_columns, to_dense
from balancing.data.contexts import validate_level_count
from balancing.data.encoded_block import EncodedBlock
from balancing.data.encoding import MAX_DENSE_COLUMNS
from balancing.data.log import Log

SCREENING_ROWS = 2_000
FENCE_RANGES = 2.0  # an outlier is this many 5%-to-95% ranges outside that range
MAX_WINSORISED_SCALE = 0.8  # of the raw standard deviation; above it, outliers are harmless
MIN_LEVELS, MIN_ROWS_PER_LEVEL = 4, 2
MIN_REWARD_LEVELS = 20  # with fewer, a smooth trend in the reward would pass the test
MAX_LEVELS, MAX_LAZY_LEVELS = 50_000, 1_500  # summed over contexts
LEVEL_Z_THRESHOLD = 4.0
MAX_MASKED_ACTIONS = 32


class _Winsorised(NamedTuple):
    column: int
    lower: float
    upper: float
    mean: float
    scale: float


@dataclass(frozen=True, eq=False)
class DerivedFeatures:
    """Columns appended to the standardised features."""

    names: list[str]
    scales: Floats
    winsorised: list[_Winsorised]
    levels: dict[int, Floats]  # by column: its sorted standardised values
    masked_actions: tuple[int, ...] = ()  # whose availability is a feature
    groups: dict[str, Integers] = field(default_factory=dict)  # sorted ids by field of the block

    def append_to(self, block: EncodedBlock) -> EncodedBlock:
        matrices: list[Matrix] = [block.features]
        for column, lower, upper, mean, scale in self.winsorised:
            matrices.append(
                (to_dense(block.features[:, [column]]).clip(lower, upper) - mean) / scale
            )
        for column, levels in self.levels.items():
            matrices.append(_encode_levels(to_dense(block.features[:, [column]]).ravel(), levels))
        if self.masked_actions and block.available is not None:
            matrices.append(block.available[:, self.masked_actions].astype(float))
        matrices += [_encode_levels(getattr(block, name), ids) for name, ids in self.groups.items()]
        return replace(block, features=stack_columns(matrices))

    def append_units(self, origins: Floats, units: Floats) -> tuple[Floats, Floats]:
        """Extend `ContextEncoding.get_units` to the derived features."""
        entries = [
            (origins[column] + units[column] * mean, units[column] * scale)
            for column, _, _, mean, scale in self.winsorised
        ]
        entries += [(0.0, 1.0)] * (len(self.names) - len(entries))
        derived_origins, derived_units = np.reshape(entries, (-1, 2)).T
        return np.append(origins, derived_origins), np.append(units, derived_units)


def _encode_levels(values: np.ndarray, levels: np.ndarray) -> Matrix:
    """Return an indicator of each of the sorted `levels`."""
    codes = np.searchsorted(levels, values).clip(max=len(levels) - 1)
    structure = (levels[codes] == values).astype(float), codes, np.arange(len(values) + 1)
    indicators = sparse.csr_array(structure, shape=(len(values), len(levels)))
    return indicators if len(levels) > MAX_DENSE_COLUMNS else indicators.toarray()


NO_DERIVED_FEATURES = DerivedFeatures([], np.empty(0), [], {})


def fit_derived_features(log: Log, sample: EncodedBlock, uses_rewards: bool) -> DerivedFeatures:
    """Derive features from the contexts. The availability, loggers and segments confound too."""
    derived = _fit_context_features(log, sample, uses_rewards)
    names, means, actions, groups = [], [], [], {}
    if sample.available is not None and sample.action_count <= MAX_MASKED_ACTIONS:
        actions = np.flatnonzero(sample.available.std(axis=0)).tolist()
        names += [f"available={log.labels[k]}" for k in actions]
        means += sample.available[:, actions].mean(axis=0).tolist()
    if sample.loggers is not None:
        groups["loggers"] = np.unique(sample.loggers)
        validate_level_count("loggers", len(groups["loggers"]))
    if (labels := log.segment_labels) is not None and not log.has_context_segments:
        groups["segments"] = np.unique(np.asarray(sample.segments))
    groups = {name: ids for name, ids in groups.items() if len(ids) > 1}
    for name, ids in groups.items():
        if name == "segments" and labels is not None:
            names += [f"{labels.name}={label}" for label in labels[ids]]
        else:
            names += [f"logger={index + 1}" for index in range(len(ids))]
        means += (np.unique(getattr(sample, name), return_counts=True)[1] / len(sample)).tolist()
    scales = np.sqrt(np.multiply(means, np.subtract(1, means)))
    return replace(
        derived,
        names=derived.names + names,
        scales=np.append(derived.scales, scales),
        masked_actions=tuple(actions),
        groups=groups,
    )


def _fit_context_features(log: Log, sample: EncodedBlock, uses_rewards: bool) -> DerivedFeatures:
    """Find the contexts with outliers, and the integer codes that affect actions or rewards."""
    numeric, names = log.encoding.numeric, log.encoding.get_names(True)
    means, scales = numeric.mean[numeric.varies], numeric.standard_deviation[numeric.varies]
    if sparse.issparse(sample.features) and len(means) > MAX_DENSE_COLUMNS:
        return NO_DERIVED_FEATURES
    extremes = (np.array([numeric.minimum, numeric.maximum])[:, numeric.varies] - means) / scales
    rows = np.random.default_rng(0).integers(len(sample), size=SCREENING_ROWS)
    screened = to_dense(sample.features[np.unique(rows)][:, : len(means)])
    winsorised, levels, level_names, level_scales = [], {}, [], []
    capacity = MAX_LAZY_LEVELS if log.lazy else MAX_LEVELS
    ordered = np.array(screened.T, order="C")
    ordered.sort(axis=1)
    for column, values in enumerate(ordered):
        distinct = values[np.append(True, values[1:] != values[:-1])]
        lower, upper = _compute_fences(distinct)
        has_outliers = extremes[0, column] < lower or extremes[1, column] > upper
        may_be_code = not log.has_propensities and _is_integer(
            distinct * scales[column] + means[column]
        )
        if not has_outliers and not may_be_code:
            continue
        values = to_dense(sample.features[:, [column]]).ravel()
        distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        if has_outliers and (entry := _winsorise(column, values, distinct)):
            winsorised.append(entry)
        max_levels = min(capacity, len(sample) / MIN_ROWS_PER_LEVEL)
        if (
            may_be_code
            and MIN_LEVELS <= len(distinct) <= max_levels
            and _is_code(codes, sample, uses_rewards)
        ):
            levels[column], frequencies = distinct, counts / len(sample)
            capacity -= len(distinct)
            originals = distinct * scales[column] + means[column]
            level_names += [f"{names[column]}={round(value)}" for value in originals]
            level_scales += np.sqrt(frequencies * (1 - frequencies)).tolist()
    return DerivedFeatures(
        [f"{names[entry.column]} (winsorised)" for entry in winsorised] + level_names,
        np.array([1.0] * len(winsorised) + level_scales),
        winsorised,
        levels,
    )


def _is_integer(distinct: Floats) -> bool:
    """One value may be fractional: the mean, which is imputed for missing values."""
    return bool(np.count_nonzero(np.abs(distinct - distinct.round()) > 1e-4) <= 1)


def _compute_fences(distinct: Floats) -> tuple[float, float]:
    """Quantiles of the distinct values ignore a missing-value code, however frequent it is."""
    if len(distinct) < 3:
        return -np.inf, np.inf
    if len(distinct) == 3:  # two values and one code
        span = np.diff(distinct).min() * 10 * FENCE_RANGES
        return distinct[1] - span, distinct[1] + span
    trimmed_count = -(-len(distinct) // 20)
    low, high = distinct[trimmed_count], distinct[-1 - trimmed_count]
    return low - FENCE_RANGES * (high - low), high + FENCE_RANGES * (high - low)


def _winsorise(column: int, values: Floats, distinct: Floats) -> _Winsorised | None:
    lower, upper = _compute_fences(distinct)
    lower, upper = distinct[(distinct >= lower) & (distinct <= upper)][[0, -1]]
    clipped = values.clip(lower, upper)
    if not 0 < (scale := float(clipped.std())) < MAX_WINSORISED_SCALE:
        return None
    return _Winsorised(column, lower, upper, float(clipped.mean()), scale)


def _is_code(codes: Integers, sample: EncodedBlock, uses_rewards: bool) -> bool:
    actions = np.argsort(-sample.sum_by_action(None), kind="stable")[: sample.action_count - 1]
    design_effect = sample.compute_design_effect()
    if _is_irregular(codes, [1.0 * (sample.actions == k) for k in actions[:10]], design_effect):
        return True
    is_testable = uses_rewards and int(codes.max()) >= MIN_REWARD_LEVELS
    return is_testable and _is_irregular(codes, [sample.rewards], design_effect)


def _is_irregular(codes: Integers, responses: list[Floats], design_effect: float) -> bool:
    """Test whether mean responses differ between adjacent values, as no smooth trend does."""
    counts, statistic = np.bincount(codes), 0.0
    for response in responses:
        variances = design_effect * response.var() * (1 / counts[1:] + 1 / counts[:-1])
        differences = np.diff(np.bincount(codes, response) / counts)
        # The cap keeps a few thresholds or outliers from passing the test.
        statistic += (
            np.minimum(differences**2 / (variances + 1e-300), 9).sum() if variances.all() else 0
        )
    term_count = len(responses) * (len(counts) - 1)
    # Adjacent differences are correlated, which raises each term's variance from 2 to 3.
    return bool(statistic - term_count > LEVEL_Z_THRESHOLD * np.sqrt(3 * term_count))
