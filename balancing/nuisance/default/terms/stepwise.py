"""Forward and backward stepwise regression on a Gram matrix, by the sweep operator."""

from collections.abc import Iterable

import numpy as np
from scipy.linalg.blas import dger

from balancing._arrays import Floats

RIDGE = 1e-4  # exceeds the rounding error of a float32 Gram matrix
MIN_PIVOT = 1e-3  # a candidate with less variance outside the model is collinear with it
HYSTERESIS = 0.5  # between the thresholds of entry and exit, which prevents cycling
MAX_STEPS = 300


def run_stepwise(
    gram: Floats, row_count: int, thresholds: Floats, initial: Iterable[int], max_size: int
) -> tuple[np.ndarray, Floats]:
    """Select the candidates whose squared t-statistic exceeds their threshold.

    Parameters
    ----------
    gram : ndarray of shape (m + 1, m + 1)
        Of m centred candidates of unit norm, and then the centred target.
    row_count : int
    thresholds : ndarray of shape (m,)
    initial : iterable of int
        The candidates of the starting model.
    max_size : int

    Returns
    -------
    is_selected : ndarray of bool, shape (m,)
    coefficients : ndarray
        The least-squares coefficients of the selected candidates.
    """
    count = len(thresholds)
    swept = np.array(gram, dtype=float, order="F")
    swept[np.arange(count), np.arange(count)] += RIDGE
    is_selected = np.zeros(count, bool)

    def toggle(index: int) -> None:
        column = swept[:, index].copy()
        pivot = column[index]
        dger(-1 / pivot, column, column, a=swept, overwrite_a=True)
        swept[:, index] = swept[index] = column / abs(pivot)
        swept[index, index] = -1 / pivot
        is_selected[index] ^= True

    for index in initial:
        if swept[index, index] > MIN_PIVOT / 2:
            toggle(index)
    for _ in range(MAX_STEPS if count else 0):
        pivots, size = swept.diagonal()[:count], int(is_selected.sum())
        variance = max(swept[count, count], 1e-9) / max(row_count - size - 1, 1)
        statistics = swept[:count, count] ** 2 / np.maximum(np.abs(pivots), 1e-12) / variance
        deficits = np.where(is_selected, thresholds - statistics, 0)
        ratios = np.where(~is_selected & (pivots > MIN_PIVOT), statistics / thresholds, 0)
        if deficits.max() > HYSTERESIS:
            toggle(int(deficits.argmax()))
        elif ratios.max() >= 1 and size < max_size:
            toggle(int(ratios.argmax()))
        else:
            break
    return is_selected, swept[:count, count][is_selected]
