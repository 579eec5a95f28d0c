"""RMSE, coverage and width of the default, beside SNDR with its own models and with LightGBM's.

Errors are in standard deviations of the reward. A lead is the peer's RMSE over ours. Width is the
mean length over 3.92 times the RMSE. A policy's RMSE is against its value on the sampled contexts,
and its coverage and width are against the population's. In a randomised test, the length is also
divided by Welch's and by that of regression adjustment (Lin 2013).

`--cache` keeps the nuisance fits. `--ablate` prints what each switch of `ablations.py` gains.
"""

import pickle
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import effect_trials
import numpy as np
import pandas as pd
import policy_trials
import reference_estimates
import reward_shapes
import scenarios
from ablations import ABLATIONS, MODEL_ABLATIONS
from scipy.stats import gmean
from threadpoolctl import threadpool_limits
from timing import print_header, print_row

import balancing as bl
from balancing.api import stages


class Scenario(NamedTuple):
    name: str
    sample_trial: object
    is_logged: bool | None = None  # of a policy's trial: whether the log has its propensities


def list_families(options):
    families = {
        family: [Scenario(*item) for item in factories.items()]
        for family, factories in effect_trials.FAMILIES.items()
    }
    for family, factories in policy_trials.build_families(options.seed, options.other).items():
        for suffix, is_logged in ("", False), ("-logged", True):
            families[family + suffix] = [Scenario(*item, is_logged) for item in factories.items()]
    return families


def load_or_compute(path, compute, *arguments):
    if not path.exists():
        path.write_bytes(pickle.dumps(compute(*arguments)))
    return pickle.loads(path.read_bytes())


def prepare_trial(scenario, directory, seed):
    """Return the trial, a function of the estimator, the two true values and LightGBM's value."""
    peer_path = directory / f"{scenario.name} {seed}.peer"
    if scenario.is_logged is None:
        trial = scenario.sample_trial(seed)
        log = bl.Log(trial.contexts, trial.actions, trial.rewards, trial.propensities)
        peer = load_or_compute(peer_path, reference_estimates.compute_peer_effect, trial)
        estimate = partial(bl.estimate_effect, log, 1, 0, trial.target)
        return trial, estimate, trial.effect, trial.effect, peer
    trial = scenario.sample_trial(random_state=seed)
    peers = load_or_compute(peer_path, reference_estimates.compute_peer_values, trial)
    estimate = partial(bl.evaluate, trial.log(propensities=scenario.is_logged), trial.policy)
    peer = peers[scenario.is_logged]
    if scenario.name in reward_shapes.GAINS:
        estimate, peer = partial(estimate_gain, estimate), peer - trial.rewards.mean()
    return trial, estimate, trial.sample_value, trial.population_value, peer


def estimate_gain(estimate, estimator):
    result = estimate(estimator=estimator)
    gain = result.gain
    return SimpleNamespace(value=gain.value, interval=gain.interval, supported=result.supported)


def estimate_with_cache(estimate, path, estimator):
    fit_once = partial(load_or_compute, path, stages.fit_nuisance_models)
    with patch.object(stages, "fit_nuisance_models", fit_once):
        return estimate(estimator=estimator)


