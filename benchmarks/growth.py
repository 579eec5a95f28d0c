"""RMSE by sample size, when both the rewards and the logging policy are non-linear."""

from functools import partial

import numpy as np
import scenarios
from timing import print_header, print_row

import balancing as bl

ROW_COUNTS = (1_000, 3_000, 10_000, 30_000, 100_000)
CONFIGURATIONS = {  # name: (has_propensities, estimator)
    "default, unknown": (False, bl.FCB()),
    "default, logged": (True, bl.FCB()),
    "no reward model, unknown": (False, bl.FCB(reward_model=None)),
}


def measure_errors(trial):
    """Return the error of each of `CONFIGURATIONS`, as one record."""
    estimates = {
        name: bl.evaluate(trial.log(propensities=has_propensities), trial.policy, estimator).value
        for name, (has_propensities, estimator) in CONFIGURATIONS.items()
    }
    return [{name: estimate - trial.sample_value for name, estimate in estimates.items()}]


def main():
    options = scenarios.parse_arguments(__doc__, default_runs=20)
    for action_count, binary_rewards in scenarios.SYNTHETIC_CONFIGURATIONS[1:3]:
        factory = partial(scenarios.sample_synthetic_trial, action_count, binary_rewards)
        factories = {f"{count:,}": partial(factory, options.seed, count) for count in ROW_COUNTS}
        print_header(f"Rows ({action_count} actions), RMSE × 100", *CONFIGURATIONS)
        for name, errors in scenarios.run_replications(measure_errors, factories, options):
            print_row(name, *(f"{100 * rmse:.2f}" for rmse in np.sqrt((errors**2).mean())))


if __name__ == "__main__":
    main()
