"""The candidate splits of each context, as subsets of its bins."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Floats, Integers, to_dense
from balancing.data.contexts import compute_context_statistics, split_contexts
from balancing.data.encoding import encode_levels
from balancing.data.labels import sort_labels
from balancing.data.locator import RowLocator

MAX_EXHAUSTIVE_LEVELS = 8  # up to this count, all subsets of the levels are candidates
MAX_LEVEL_BINS = 64  # the rarest levels share the last bin
MAX_ORDERED_SUBSETS = 128


@dataclass(frozen=True, eq=False)
class BinnedColumn:
    """One context on the training rows."""

    index: int  # among the contexts
    values: np.ndarray  # by row: the number, or the index into `levels`
    codes: Integers  # by row: the bin
    masks: np.ndarray  # (splits, bins): whether the split sends the bin left
    levels: list[Hashable] | None = None  # of a text context. A missing value is the level None


def bin_contexts(
    contexts: Any, scores: Floats, counts: Floats, max_bins: int
) -> list[BinnedColumn]:
    """Bin every context that varies. `scores` is (n, K), already multiplied by the row weights."""
    matrix, categorical = split_contexts(contexts, RowLocator())
    columns = [
        _bin_levels(j, categorical[j], scores, counts)
        if j in categorical
        else _bin_numbers(j, to_dense(matrix[:, [j]]).ravel(), counts, max_bins)
        for j in range(matrix.shape[1])
    ]
    return [column for column in columns if len(column.masks)]


def _bin_numbers(index: int, values: Floats, counts: Floats, max_bins: int) -> BinnedColumn:
    """Split at every value or at quantiles, with missing values on either side or alone."""
    is_missing = np.isnan(values)
    edges, inverse = np.unique(values[~is_missing], return_inverse=True)
    if len(edges) > max_bins:
        cumulative = np.bincount(inverse, counts[~is_missing]).cumsum()
        ranks = np.searchsorted(cumulative, cumulative[-1] * np.arange(1, max_bins) / max_bins)
        # If the maximum is a quantile, the split below it is the only one that isolates it.
        edges = edges[np.unique([*np.minimum(ranks, len(edges) - 2), len(edges) - 1])]
    masks = np.tri(len(edges), len(edges) + is_missing.any(), dtype=bool)
    if is_missing.any():
        missing_left = masks[:-1] | (np.arange(len(edges) + 1) == len(edges))
        masks = np.vstack([masks, missing_left])
    else:
        masks = masks[:-1]
    return BinnedColumn(index, values, np.searchsorted(edges, values), masks)  # NaN sorts last


def _bin_levels(index: int, column: pd.Series, scores: Floats, counts: Floats) -> BinnedColumn:
    statistics = compute_context_statistics(column.to_frame(), RowLocator())
    levels = sort_labels(statistics.merge_level_spellings().level_counts.get(0, {}))
    values = encode_levels(column, levels)
    if (values < 0).any():
        values, levels = np.where(values < 0, len(levels), values), [*levels, None]
    ranks = np.argsort(np.argsort(-np.bincount(values, counts), kind="stable"))
    codes = np.minimum(ranks, MAX_LEVEL_BINS - 1)[values]
    bin_count = min(len(levels), MAX_LEVEL_BINS)
    if bin_count <= MAX_EXHAUSTIVE_LEVELS:
        subsets = np.arange(1, 2 ** (bin_count - 1))
        masks = (subsets[:, None] >> np.arange(bin_count)) % 2 == 1
    else:
        sums = np.column_stack([np.bincount(codes, values) for values in scores.T])
        masks = _select_level_subsets(sums, np.bincount(codes, counts))
    return BinnedColumn(index, values, codes, masks, levels)


def _select_level_subsets(sums: Floats, sizes: Floats) -> np.ndarray:
    """Return single bins, and subsets of bins in the order of a difference between two actions.

    The bins on which one action beats another are the optimal split for that pair, so the optimal
    single split is among the candidates unless `min_samples_leaf` excludes it.
    """
    bin_count = len(sums)
    actions = np.unique([*sums.argmax(axis=1), *np.argsort(-sums.sum(axis=0))[:MAX_LEVEL_BINS]])
    first, second = (actions[indices] for indices in np.triu_indices(len(actions), 1))
    differences = (sums[:, first] - sums[:, second]).T
    pair_values = np.maximum(sums[:, first], sums[:, second]).sum(axis=0)
    differences = differences[np.argsort(-pair_values, kind="stable")[: MAX_ORDERED_SUBSETS // 2]]
    ranks = (differences / sizes).argsort(axis=1).argsort(axis=1)
    prefixes = (ranks[:, None] < np.arange(1, bin_count)[:, None]).reshape(-1, bin_count)
    ordered = np.vstack([differences > 0, prefixes])[:MAX_ORDERED_SUBSETS]
    masks = np.vstack([np.eye(bin_count, dtype=bool), ordered])
    masks = np.unique(masks ^ masks[:, -1:], axis=0)  # a subset and its complement are one split
    return masks[masks.any(axis=1)]
