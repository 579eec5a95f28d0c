"""RMSE, coverage and width of the default's effects, beside SNDR with its models and LightGBM's.

Errors are in standard deviations of the outcome. A lead is the peer's RMSE over ours. Width is the
mean length over 3.92 times the RMSE. In a randomised test, the length is also divided by Welch's
and by that of regression adjustment (Lin 2013). `--cache` keeps the nuisance fits, so that a run
with `--set` or with changed code after stage 2 is quick.
"""

import ast
import pickle
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import scenarios
from accuracy import MIN_PEER_PROPENSITY, fit_peer_models
from effect_trials import FAMILIES
from scipy import sparse, stats
from threadpoolctl import threadpool_limits
from timing import print_header, print_row

import balancing as bl
from balancing.api import stages
from balancing.estimators.tuning import TUNING


def load_or_compute(path, compute, *arguments):
    if not path.exists():
        path.write_bytes(pickle.dumps(compute(*arguments)))
    return pickle.loads(path.read_bytes())


def encode_contexts(contexts):
    return contexts.toarray() if sparse.issparse(contexts) else pd.get_dummies(contexts).to_numpy()


def compute_peer_effect(trial):
    actions, rewards, inputs = trial.actions, trial.rewards, encode_contexts(trial.contexts)
    predictions, estimates = fit_peer_models(inputs.astype(float), actions, rewards, 2)
    logged = np.arange(len(actions)), actions
    propensities = trial.propensities
    if propensities is None:
        propensities = estimates[logged].clip(MIN_PEER_PROPENSITY)
    is_treated = trial.target == "treated"
    weights = (estimates[:, 1] if is_treated else 1) / propensities
    residuals = rewards - predictions[logged]
    corrections = [np.average(residuals, weights=weights * (actions == k)) for k in (0, 1)]
    direct = np.average(predictions @ [-1, 1], weights=actions if is_treated else None)
    return direct + corrections[1] - corrections[0]


def compute_classical_intervals(trial):
    """Return the lengths of Welch's interval and Lin's (HC2), and whether Welch's covers."""
    groups, variance = [trial.actions == k for k in (1, 0)], 0.0
    welch = stats.ttest_ind(*(trial.rewards[rows] for rows in groups), equal_var=False)
    low, high = welch.confidence_interval()
    features = encode_contexts(trial.contexts).astype(float)
    design = np.column_stack([np.ones(len(features)), features - features.mean(axis=0)])
    for rows in groups:
        inverse = np.linalg.pinv(design[rows])
        residuals = trial.rewards[rows] - design[rows] @ (inverse @ trial.rewards[rows])
        leverages = np.vecdot(design[rows], inverse.T)
        variance += inverse[0] ** 2 @ (residuals**2 / (1 - leverages).clip(1e-6))
    return high - low, 3.92 * np.sqrt(variance), low <= trial.effect <= high


def estimate_with_cache(trial, prefix, estimator):
    log = bl.Log(trial.contexts, trial.actions, trial.rewards, trial.propensities)
    fit_models = stages.fit_nuisance_models

    def fit_once(data, spec):
        return load_or_compute(Path(f"{prefix}.models"), fit_models, data, spec)

    with patch.object(stages, "fit_nuisance_models", fit_once):
        return bl.estimate_effect(log, 1, 0, trial.target, estimator=estimator)


def measure_trial(family, name, options, seed):
    trial, prefix = FAMILIES[family][name](seed), options.cache / f"{name} {seed}"
    result = estimate_with_cache(trial, prefix, bl.FCB(solver="newton"))
    values = {
        "ours": result.value,
        "LightGBM": load_or_compute(Path(f"{prefix}.peer"), compute_peer_effect, trial),
        "SNDR": estimate_with_cache(trial, prefix, bl.SNDR()).value,
    }
    (low, high), scale = result.interval, trial.rewards.std()
    record = {key: ((value - trial.effect) / scale) ** 2 for key, value in values.items()}
    record |= {"length": (high - low) / scale, "covered": low <= trial.effect <= high}
    record |= {"unsupported": not result.supported}
    if family == "randomised":
        welch, lin, record["Welch covered"] = compute_classical_intervals(trial)
        record |= {"Welch": welch / scale, "Lin": lin / scale}
    return record


def summarise_records(records):
    means = (
        pd.DataFrame(records)
        .mean()
        .reindex(
            [
                "ours",
                "LightGBM",
                "SNDR",
                "length",
                "covered",
                "unsupported",
                "Welch",
                "Lin",
                "Welch covered",
            ]
        )
    )
    rmse = np.sqrt(means["ours"])
    return {
        "RMSE": rmse,
        "Lead over LightGBM": np.sqrt(means["LightGBM"]) / rmse,
        "Lead over SNDR()": np.sqrt(means["SNDR"]) / rmse,
        "Width": means["length"] / (3.92 * rmse),
        "Length / Welch": means["length"] / means["Welch"],
        "Length / Lin": means["length"] / means["Lin"],
        "Coverage %": 100 * means["covered"],
        "Welch's %": 100 * means["Welch covered"],
        "Unsupported %": 100 * means["unsupported"],
    }


def initialise_worker(assignments):
    threadpool_limits(1)
    for name, value in assignments:
        object.__setattr__(TUNING, name, value)


def parse_assignment(text):
    name, _, value = text.partition("=")
    if name not in {field.name for field in fields(TUNING)}:
        raise ValueError(name)
    return name, ast.literal_eval(value)


def print_family(pool, family, options):
    seeds = range(options.seed, options.seed + options.runs)
    summaries = {
        name: summarise_records([*pool.map(partial(measure_trial, family, name, options), seeds)])
        for name in FAMILIES[family]
    }
    table = pd.DataFrame(summaries).T.dropna(axis=1)
    if len(table) > 1:  # percentages have an arithmetic mean, and ratios a geometric one
        table.loc["all"] = [
            column.mean() if "%" in name else stats.gmean(column) for name, column in table.items()
        ]
    print_header(family, *table.columns)
    for name, row in table.iterrows():
        print_row(name, *(f"{cell:.3g}" for cell in row))


def main():
    parser = scenarios.build_parser(__doc__, default_runs=40)
    parser.add_argument("--cache", type=Path, help="directory; delete it if the models change")
    parser.add_argument(
        "--set", type=parse_assignment, nargs="+", default=[], help="NAME=VALUE of FCBTuning"
    )
    options = parser.parse_args()
    pool = ProcessPoolExecutor(options.jobs, initializer=initialise_worker, initargs=[options.set])
    with pool, TemporaryDirectory() as directory:
        options.cache = options.cache or Path(directory)
        options.cache.mkdir(exist_ok=True)
        for family in options.families or FAMILIES:
            print_family(pool, family, options)


if __name__ == "__main__":
    main()
