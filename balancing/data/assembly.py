"""Per-row values of all blocks as one column, in the log's row order."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Floats
from balancing.data.log import Log
from balancing.data.log_block import LogBlock
from balancing.data.shuffles import PERSIST_HINT, compute_canonical_order
from balancing.errors import InputError


def assemble_column(log: Log, blocks: Any, name: str) -> Any:
    """Concatenate per-row values in the log's row order.

    Parameters
    ----------
    log : Log
    blocks : BlockCollection of ndarray
        One number for each row of each `EncodedBlock`.
    name : str
        The name of the Dask Series.

    Returns
    -------
    ndarray or Dask Series of shape (n,)
        A Dask Series if the log is lazy.

    Raises
    ------
    InputError
        If Dask shuffles the rows, and no named, unique index identifies them.
    """
    if not log.lazy:
        return blocks.block
    if log.checksums is not None:
        if log.dask_frame is None or log.dask_frame.index.name is None:
            raise _build_row_order_error(name)
        blocks = blocks.map(partial(_restore_row_order, name, log.checksums), log.blocks)
    attach_index = partial(_attach_index, name, log.dask_frame is not None)
    return blocks.map(attach_index, log.blocks).to_dask_series(name, log.dask_frame)


def _build_row_order_error(name: str) -> InputError:
    return InputError(
        f"The column {name!r} cannot be paired with the log's rows: after a Dask merge or shuffle, "
        f"their order differs in each computation, and they have no unique index. {PERSIST_HINT}"
    )


def _restore_row_order(
    name: str, checksums: dict[int, int], values: Floats, block: LogBlock
) -> Floats:
    if block.index is None or not block.index.is_unique:
        raise _build_row_order_error(name)
    return values[np.argsort(compute_canonical_order(block, checksums))]


def _attach_index(name: str, use_frame_index: bool, values: Floats, block: LogBlock) -> pd.Series:
    start = block.locator.first_row_id
    index = block.index if use_frame_index else range(start, start + len(block))
    return pd.Series(values, index, name=name)
