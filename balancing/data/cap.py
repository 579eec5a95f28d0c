"""The cap of a metric at a quantile, which a lazy log finds without sorting its rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from balancing._arrays import Floats
from balancing._validation import validate_number
from balancing.data.log import Log
from balancing.data.log_block import Cap, LogBlock
from balancing.errors import InputError

DIGIT_BITS = 16  # each pass over the rewards fixes this many bits of the quantile
SIGN_BIT = np.uint64(1 << 63)


def apply_cap(log: Log, quantile: float | None) -> Log:
    """Return a view of `log` whose rewards are capped at `quantile`, if that is given."""
    if quantile is None:
        return log
    if log.metric.ratio is not None:
        raise InputError("cap does not apply to a Ratio. Cap its numerator in the log instead.")
    metric = replace(log.metric, cap=compute_cap(log, quantile))
    return log.replace_rewards(partial(replace, metric=metric), metric)


def compute_cap(log: Log, quantile: float) -> Cap:
    """Return the least reward that has the share `quantile` of the weight at or below it."""
    validate_number("cap", quantile, minimum=0, maximum=1, exclusive=True)
    if log.has_column("counts"):
        raise InputError(
            "cap needs the reward of each decision, and a log with counts has only their means. "
            "Cap the rewards before aggregating them."
        )
    statistics, key = log.reward_statistics, 0
    remaining = quantile * float(statistics.count) * (1 - 1e-12)  # despite the sums' rounding
    for shift in range(64 - DIGIT_BITS, -1, -DIGIT_BITS):  # radix selection
        totals = np.append(0, log.blocks.sum(partial(_sum_by_digit, key, shift)).cumsum())
        digit = int(np.searchsorted(totals, min(remaining, totals[-1]))) - 1
        key, remaining = key << DIGIT_BITS | digit, remaining - totals[digit]
    bits = np.uint64(key)
    value = float((bits ^ SIGN_BIT if bits & SIGN_BIT else ~bits).view(np.float64))
    if statistics.varies and value <= statistics.minimum:
        raise InputError(
            f"cap is {quantile:g}, but at least that share of {log.metric.name!r} is at its "
            f"minimum of {value:g}, so all rewards would be equal. Pass a higher quantile."
        )
    return Cap(quantile, value)


def _sum_by_digit(prefix: int, shift: int, block: LogBlock) -> Floats:
    """Sum the weights by the next digit of the rewards' sort keys, among those with `prefix`."""
    bits = np.ascontiguousarray(block.rewards, np.float64).view(np.uint64)
    prefixes, digits = np.divmod(
        np.where(bits & SIGN_BIT, ~bits, bits | SIGN_BIT) >> shift, 2**DIGIT_BITS
    )
    return np.bincount(digits.astype(int), block.row_weights * (prefixes == prefix), 2**DIGIT_BITS)
