"""Bounded, order-independent summaries of hashed rows. Saved policies depend on these hashes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from balancing._arrays import Floats, Integers
from balancing.data.hashing import get_float_bits, hash_contexts, hash_labels, mix_bits
from balancing.data.log_block import LogBlock

MAX_TRAINING_ENTRIES = 2048  # of each table that a policy stores
MAX_EVALUATION_ENTRIES = 65_536
HASH_COUNT = 2**32


@dataclass(frozen=True, eq=False)
class CountTable:
    """The decision count of each pair of 32-bit hashes, a stratum and an outcome.

    Attributes
    ----------
    keys : ndarray of uint64
        Sorted, with the stratum in the high bits.
    counts : ndarray
    limit : int
        Only strata below it are listed, so that two tables sample the same strata.
    checksum : int
        The sum of the hashes of all decisions, listed or not, modulo 2⁶⁴.
    """

    keys: Integers
    counts: Floats
    limit: int
    checksum: int

    @classmethod
    def from_rows(cls, strata: Integers, outcomes: Integers, counts: Floats, size: int) -> Self:
        """Count rows by their 64-bit hashes, in at most `size` entries."""
        keys = (mix_bits(strata) >> 32 << 32) | (mix_bits(outcomes) >> 32)
        checksum = int(mix_bits(keys) @ counts.astype(np.uint64))
        return cls._aggregate(keys, counts, HASH_COUNT, checksum, size)

    @classmethod
    def _aggregate(
        cls, keys: Integers, counts: Floats, limit: int, checksum: int, size: int
    ) -> Self:
        keys, codes = np.unique(keys, return_inverse=True)
        limit = min(limit, int(keys[size] >> 32)) if len(keys) > size else limit
        is_listed = keys >> 32 < limit
        return cls(keys[is_listed], np.bincount(codes, counts)[is_listed], limit, checksum)

    def __add__(self, other: CountTable) -> CountTable:
        return self._aggregate(
            np.append(self.keys, other.keys),
            np.append(self.counts, other.counts),
            min(self.limit, other.limit),
            (self.checksum + other.checksum) % 2**64,
            MAX_EVALUATION_ENTRIES,
        )


@dataclass(frozen=True, eq=False)
class RowSketch:
    """Count tables of a set of rows. `+` merges the sketches of two blocks.

    Attributes
    ----------
    tables : dict of str to CountTable
        "actions" by context, and "rows", which has the rewards by context and action.
        Where only contexts are known, the one table is "contexts".
    metric : str
        The name of the metric.
    source_checksums : tuple of int
        The checksums of the log that the rows were selected from, if known.
    """

    tables: dict[str, CountTable]
    metric: str = ""
    source_checksums: tuple[int, ...] = ()

    def __add__(self, other: RowSketch) -> RowSketch:
        names = self.tables.keys() & other.tables.keys()
        return RowSketch({k: self.tables[k] + other.tables[k] for k in names}, self.metric)


def sketch_contexts(contexts: Any, size: int = MAX_TRAINING_ENTRIES) -> RowSketch:
    """Summarise validated contexts without their actions and rewards."""
    hashes = hash_contexts(contexts)
    table = CountTable.from_rows(hashes, np.zeros_like(hashes), np.ones(len(hashes)), size)
    return RowSketch({"contexts": table})


def sketch_rows(contexts: Any, block: LogBlock, size: int = MAX_TRAINING_ENTRIES) -> RowSketch:
    """Summarise the decisions of `block`, with `contexts` as a learner sees them."""
    rows, values, counts = _expand_decisions(block)
    rewards = get_float_bits(values).astype(np.uint64)
    hashes, actions = hash_contexts(contexts)[rows], hash_labels(block.labels)[block.codes[rows]]
    tables = {
        "actions": CountTable.from_rows(hashes, actions, counts, size),
        "rows": CountTable.from_rows(mix_bits(hashes) + actions, rewards, counts, size),
    }
    return RowSketch(tables, str(block.metric.name))


def _expand_decisions(block: LogBlock) -> tuple[Integers, Floats, Floats]:
    """Return the row index, the reward before costs and the count of each group of decisions."""
    rows = np.arange(len(block))
    means = block.rewards
    if (variances := block.reward_variances) is None:
        return rows, means, np.ones(len(block))
    counts = block.columns["counts"].round()
    is_binary = (variances > 0) & np.isclose(variances, means * (1 - means), rtol=1e-6, atol=0)
    successes = np.round(means * counts * is_binary)
    # The decisions of any other row with a variance are unknown, so it counts as one.
    others = np.where(is_binary | (variances == 0), counts - successes, 1)
    values, counts = np.append(means * ~is_binary, np.ones(len(rows))), np.append(others, successes)
    return np.tile(rows, 2)[counts > 0], values[counts > 0], counts[counts > 0]
