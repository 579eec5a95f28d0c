"""Detection of totals rows, which spreadsheets and reports add to a table."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from balancing._arrays import Floats, Integers

TOTAL_LABEL = re.compile(
    r"\b(?:(?:sub)?tota(?:l|ls|le|al|ux)|sum|summe|gesamt\w*|average|mean)\b|合计|合計|итого",
    re.IGNORECASE,
)
MIN_UNLABELLED_ROWS = 10  # in fewer rows, a reward may equal the others' sum by coincidence
SUM_TOLERANCE = 1e-4  # relative; a displayed total is rounded


def find_totals_row(
    contexts: pd.DataFrame,
    labels: list[Hashable],
    codes: Integers,
    rewards: Floats,
    are_counts: bool = False,
) -> int | None:
    """Return the index of a row of one file that summarises other rows, if there is one.

    A totals row without an action is not detected here, because validation rejects it.

    Parameters
    ----------
    contexts : DataFrame of shape (n, d)
    labels : list
        The action labels.
    codes : ndarray of shape (n,)
        Each row's index into `labels`.
    rewards : ndarray of shape (n,)
    are_counts : bool, default False
        Whether `rewards` holds the counts of an aggregated log. By design, one arm may have the
        mean or the sum of the others' counts, so only a labelled sum is then a total.

    Returns
    -------
    int or None
        A row whose action is a word such as "Total", and which either lacks a context that the
        ordinary rows all have, or is the only row of that action and has the sum or mean of their
        rewards. Otherwise, a last row with a unique action and the sum of the other rewards.
    """
    if len(codes) < 3:
        return None
    counts = np.bincount(codes, minlength=len(labels))
    is_total = np.array([_is_total_label(label) for label in labels])
    if 0 < counts[is_total].sum() < len(codes) / 2:
        is_candidate = is_total[codes]
        is_missing = contexts.isna().to_numpy()
        lacks_context = is_missing[:, ~is_missing[~is_candidate].any(axis=0)].any(axis=1)
        for code in np.unique(codes[is_candidate]):
            rows = np.flatnonzero(codes == code)
            is_sum, is_mean = _match_aggregates(rewards[rows[0]], rewards[~is_candidate])
            is_aggregate = len(rows) == 1 and (is_sum or (is_mean and not are_counts))
            if is_aggregate or lacks_context[rows].all():
                return int(rows[0])
    last_reward, other_rewards = rewards[-1], rewards[:-1]
    if counts[codes[-1]] == 1 and last_reward not in other_rewards:
        is_sum, _ = _match_aggregates(last_reward, other_rewards)
        is_large = not are_counts and np.count_nonzero(other_rewards) >= MIN_UNLABELLED_ROWS
        if is_sum and (is_large or any(map(_is_total_label, contexts.iloc[-1]))):
            return len(codes) - 1
    return None


def _is_total_label(value: object) -> bool:
    return isinstance(value, str) and TOTAL_LABEL.search(value) is not None


def _match_aggregates(value: float, rewards: Floats) -> np.ndarray:
    """Return whether a nonzero `value` is the sum of `rewards`, and whether it is their mean."""
    return np.isclose(value, [rewards.sum(), rewards.mean()], SUM_TOLERANCE, 0) & (value != 0)
