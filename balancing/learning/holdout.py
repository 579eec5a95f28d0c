"""Selection of held-out rows, so that a policy is not evaluated on its training data."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from balancing._arrays import Floats
from balancing._validation import validate_number
from balancing.data.blocks import BlockCollection
from balancing.data.log import Log
from balancing.data.units import assign_units, rank_units
from balancing.errors import InputError

MIN_AGGREGATED_ROWS = 100  # effective rows, if they cannot be split by decisions


class LogSplit(NamedTuple):
    training: Log
    held_out: Log
    is_held_out: np.ndarray  # by row: whether none of its decisions is in `training`
    held_out_counts: Floats | None = None  # by row, if the decisions of a row were split

    def select_held_out(self, view: Log) -> Log:
        """Return the held-out decisions of `view`, which is another metric of the split log.

        An aggregated row does not say which decisions had which value of that metric, so its
        held-out decisions get the mean of the whole row.
        """
        if (counts := self.held_out_counts) is not None:
            return _replace_columns(view, counts=counts).take(counts > 0)
        if self.held_out.has_column("clusters") and view.clusters is None:
            view = _cluster_by_row(view)
        return view.take(self.is_held_out)


def split_log(log: Log, fraction: float, random_state: int) -> LogSplit:
    """Hold out `fraction` of the units, or of the decisions of aggregated rows,."""
    validate_number("holdout", fraction, minimum=0, maximum=1, exclusive=True)
    log = assign_units(log)
    counts, variances = log.block.columns.get("counts"), log.block.reward_variances
    if counts is not None and variances is not None and log.clusters is None and counts.max() > 1:
        means = log.block.rewards
        is_binary = np.isclose(variances, means * (1 - means), rtol=1e-6, atol=0)
        if (is_binary | (variances == 0)).all():
            return _split_decisions(log, means, variances > 0, fraction, random_state)
        if (row_count := counts.sum() ** 2 / (counts @ counts)) < MIN_AGGREGATED_ROWS:
            raise InputError(
                "counts with rewards other than 0 and 1 can be held out only as entire rows, and "
                f"the log has {row_count:.0f} effective rows of the {MIN_AGGREGATED_ROWS} "
                "required. Aggregate less, or fit the learner and evaluate it on another log."
            )
        log = _cluster_by_row(log)
    is_held_out = select_holdout_rows(log, fraction, random_state)
    return LogSplit(log.take(~is_held_out), log.take(is_held_out), is_held_out)


def _cluster_by_row(log: Log) -> Log:
    """The decisions of a row are held out together, so the interval treats it as a cluster."""
    return _replace_columns(log, clusters=np.arange(log.row_count, dtype=np.uint64))


def _split_decisions(
    log: Log, means: Floats, varies: np.ndarray, fraction: float, random_state: int
) -> LogSplit:
    """Hold out each decision independently. Where a row's reward `varies`, it is 0 or 1."""
    counts, codes = log.block.columns["counts"], log.block.codes
    successes = np.round(means * counts * varies)
    outcomes = np.array([successes, counts - successes]).astype(int)
    held_out = np.random.default_rng(random_state).binomial(outcomes, fraction)
    for code in np.flatnonzero(np.bincount(codes, held_out.sum(axis=0)) == 0):
        row = np.argmax(np.where(codes == code, counts, -1))  # every action needs a held-out row
        held_out[:, row] = outcomes[:, row]
    training = outcomes - held_out
    if not training.any():
        raise _build_size_error(fraction, f"{counts.sum():,.0f} decisions")

    def build_part(part: np.ndarray) -> Log:
        sizes = part.sum(axis=0).astype(float)
        rewards = np.where(varies, part[0] / sizes.clip(1), means)
        variances = rewards * (1 - rewards) * varies
        replaced = _replace_columns(log, counts=sizes, rewards=rewards, reward_variances=variances)
        return replaced.take(sizes > 0)

    parts = build_part(training), build_part(held_out)
    return LogSplit(*parts, ~training.any(axis=0), held_out.sum(axis=0).astype(float))


def _replace_columns(log: Log, **columns: Any) -> Log:
    """Return a copy of a log of one metric, with other validated values in `columns`."""
    block = replace(log.block, columns={**log.block.columns, **columns})
    changed = log.replace_blocks(BlockCollection(block), columns)
    changed.metric_names = [log.metric.name]
    return changed


def _build_size_error(fraction: float, size: str) -> InputError:
    return InputError(
        f"The log is too small: holdout={fraction} leaves none of its {size} for training. "
        "Log more rows."
    )


def select_holdout_rows(log: Log, fraction: float, random_state: int) -> np.ndarray:
    """Select entire units at random, including at least one row of every action.

    Parameters
    ----------
    log : Log
        A log in memory.
    fraction : float
        The fraction of the independent units to hold out, in (0, 1).
    random_state : int

    Returns
    -------
    ndarray of bool, of shape (n,)
        True for the held-out rows.

    Raises
    ------
    InputError
        If no training row would remain.
    """
    ranks = rank_units(log, random_state)
    is_held_out = np.arange(ranks.max() + 1) < fraction * (ranks.max() + 1)
    is_held_out[pd.Series(ranks).groupby(log.block.codes).min()] = True
    if is_held_out.all():
        raise _build_size_error(fraction, f"{log.row_count:,} rows")
    return is_held_out[ranks]
