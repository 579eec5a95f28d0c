"""Simulation scenarios with a known policy value, and a parallel replication runner."""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from threadpoolctl import threadpool_limits

from balancing.experiments.datasets import OPENML_IDS, load_classification_dataset
from balancing.experiments.nonlinear import NonlinearSimulator
from balancing.experiments.trials import Trial, from_classification
from balancing.experiments.zou import TrialFactories

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
SKLEARN_DATASETS = ("digits", "wine", "breast_cancer")
# (action_count, binary_rewards)
SYNTHETIC_CONFIGURATIONS = [(2, False), (5, True), (10, False), (30, True)]
SYNTHETIC_ROW_COUNT = 5_000


def build_parser(description: str, default_runs: int) -> argparse.ArgumentParser:
    """Return a parser of the options that the simulation benchmarks share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=default_runs, help="replications per scenario")
    parser.add_argument("--seed", type=int, default=0, help="seed of the simulators and first run")
    parser.add_argument("--jobs", type=int, default=2, help="number of worker processes")
    parser.add_argument("--families", nargs="+", help="groups of scenarios; by default all")
    parser.add_argument("--other", type=Path, help="directory of CSV files with a column `label`")
    return parser


def parse_arguments(description: str, default_runs: int) -> argparse.Namespace:
    return build_parser(description, default_runs).parse_args()


@cache
def _load_dataset(name: str, directory: Path):
    if name in SKLEARN_DATASETS:
        return getattr(datasets, f"load_{name}")(return_X_y=True)
    return load_classification_dataset(name, directory)


def _sample_classification_trial(name, directory, logging_policy, resample, random_state):
    dataset = _load_dataset(name, directory)
    return from_classification(
        *dataset, logging_policy, resample=resample, random_state=random_state
    )


def build_classification(directory: Path | None, *, resample: bool = False) -> TrialFactories:
    """Return a scenario per logging policy and data set in `directory`, or per default data set."""
    if directory is None:
        directory, names = DATA_DIRECTORY, [*OPENML_IDS, *SKLEARN_DATASETS]
    else:
        names = sorted(path.stem for path in directory.glob("*.csv"))
    return {
        f"{name}, {logging_policy}": partial(
            _sample_classification_trial, name, directory, logging_policy, resample
        )
        for name in names
        for logging_policy in ("paper", "tree")
    }


class ThresholdRuleSimulator(NonlinearSimulator):
    """Simulator in which eight basis functions are conjunctions of one to three thresholds."""

    def compute_basis(self, contexts):
        rng, basis = np.random.default_rng(self.action_count), super().compute_basis(contexts)
        for rule_index in range(8):
            columns = rng.choice(contexts.shape[1], 1 + rule_index % 3, replace=False)
            thresholds, signs = rng.normal(0, 0.6, len(columns)), rng.choice([-1, 1], len(columns))
            conditions = (contexts[:, columns] - thresholds) * signs > 0
            basis[:, 2 + rule_index] = 2 * conditions.all(axis=1)
        return basis


@cache
def _build_simulator(simulator_class, action_count, binary_rewards, seed) -> NonlinearSimulator:
    return simulator_class(action_count, binary_rewards=binary_rewards, seed=seed)


def sample_synthetic_trial(
    action_count: int,
    binary_rewards: bool,
    seed: int,
    row_count: int,
    *,
    random_state: int,
    cluster_size: int = 1,
    simulator_class: type[NonlinearSimulator] = NonlinearSimulator,
) -> Trial:
    """Simulate a log. `seed` determines the coefficients, and `random_state` the sample."""
    simulator = _build_simulator(simulator_class, action_count, binary_rewards, seed)
    return simulator.sample_trial(row_count, random_state=random_state, cluster_size=cluster_size)


def build_synthetic(seed: int, cluster_size: int = 1) -> TrialFactories:
    """Return a scenario for each of `SYNTHETIC_CONFIGURATIONS`."""
    suffix = f", clusters of {cluster_size} rows" if cluster_size > 1 else ""
    return {
        f"{action_count} actions{', binary rewards' * binary_rewards}{suffix}": partial(
            sample_synthetic_trial,
            action_count,
            binary_rewards,
            seed,
            SYNTHETIC_ROW_COUNT,
            cluster_size=cluster_size,
        )
        for action_count, binary_rewards in SYNTHETIC_CONFIGURATIONS
    }


def build_threshold_rules(seed: int) -> TrialFactories:
    """Return the synthetic scenarios with `ThresholdRuleSimulator` as the simulator."""
    return {
        f"threshold rules, {name}": partial(factory, simulator_class=ThresholdRuleSimulator)
        for name, factory in build_synthetic(seed).items()
    }


def _run_replication(measure, factory, seed):
    with threadpool_limits(1):
        return measure(factory(random_state=seed))


def run_replications(
    measure: Callable[[Trial], list[dict]], factories: TrialFactories, options: argparse.Namespace
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each scenario's name and the records that `measure` returns for its replications."""
    seeds = range(options.seed, options.seed + options.runs)
    with ProcessPoolExecutor(options.jobs) as pool:
        for name, factory in factories.items():
            replications = pool.map(partial(_run_replication, measure, factory), seeds)
            yield name, pd.DataFrame([record for records in replications for record in records])
