"""Norm-POEM: fit time against supervised learning, scaling, and the source of propensities."""

import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
import scenarios
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from timing import format_duration, measure_min_time, print_header, print_row

import balancing as bl
from balancing.experiments.datasets import MULTILABEL_DATASETS
from balancing.experiments.swaminathan import MultilabelTask
from balancing.experiments.trials import draw_actions

UNTUNED_LEARNER = bl.NormPOEM(variance_penalty=1.5, clip=10)


def benchmark_dataset(name):
    """Print the fit time without and with tuning, relative to a supervised fit."""
    task = MultilabelTask.load(name, scenarios.DATA_DIRECTORY)
    fit_arguments, supervised_seconds = (
        task.simulate_log(0)[0],
        measure_min_time(task.predict_supervised),
    )
    ratios = (
        measure_min_time(partial(learner.fit, *fit_arguments)) / supervised_seconds
        for learner in (UNTUNED_LEARNER, bl.NormPOEM())
    )
    print_row(name, format_duration(supervised_seconds), *(f"{ratio:.2f}" for ratio in ratios))


def benchmark_sample_size(row_count):
    """Print the time and peak memory of the default fit on `row_count` rows."""
    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(row_count, 20))
    labels = draw_actions(softmax(contexts @ rng.normal(size=(20, 10)), axis=1), rng)
    actions = rng.integers(10, size=row_count)
    fit_arguments = contexts, actions, actions == labels, np.full(row_count, 0.1)
    seconds = measure_min_time(lambda: bl.NormPOEM().fit(*fit_arguments))
    ratio = seconds / measure_min_time(lambda: LogisticRegression().fit(contexts, labels))
    tracemalloc.start()
    bl.NormPOEM().fit(*fit_arguments)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print_row(
        f"{row_count:,}", format_duration(seconds), f"{ratio:.2f}", f"{peak_bytes / 1e6:.0f} MB"
    )


def measure_policy_values(trial):
    """Learn a policy per propensity source, and return its held-out SNDR estimate."""
    warnings.simplefilter("ignore")
    split = len(trial.actions) // 2
    columns = trial.contexts, trial.actions, trial.rewards, trial.propensities
    train, test = ([column[rows] for column in columns] for rows in np.s_[:split, split:])
    log, propensities = bl.Log(*train[:3]), {"logged": train[3], "estimated": None}
    estimators = {"FCB weights": bl.FCB(), "no reward model": bl.FCB(reward_model=None)}
    for name, estimator in estimators.items():
        weights = bl.evaluate(log, "uniform", estimator).weights
        propensities[name] = 1 / np.clip(weights * split * len(log.labels), 1, 1e6)
    policies = {name: bl.NormPOEM().fit(*train[:3], p) for name, p in propensities.items()}
    try:
        table = bl.compare(bl.Log(*test), policies, bl.SNDR())
    except bl.InputError:  # an action can be absent from a small log
        return []
    return [dict(zip(policies, table["value"], strict=True))]


def main():
    options = scenarios.parse_arguments(__doc__, default_runs=5)
    with threadpool_limits(1):
        print_header(
            "Data", "Supervised fit", "Norm-POEM / supervised", "With hyperparameter tuning"
        )
        for name in MULTILABEL_DATASETS:
            benchmark_dataset(name)
        print_header("Rows (20 contexts, 10 actions)", "Default fit", "/ supervised", "Peak memory")
        for row_count in (10_000, 100_000, 1_000_000):
            benchmark_sample_size(row_count)
    factories = scenarios.build_classification(options.other)
    factories |= scenarios.build_synthetic(options.seed)
    factories = {name: each for name, each in factories.items() if not name.startswith("glass")}
    replications = scenarios.run_replications(measure_policy_values, factories, options)
    table = pd.DataFrame({name: records.mean() for name, records in replications}).T
    print_header(
        "Propensity source", "Mean value", "Scenarios with a higher value than `estimated`"
    )
    for name, values in table.items():
        win_count = (values > table["estimated"]).sum()
        print_row(name, f"{values.mean():.4f}", f"{win_count} of {len(values)}")


if __name__ == "__main__":
    main()
