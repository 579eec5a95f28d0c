"""Detection of duplicated rows, such as those of a join, which are not independent observations."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from balancing._arrays import Integers
from balancing.data.hashing import hash_contexts, hash_labels, mix_bits
from balancing.data.log_block import LogBlock

MAX_TESTED_ROWS = 200_000
MIN_PAIRS = 20
MAX_RELATIVE_DISAGREEMENT = 0.1  # of its expectation for independent rewards
MIN_REPEATED_FRACTION = 0.05  # of the distinct rewards


def _hash_fields(block: LogBlock) -> Integers:
    """Return the (3, n) hashes of each row's contexts, its action, and all its outcomes."""
    outcomes: Integers = np.zeros(len(block), np.uint64)
    columns = [block.columns[name] for name in ("rewards", "counts") if name in block.columns]
    for column in np.column_stack(columns).T:
        outcomes = mix_bits(outcomes ^ (column + 0.0).view(np.uint64))
    actions = hash_labels(block.labels)[block.codes]
    return np.array([mix_bits(hash_contexts(block.contexts)), actions, outcomes])


def _combine_hashes(contexts: Integers, actions: Integers, outcomes: Integers) -> Integers:
    return mix_bits(mix_bits(contexts + actions) ^ outcomes)


def hash_rows(block: LogBlock) -> Integers:
    """Return an id that identical rows have in common."""
    return _combine_hashes(*_hash_fields(block))


@dataclass(frozen=True, eq=False)
class RowHashes:
    """The rows with the least context hashes, and so with all their copies. `+` merges blocks."""

    fields: Integers

    @classmethod
    def from_block(cls, block: LogBlock) -> RowHashes:
        return cls._truncate(_hash_fields(block))

    @classmethod
    def _truncate(cls, fields: Integers) -> RowHashes:
        if fields.shape[1] > MAX_TESTED_ROWS:
            fields = fields[:, np.argpartition(fields[0], MAX_TESTED_ROWS)[:MAX_TESTED_ROWS]]
        return cls(fields)

    def __add__(self, other: RowHashes) -> RowHashes:
        return self._truncate(np.hstack([self.fields, other.fields]))

    def has_duplicates(self) -> bool:
        """Return whether identical rows are more frequent than repeated contexts explain."""
        contexts, actions, outcomes = self.fields
        if (context_pairs := _count_pairs(contexts)) < MIN_PAIRS:
            return False
        row_keys, reward_codes = _combine_hashes(*self.fields), pd.factorize(outcomes)[0]
        identical_pairs = _count_pairs(row_keys)
        if identical_pairs < MIN_PAIRS or len(pd.unique(row_keys)) < MIN_PAIRS:
            return False
        # Independent rows with equal contexts would sometimes differ in their action or reward.
        frequencies = np.bincount(reward_codes) / len(contexts)
        expected = context_pairs * (1 - frequencies @ frequencies)
        observed = context_pairs - identical_pairs
        if expected >= MIN_PAIRS / 2 and observed < MAX_RELATIVE_DISAGREEMENT * expected:
            return True
        return _has_exclusive_rewards(reward_codes, row_keys, contexts + actions)


def _has_exclusive_rewards(reward_codes: Integers, row_keys: Integers, cell_keys: Integers) -> bool:
    """With discrete contexts: a reward that repeats by chance would do so in other cells too.

    A cell is a combination of contexts and an action.
    """
    frequencies = np.bincount(pd.factorize(cell_keys)[0]) / len(cell_keys)
    is_repeated = np.bincount(reward_codes) > 1
    is_exclusive = np.bincount(reward_codes[~pd.Index(row_keys).duplicated()]) == 1
    # A reward that the cell determines, such as a price, is exclusive without being a copy.
    is_testable = len(is_repeated) > 2 * len(frequencies) and frequencies @ frequencies < 0.6
    is_frequent = is_repeated.sum() >= max(MIN_PAIRS, MIN_REPEATED_FRACTION * len(is_repeated))
    return bool(is_testable and is_frequent and is_exclusive[is_repeated].mean() > 0.95)


def _count_pairs(keys: Integers) -> float:
    counts = np.bincount(pd.factorize(keys)[0])
    return float(counts @ (counts - 1) / 2)
