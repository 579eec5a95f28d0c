"""Detection of Dask shuffles, and a row order that does not depend on them.

Dask's disk and peer-to-peer shuffles, which `merge`, `set_index` and `sort_values` use, order the
rows of a partition by the time at which they arrive. Two computations give different orders.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Integers
from balancing.data.log_block import LogBlock
from balancing.errors import InputError

SHUFFLE_OUTPUT_REGEX = re.compile(r"(diskshuffle|p2pshuffle|hashjoinp2p)-")
SHUFFLE_BARRIER_PREFIXES = ("zpartd-", "shuffle-barrier-")
PERSIST_HINT = (
    "Call frame = frame.persist(), or write the frame to Parquet and read it back, and then "
    "select every column from that frame."
)


def find_shuffles(partition: Any) -> frozenset[str]:
    """Return the names of the shuffles that run whenever a delayed `partition` is computed."""
    names = {str(key[0] if isinstance(key, tuple) else key) for key in partition.__dask_graph__()}
    # A persisted shuffle keeps the name of its output, but has no barrier task.
    if not any(name.startswith(SHUFFLE_BARRIER_PREFIXES) for name in names):
        return frozenset()
    return frozenset(filter(SHUFFLE_OUTPUT_REGEX.match, names))


def hash_rows(block: LogBlock) -> Integers:
    """Hash the values of each row, without its index."""
    contexts = block.contexts
    if not isinstance(contexts, pd.DataFrame):  # a fixed projection, since it may be sparse
        factors = np.random.default_rng(0).random(contexts.shape[1])
        contexts = pd.DataFrame((contexts * factors).sum(axis=1))
    columns = {name: block.get_values(name) for name in block.columns}
    for name, values in columns.items():
        if values.ndim == 2:
            columns[name] = pd.util.hash_pandas_object(pd.DataFrame(values), index=False).to_numpy()
    if contexts.shape[1]:
        columns["contexts"] = pd.util.hash_pandas_object(contexts, index=False).to_numpy()
    return pd.util.hash_pandas_object(pd.DataFrame(columns), index=False).to_numpy()


def compute_checksum(block: LogBlock) -> dict[int, int]:
    """Map the block's first row id to a hash of its rows that does not depend on their order."""
    return {block.locator.first_row_id: int(hash_rows(block).sum())}


def compute_canonical_order(block: LogBlock, checksums: dict[int, int]) -> Integers:
    """Return the indices that sort the rows by hash, so that every pass assigns the same folds.

    Raises `InputError` if the rows differ from those that `checksums` were computed from.
    """
    hashes = hash_rows(block)
    if int(hashes.sum()) != checksums[block.locator.first_row_id]:
        raise InputError(
            "The partitions of contexts have different rows in each computation, because a step "
            f"after a Dask merge or shuffle depends on the row order. {PERSIST_HINT}"
        )
    return np.argsort(hashes, kind="stable")
