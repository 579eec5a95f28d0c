"""Detection of duplicated rows, such as those of a join, which are not independent observations."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from balancing._arrays import Integers, to_dense
from balancing.data.encoded_block import EncodedBlock

MIN_PAIRS = 20
MAX_RELATIVE_DISAGREEMENT = 0.1  # of its expectation for independent rewards
MIN_REPEATED_SHARE = 0.05  # of the distinct rewards


def has_duplicated_rows(sample: EncodedBlock) -> bool:
    """Return whether identical rows are more frequent than repeated contexts explain."""
    first_feature = np.sort(to_dense(sample.features[:, :1]).ravel())
    if first_feature.size and np.diff(first_feature).all():  # all rows differ
        return False
    context_keys = _hash_contexts(sample)
    if (context_pairs := _count_pairs(context_keys)) < MIN_PAIRS:
        return False
    row_keys = _hash_rows(sample, context_keys)
    identical_pairs, reward_codes = _count_pairs(row_keys), pd.factorize(sample.rewards)[0]
    if identical_pairs < MIN_PAIRS or len(pd.unique(row_keys)) < MIN_PAIRS:
        return False
    # Independent rows with equal contexts would sometimes differ in their action or reward.
    reward_shares = np.bincount(reward_codes) / len(sample)
    expected = context_pairs * (1 - reward_shares @ reward_shares)
    observed = context_pairs - identical_pairs
    if expected >= MIN_PAIRS / 2 and observed < MAX_RELATIVE_DISAGREEMENT * expected:
        return True
    return _has_exclusive_rewards(
        reward_codes, row_keys, context_keys + sample.actions.astype(np.uint64)
    )


def _has_exclusive_rewards(reward_codes: Integers, row_keys: Integers, cell_keys: Integers) -> bool:
    """With discrete contexts: a reward that repeats by chance would do so in other cells too.

    A cell is a combination of contexts and an action.
    """
    cell_shares = np.bincount(pd.factorize(cell_keys)[0]) / len(cell_keys)
    is_repeated = np.bincount(reward_codes) > 1
    is_exclusive = np.bincount(reward_codes[~pd.Index(row_keys).duplicated()]) == 1
    # A reward that the cell determines, such as a price, is exclusive without being a copy.
    is_testable = len(is_repeated) > 2 * len(cell_shares) and cell_shares @ cell_shares < 0.6
    is_frequent = is_repeated.sum() >= max(MIN_PAIRS, MIN_REPEATED_SHARE * len(is_repeated))
    return bool(is_testable and is_frequent and is_exclusive[is_repeated].mean() > 0.95)


def cluster_duplicates(block: EncodedBlock) -> EncodedBlock:
    """Make each set of identical rows one cluster, for the folds and for the variance."""
    keys = _hash_rows(block, _hash_contexts(block))
    return replace(block, clusters=keys, unit_ids=keys)


def group_aggregated_rows(block: EncodedBlock) -> EncodedBlock:
    """Give aggregated rows with equal contexts one fold, and so the same predictions."""
    if block.counts is None or block.clusters is not None:
        return block
    return replace(
        block, unit_ids=np.where(block.counts > 1, _hash_contexts(block), block.unit_ids)
    )


def _hash_contexts(block: EncodedBlock) -> Integers:
    features, rng = block.features, np.random.default_rng(0)
    if sparse.issparse(features):  # a CSR product sums each row in the same order
        return pd.util.hash_array(features @ rng.random(features.shape[1]))
    # Integer arithmetic, unlike BLAS, does not depend on a row's position in memory.
    bits = np.ascontiguousarray(features + 0.0).view(np.uint32)
    multipliers = rng.integers(2**63, size=bits.shape[1], dtype=np.uint64) * np.uint64(
        2
    ) + np.uint64(1)
    return pd.util.hash_array(np.einsum("ij,j->i", bits, multipliers))


def _hash_rows(block: EncodedBlock, context_keys: Integers) -> Integers:
    keys = pd.util.hash_array(context_keys + block.actions.astype(np.uint64))
    return pd.util.hash_array(keys ^ pd.util.hash_array(block.rewards + 0.0))


def _count_pairs(keys: Integers) -> float:
    counts = np.bincount(pd.factorize(keys)[0])
    return float(counts @ (counts - 1) / 2)
