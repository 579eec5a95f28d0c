"""False verdicts in A/A tests that are read on each of 14 days, with and without `sequential`."""

from dataclasses import replace
from functools import partial

import numpy as np
import scenarios
from real_tables import load_real_table
from timing import print_header, print_row

import balancing as bl
from balancing.inference.confidence import Confidence

LOOK_COUNT, DAILY_ROW_COUNT = 14, 300
ESTIMATORS = {"blind": bl.FCB(reward_model=None, solver="newton"), "default": bl.FCB()}


def sample_test(name, random_state):
    rng, (contexts, outcome) = np.random.default_rng(random_state), load_real_table(name)
    rows = rng.permutation(len(outcome))[: LOOK_COUNT * DAILY_ROW_COUNT]
    actions, propensities = rng.integers(2, size=len(rows)), np.full(len(rows), 0.5)
    return bl.Log(contexts.iloc[rows].reset_index(drop=True), actions, outcome[rows], propensities)


def measure_looks(estimator, log):
    is_significant = np.zeros(2, bool)
    for day in range(1, LOOK_COUNT + 1):
        prefix = log.take(np.arange(len(log)) < day * DAILY_ROW_COUNT)
        fixed = bl.estimate_effect(prefix, 1, 0, estimator=estimator)
        sequential = replace(fixed, confidence=Confidence(fixed.level, is_sequential=True))
        is_significant |= [np.prod(each.interval) > 0 for each in (fixed, sequential)]
    return [dict(zip(("fixed", "sequential"), is_significant, strict=True))]


def main():
    options = scenarios.parse_arguments(__doc__, default_runs=100)
    factories = {name: partial(sample_test, name) for name in ("CPS", "NMES", "Hillstrom")}
    for family in options.families or ESTIMATORS:
        print_header(family, "Fixed interval", "Sequential")
        measure = partial(measure_looks, ESTIMATORS[family])
        for name, records in scenarios.run_replications(measure, factories, options):
            print_row(name, *(f"{share:.1%}" for share in records.mean()))


if __name__ == "__main__":
    main()