def measure_trial(scenario, directory, ablation_names, seed):
    """Return a record for the default and for each ablation."""
    trial, estimate, truth, population_truth, peer = prepare_trial(scenario, directory, seed)
    if scenario.is_logged is not None and len(set(trial.actions)) < trial.policy.shape[1]:
        return []  # a small log can lack an action
    prefix = directory / f"{scenario.name} {scenario.is_logged} {seed}"
    scale, path, records = np.std(trial.rewards), Path(f"{prefix}.models"), []
    common = {"scenario": scenario.name, "LightGBM": ((peer - truth) / scale) ** 2}
    common["SNDR"] = ((estimate_with_cache(estimate, path, bl.SNDR()).value - truth) / scale) ** 2
    if scenario.is_logged is None and scenario.name in effect_trials.FAMILIES["randomised"]:
        welch, lin, is_covered = reference_estimates.compute_classical_intervals(trial)
        common |= {"Welch": welch / scale, "Lin": lin / scale, "Welch covered": is_covered}
    for name in ["none", *ablation_names]:
        models_path = Path(f"{prefix} {name}.models") if name in MODEL_ABLATIONS else path
        with (ABLATIONS | MODEL_ABLATIONS).get(name, nullcontext)():
            result = estimate_with_cache(estimate, models_path, bl.FCB(solver="newton"))
            low, high = result.interval
            record = {"ablation": name, "unsupported": not result.supported}
        record["ours"] = ((result.value - truth) / scale) ** 2
        record["population"] = ((result.value - population_truth) / scale) ** 2
        record |= {"length": (high - low) / scale, "covered": low <= population_truth <= high}
        records.append(common | record)
    return records


def summarise_records(records):
    """Return a row for each scenario, and then their mean: geometric, except for percentages."""
    means = records.drop(columns="ablation").groupby("scenario", sort=False).mean()
    table = pd.DataFrame(
        {
            "RMSE": means["ours"] ** 0.5,
            "Lead over LightGBM": (means["LightGBM"] / means["ours"]) ** 0.5,
            "Lead over SNDR()": (means["SNDR"] / means["ours"]) ** 0.5,
            "Length": means["length"],
            "Width": means["length"] / (3.92 * means["population"] ** 0.5),
            "Coverage %": 100 * means["covered"],
            "Unsupported %": 100 * means["unsupported"],
        }
    )
    if "Welch" in means:
        table["Length / Welch"] = means["length"] / means["Welch"]
        table["Length / Lin"] = means["length"] / means["Lin"]
        table["Welch's coverage %"] = 100 * means["Welch covered"]
    table.loc["all"] = [c.mean() if "%" in name else gmean(c) for name, c in table.items()]
    return table


def summarise_ablations(records):
    rows = {
        name: summarise_records(group).loc["all"] for name, group in records.groupby("ablation")
    }
    default, table = rows.pop("none"), pd.DataFrame(rows).T
    return pd.DataFrame(
        {
            "RMSE without, %": 100 * (table["RMSE"] / default["RMSE"] - 1),
            "Length without, %": 100 * (table["Length"] / default["Length"] - 1),
            "Coverage without, points": table["Coverage %"] - default["Coverage %"],
        }
    )


def print_table(title, table):
    print_header(title, *table.columns)
    for name, row in table.iterrows():
        print_row(name, *(f"{cell:.3g}" for cell in row))


def main():
    parser = scenarios.build_parser(__doc__, default_runs=30)
    parser.add_argument("--cache", type=Path, help="directory; delete it if the models change")
    parser.add_argument(
        "--ablate",
        nargs="*",
        choices=[*ABLATIONS, *MODEL_ABLATIONS],
        help="by default, all that need no refit",
    )
    options = parser.parse_args()
    ablations = [*ABLATIONS] if options.ablate == [] else options.ablate or []
    families, seeds = list_families(options), range(options.seed, options.seed + options.runs)
    pool = ProcessPoolExecutor(options.jobs, initializer=threadpool_limits, initargs=[1])
    with pool, TemporaryDirectory() as temporary_directory:
        (directory := options.cache or Path(temporary_directory)).mkdir(exist_ok=True)
        for family in options.families or families:
            measures = [partial(measure_trial, s, directory, ablations) for s in families[family]]
            runs = [pool.submit(measure, seed) for measure in measures for seed in seeds]
            records = pd.DataFrame([record for run in runs for record in run.result()])
            print_table(family, summarise_records(records[records["ablation"] == "none"]))
            if ablations:
                print_table(f"{family}: ablation", summarise_ablations(records))


if __name__ == "__main__":
    main()
