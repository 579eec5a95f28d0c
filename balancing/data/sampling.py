"""The sample on which models are fitted: unweighted decisions, whatever the log's weights.

A row enters once for each multiple of a unit weight that it has. The learners and the tests of
the log therefore need no weights, and users' models need no `sample_weight` parameter.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from balancing._arrays import Floats, Integers
from balancing.data.encoded_block import EncodedBlock
from balancing.data.log import Log

SAMPLE_ROW_RANGE = (20_000, 200_000)
MAX_SAMPLE_ENTRIES = 10_000_000  # rows × (contexts + actions), within that range


def compute_sampling_rate(log: Log, uses_rewards: bool) -> float:
    """Return the expected number of sample rows for each unit of row weight."""
    width = len(log.context_names) + len(log.action_space)
    sample_size = float(np.clip(MAX_SAMPLE_ENTRIES / width, *SAMPLE_ROW_RANGE))
    return min(1 / compute_unit_weight(log, uses_rewards), sample_size / log.total_weight)


def compute_unit_weight(log: Log, uses_rewards: bool) -> float:
    """Return the mean sample weight: over the rewards' squared deviations, or over the log.

    A sample with one row for each such unit has a mean as precise as the log's, so its repeated
    rows do not look like more evidence than they are.
    """
    if (weighted := log.statistics.weighted) is None or not log.has_column("sample_weight"):
        return 1.0
    once, twice = log.reward_statistics, weighted.rewards_by_squared_weight
    if not (uses_rewards and once.varies):
        return log.weight_factor * float(twice.count / once.count)
    squares = twice.squared_deviations + twice.count * (twice.mean - once.mean) ** 2
    return log.weight_factor * float(squares / once.squared_deviations)


def draw_sample(block: EncodedBlock, rate: float) -> EncodedBlock:
    """Return a block without weights or counts, with `rate` times each row's weight in copies."""
    if rate >= 1 and not block.is_weighted:
        return block
    rng = np.random.default_rng(int(block.row_ids.min()) if len(block) else 0)
    if not block.is_weighted:
        return block.take(np.flatnonzero(rng.random(len(block)) < rate))
    copy_counts = np.floor(rate * block.row_weights + rng.random(len(block))).astype(int)
    indices = np.repeat(np.arange(len(block)), copy_counts)
    ranks = np.arange(len(indices)) - (copy_counts.cumsum() - copy_counts)[indices]
    sample = block.take(indices)
    rewards, unit_ids, clusters = sample.rewards, sample.unit_ids, sample.clusters
    if sample.counts is not None:
        ranks %= sample.counts.astype(int)
        rewards = _draw_rewards(sample, ranks, rng.random(len(block))[indices])
        if clusters is None:
            # Holding out a whole row would hide its action from the model of its contexts.
            unit_ids = np.where(ranks > 0, sample.row_ids ^ pd.util.hash_array(ranks), unit_ids)
    if clusters is None and sample.sample_weights is not None:
        clusters = unit_ids  # the copies of one decision are dependent
    return replace(
        sample,
        rewards=rewards,
        unit_ids=unit_ids,
        clusters=clusters,
        sample_weights=None,
        counts=None,
        reward_support=None,
    )


def _draw_rewards(sample: EncodedBlock, ranks: Integers, offsets: Floats) -> Floats:
    """Spread the two values of each row's support over its decisions, keeping the row's mean."""
    assert sample.reward_support is not None
    (low, high), shares = sample.reward_support.T, sample.upper_shares
    is_high = np.floor((ranks + 1) * shares + offsets) > np.floor(ranks * shares + offsets)
    return np.where(is_high, high, low)
