"""Accuracy with many actions that have features: 300 actions, 4 features each and 6,000 rows.

The references are SNIPS, the default estimator without the features, and obp's MIPS, whose
embedding is the action features cut at their terciles.
"""

import argparse
import time
import warnings
from contextlib import suppress
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.preprocessing import OneHotEncoder
from timing import print_header, print_row

import balancing as bl

SHAPES = ("bilinear", "nonlinear", "item effects", "clicks", "categories")
POLICIES = ("stochastic", "deterministic")
CONTEXT_COUNT, FEATURE_COUNT, POPULATION_ROWS = 5, 4, 6_000


class Trial(NamedTuple):
    contexts: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    logging_policy: np.ndarray
    policy: np.ndarray
    features: pd.DataFrame
    value: float


def simulate_trial(shape, policy_kind, seed, row_count, action_count):
    """Draw a new environment and a log. The target policy follows a noisy copy of the rewards."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count + POPULATION_ROWS, CONTEXT_COUNT))
    embedding = rng.normal(size=(action_count, FEATURE_COUNT))
    features = pd.DataFrame(embedding).add_prefix("feature")
    if shape == "categories":
        codes = rng.integers(6, size=embedding.shape)
        embedding = rng.normal(size=(6, FEATURE_COUNT))[codes, np.arange(FEATURE_COUNT)]
        features = "level" + pd.DataFrame(codes).add_prefix("feature").astype(str)

    def draw_scores():
        matrix = rng.normal(size=(CONTEXT_COUNT + 1, FEATURE_COUNT)) / 5
        return (x @ matrix[1:] + matrix[0]) @ embedding.T

    means = draw_scores() + 0.5 * x[:, :1]
    if shape == "nonlinear":
        distances = (x[:, 1:2] - embedding[:, 0]) ** 2
        means = np.tanh(means) + np.exp(-distances) + 0.5 * np.sin(2 * embedding[:, 1])
        means += 0.5 * (x[:, 2:3] > 0) * np.abs(embedding[:, 2])
    if shape == "item effects":
        effects = rng.normal(size=(2, action_count))
        means += 0.5 * effects[0] + 0.3 * x[:, 1:2] * effects[1]
    standardised = (means - means.mean()) / means.std()
    logging = softmax(0.8 * draw_scores() - 0.3 * standardised, axis=1)
    logging = 0.8 * logging + 0.2 / action_count
    scores = standardised + 0.7 * draw_scores()
    policy = softmax(2 * scores, axis=1)
    if policy_kind == "deterministic":
        policy = np.eye(action_count)[scores.argmax(axis=1)]
    if shape == "clicks":
        means = expit(means - 2)
    value = float(np.mean(np.sum(policy * means, axis=1)))
    rows = np.arange(row_count)
    actions = (logging[rows].cumsum(axis=1) < rng.random((row_count, 1))).sum(axis=1)
    rewards = means[rows, actions] + rng.normal(size=row_count)
    if shape == "clicks":
        rewards = (rng.random(row_count) < means[rows, actions]).astype(float)
    return Trial(x[rows], actions, rewards, logging[rows], policy[rows], features, value)


def create_dense_encoder(sparse, drop):
    return OneHotEncoder(sparse_output=sparse, drop=drop)


def estimate_with_mips(trial):
    from obp.ope import MarginalizedInverseProbabilityWeighting

    codes = trial.features.apply(
        lambda column: pd.factorize(pd.qcut(column, 3) if column.dtype == float else column)[0]
    )
    estimator = MarginalizedInverseProbabilityWeighting(n_actions=trial.policy.shape[1])
    # obp passes `sparse`, which scikit-learn has renamed.
    encoder = patch("obp.ope.estimators_embed.OneHotEncoder", create_dense_encoder)
    with encoder, warnings.catch_warnings(action="ignore"):
        return estimator.estimate_policy_value(
            context=trial.contexts,
            reward=trial.rewards,
            action=trial.actions,
            action_embed=codes.to_numpy()[trial.actions],
            pi_b=trial.logging_policy[:, :, None],
            action_dist=trial.policy[:, :, None],
        )


def measure_trial(trial, is_logged, references):
    """Return the error of each estimator, NaN if it refuses, and the default's diagnostics."""
    propensities = trial.logging_policy[np.arange(len(trial.actions)), trial.actions]
    columns = trial.contexts, trial.actions, trial.rewards, propensities if is_logged else None
    start = time.perf_counter()
    result = bl.evaluate(bl.Log(*columns, action_features=trial.features), trial.policy)
    seconds, (low, high) = time.perf_counter() - start, result.interval
    # By its formula, since `SNIPS()` refuses a policy with actions that no logged row agrees with.
    ratios = trial.policy[np.arange(len(trial.actions)), trial.actions] / propensities
    values = {"FCB": result.value, "SNIPS": ratios @ trial.rewards / ratios.sum()}
    values["MIPS"] = estimate_with_mips(trial) if "mips" in references else np.nan
    values["No features"] = np.nan
    if "default" in references:
        with suppress(bl.InputError):
            values["No features"] = bl.evaluate(bl.Log(*columns), trial.policy).value
    errors = {name: value - trial.value for name, value in values.items()}
    is_covered = low <= trial.value <= high
    return errors, (is_covered, result.supported, high - low, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=100, help="of the first run")
    parser.add_argument("--rows", type=int, default=6_000)
    parser.add_argument("--actions", type=int, default=300)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=POLICIES)
    parser.add_argument("--references", nargs="*", choices=("mips", "default"))
    parser.add_argument("--unknown-propensities", action="store_true")
    options = parser.parse_args()
    references = ("mips", "default") if options.references is None else options.references
    names = "FCB", "SNIPS", "MIPS", "No features", "Coverage", "Supported", "Length", "Seconds"
    print_header("Rewards", "Policy", *names)
    for shape in options.shapes:
        for kind in options.policies:
            seeds = ([SHAPES.index(shape), options.seed + run] for run in range(options.runs))
            trials = (simulate_trial(shape, kind, s, options.rows, options.actions) for s in seeds)
            records = [
                measure_trial(t, not options.unknown_propensities, references) for t in trials
            ]
            errors, checks = map(pd.DataFrame, zip(*records, strict=True))
            cells = [f"{rmse:.3f}" for rmse in (errors**2).mean() ** 0.5]
            print_row(shape, kind, *cells, *(f"{mean:.2f}" for mean in checks.astype(float).mean()))


if __name__ == "__main__":
    main()
