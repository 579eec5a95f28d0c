"""Treatment effects on public data: ACIC 2016, IHDP, and LaLonde's sample under several seeds."""

from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import scenarios
from threadpoolctl import threadpool_limits
from timing import print_header, print_row

import balancing as bl

DATA = scenarios.DATA_DIRECTORY
PUBLISHED_IHDP = {"MADNet": 0.096, "RieszNet": 0.110, "ForestRiesz": 0.126}


@cache
def load_outcomes(name, covariates, key):
    groups = pd.read_parquet(DATA / name / "outcomes.parquet").groupby(key)
    return pd.read_csv(DATA / name / covariates), dict(list(groups))


def load_acic():
    return load_outcomes("acic2016", "covariates.csv.gz", "instance")


def load_ihdp():
    return load_outcomes("ihdp", "covariates.csv", "replication")


def measure_acic(instance):
    """Return the errors of the effect on the treated, in standard deviations of the outcome."""
    covariates, outcomes = load_acic()
    rows = outcomes[instance].reset_index(drop=True).astype(float)
    truth, scale = (rows["mu1"] - rows["mu0"])[rows["z"] == 1].mean(), rows["y"].std()
    log = bl.Log(covariates, rows["z"], rows["y"])
    effect, policy = bl.estimate_effect(log, 1, 0, "treated"), bl.evaluate(log, "always:0")
    gain = -np.array([policy.gain.value, *policy.gain.interval[::-1]]) / rows["z"].mean()
    entries = pd.read_csv(DATA / "acic2016" / "competitors.csv").query(f"instance == {instance}")
    table = entries.set_index("method")[["satt", "lower", "upper"]]
    table.loc["estimate_effect"], table.loc["gain"] = (effect.value, *effect.interval), gain
    supported = {"estimate_effect": effect.supported, "gain": policy.supported}
    return ((table - truth) / scale).assign(supported=pd.Series(supported, dtype=float))


def measure_ihdp(replication):
    covariates, outcomes = load_ihdp()
    rows = outcomes[replication].reset_index(drop=True).astype(float)
    truth = (rows["mu1"] - rows["mu0"]).mean()
    log = bl.Log(covariates, rows["treatment"], rows["y_factual"])
    effect = bl.estimate_effect(log, 1, 0)
    difference = bl.evaluate(log, "always:1").minus(bl.evaluate(log, "always:0"))
    return [
        (abs(e.value - truth), e.interval[0] <= truth <= e.interval[1])
        for e in (effect, difference)
    ]


def measure_lalonde(seed):
    """Seed 0 keeps the column order; the others also permute it."""
    treated = pd.read_csv(DATA / "causal" / "nsw_dw.csv").query("treat == 1")
    frame = pd.concat(
        [treated, pd.read_csv(DATA / "causal" / "psid_controls.csv.gz")], ignore_index=True
    )
    contexts = frame.select_dtypes("number").drop(columns=["treat", "re78"])
    contexts = contexts.sample(frac=1, axis=1, random_state=seed) if seed else contexts
    log = bl.Log(contexts, frame["treat"], frame["re78"])
    result = bl.estimate_effect(log, 1, 0, "treated", estimator=bl.FCB(random_state=seed))
    return result.value, result.standard_error


def print_acic(pool):
    errors = pd.concat(pool.map(measure_acic, load_acic()[1]))
    errors = errors.assign(
        square=errors["satt"] ** 2,
        covered=(errors["lower"] <= 0) & (errors["upper"] >= 0),
        length=errors["upper"] - errors["lower"],
    )
    means = errors.groupby("method").mean().sort_values("square")
    print_header("ACIC 2016", "RMSE", "Coverage", "Interval length", "Supported")
    for method, row in means.head(7).iterrows():
        cells = f"{np.sqrt(row['square']):.4f}", f"{row['covered']:.0%}", f"{row['length']:.3f}"
        print_row(method, *cells, "" if np.isnan(row["supported"]) else f"{row['supported']:.0%}")


def main():
    options = scenarios.parse_arguments(__doc__, default_runs=200)
    with ProcessPoolExecutor(options.jobs, initializer=threadpool_limits, initargs=(1,)) as pool:
        print_acic(pool)
        means = np.mean(list(pool.map(measure_ihdp, list(load_ihdp()[1])[: options.runs])), axis=0)
        print_header("IHDP", "Mean absolute error", "Coverage")
        for name, (error, coverage) in zip(("estimate_effect", "minus"), means, strict=True):
            print_row(name, f"{error:.3f}", f"{coverage:.0%}")
        for name, error in PUBLISHED_IHDP.items():
            print_row(f"{name}, published", f"{error:.3f}", "")
        values, errors = np.transpose(list(pool.map(measure_lalonde, range(12))))
    print_header("LaLonde, PSID", "Mean", "Range", "Deviation over seeds", "Standard error")
    cells = values.mean(), np.ptp(values), values.std(ddof=1), errors.mean()
    print_row("effect on the treated", *(f"{cell:,.0f}" for cell in cells))


if __name__ == "__main__":
    main()
