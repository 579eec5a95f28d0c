"""`PolicyTree` against EconML's `DRPolicyTree` on held-out value, and its time and memory.

    python benchmarks/policy_tree.py --peer PATH_TO_A_PYTHON_WITH_ECONML
    python benchmarks/policy_tree.py --scaling

Both learners get contexts, actions and rewards, and fit depth 2. Neither gets the propensities,
which `DRPolicyTree` does not accept. The peer runs with its default honest splitting and without.
"""

import argparse
import time
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from peer_process import open_peer
from scenarios import (
    DATA_DIRECTORY,
    SKLEARN_DATASETS,
    SYNTHETIC_CONFIGURATIONS,
    SYNTHETIC_ROW_COUNT,
    ThresholdRuleSimulator,
    _build_simulator,
    _load_dataset,
)

import balancing as bl
from balancing.experiments.datasets import OPENML_IDS
from balancing.experiments.nonlinear import NonlinearSimulator
from balancing.experiments.trials import from_classification

TEST_ROW_COUNT = 20_000
PEER_PROGRAM = """
from econml.policy import DRPolicyTree
from lightgbm import LGBMRegressor
from sklearn.ensemble import RandomForestClassifier

def run(contexts, actions, rewards, test_contexts):
    predictions = []
    for honest in (True, False):
        tree = DRPolicyTree(
            model_regression=LGBMRegressor(
                n_estimators=150, learning_rate=0.07, num_leaves=15, n_jobs=1, verbose=-1
            ),
            model_propensity=RandomForestClassifier(
                40, min_samples_leaf=20, max_samples=0.5, random_state=0
            ),
            min_propensity=0.01, cv=3, max_depth=2, honest=honest, random_state=0,
        )
        tree.fit(rewards, actions, X=contexts)
        predictions.append(tree.predict(test_contexts).tolist())
    return predictions
"""


def sample_simulated_problem(simulator_class, action_count, binary_rewards, seed):
    """Return a trial, new contexts and their expected rewards. Each seed has its own simulator."""
    simulator = _build_simulator(simulator_class, action_count, binary_rewards, seed)
    contexts = np.random.default_rng([seed, 1]).normal(size=(TEST_ROW_COUNT, 10))
    trial = simulator.sample_trial(SYNTHETIC_ROW_COUNT, random_state=seed)
    return trial, contexts, simulator._compute_conditionals(contexts)[2]


def sample_classification_problem(name, logging_policy, seed):
    """Return a trial on 75% of the rows, the other rows, and their one-hot labels."""
    features, labels = _load_dataset(name, DATA_DIRECTORY)
    is_test = np.random.default_rng([seed, 1]).random(len(labels)) < 0.25
    trial = from_classification(
        features[~is_test], labels[~is_test], logging_policy, random_state=seed
    )
    return trial, features[is_test], 1.0 * (labels[is_test, None] == np.unique(labels[~is_test]))


def build_families():
    """Return the function from a seed to a problem, by family and scenario."""
    families = {
        family: {
            f"{count} actions{', binary' * is_binary}": partial(
                sample_simulated_problem, simulator_class, count, is_binary
            )
            for count, is_binary in SYNTHETIC_CONFIGURATIONS
        }
        for family, simulator_class in (
            ("smooth", NonlinearSimulator),
            ("thresholds", ThresholdRuleSimulator),
        )
    }
    families["classification"] = {
        f"{name}, {policy}": partial(sample_classification_problem, name, policy)
        for name in (*OPENML_IDS, *SKLEARN_DATASETS)
        for policy in ("paper", "tree")
    }
    return families


def measure_values(peer, trial, contexts, expected_rewards):
    """Return each learner's value on the held-out rows."""
    tree = bl.PolicyTree().fit_log(trial.log())
    predictions = peer(trial.contexts, trial.actions, trial.rewards, contexts)
    actions = [tree.predict(contexts), *tree.classes_[predictions]]
    values = expected_rewards[np.arange(len(contexts)), np.array(actions)].mean(axis=1)
    return dict(zip(("PolicyTree", "honest", "not honest"), values, strict=True))


def compare_with_peer(options):
    """Print each scenario's mean values, and each family's paired differences."""
    seeds, families = range(options.seed, options.seed + options.runs), build_families()
    with open_peer(options.peer, PEER_PROGRAM) as peer:
        for family in options.families or families:
            tables = []
            for name, sample_problem in families[family].items():
                tables.append(pd.DataFrame(measure_values(peer, *sample_problem(s)) for s in seeds))
                print(f"{family}, {name}:", tables[-1].mean().round(3).to_dict(), flush=True)
            table = pd.concat(tables)
            print(f"{family}, mean:", table.mean().round(3).to_dict())
            for name in ("honest", "not honest"):
                differences = table["PolicyTree"] - table[name]
                print(
                    f"  against {name}: {differences.mean():+.3f} ± {differences.sem():.3f}"
                    f" (s.e.), {(differences > 0).sum()} wins and {(differences < 0).sum()} losses"
                    f" in {len(table)} runs"
                )


def measure_scaling(seed):
    """Print the time and the peak allocation of the search, with 30 contexts and 20 actions."""
    rng = np.random.default_rng(seed)
    for row_count in (10_000, 100_000):
        contexts, scores = rng.normal(size=(row_count, 30)), rng.normal(size=(row_count, 20))
        start = time.perf_counter()
        bl.PolicyTree().fit_scores(contexts, scores)
        seconds = time.perf_counter() - start
        tracemalloc.start()
        bl.PolicyTree().fit_scores(contexts, scores)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"{row_count:,} rows: {seconds:.2f} s, {megabytes:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--peer", help="a Python interpreter that has econml")
    mode.add_argument("--scaling", action="store_true", help="measure time and memory")
    parser.add_argument("--runs", type=int, default=3, help="replications per scenario")
    parser.add_argument("--seed", type=int, default=0, help="seed of the first run")
    parser.add_argument("--families", nargs="+", choices=list(build_families()))
    options = parser.parse_args()
    if options.scaling:
        measure_scaling(options.seed)
    else:
        compare_with_peer(options)


if __name__ == "__main__":
    main()
