"""Coverage of the default's intervals for other populations, missing rewards, ratios and ranks.

Each run draws a confounded log of 1,500 rows with a nonlinear effect. The true values come from a
million rows. Width is the mean length over 3.92 times the RMSE.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import chain

import effect_trials
import numpy as np
import pandas as pd
import scenarios
from scipy.special import expit
from threadpoolctl import threadpool_limits
from timing import print_header, print_row

import balancing as bl
from balancing.inference.estimate import Estimate, compute_estimate
from balancing.inference.ranking import Ranking

CONTEXTS, ROW_COUNT, TABLE_SHIFT = ["x0", "x1", "x2", "region"], 1_500, 0.5
DEFAULT = bl.FCB(solver="newton")


def simulate_rows(row_count, seed, shift=0.0):
    """Rows come in clusters of three. Only the ratio's metrics have a cluster effect."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal([shift, -shift, 0], size=(row_count, 3)), columns=CONTEXTS[:3])
    x0, x1, x2 = frame.to_numpy().T
    frame["region"], frame["user"] = rng.choice([*"ew"], row_count), frame.index // 3
    frame["p"] = expit(0.8 * x0 - 0.5 * np.abs(x1) + 0.3)
    frame["action"] = actions = (rng.random(row_count) < frame["p"]).astype(int)
    frame["control"] = 5 + x0 + np.sin(2 * x1) + 0.5 * x0 * x2
    frame["effect"] = 1 + np.tanh(x0) + 0.5 * np.abs(x2) + 0.5 * (frame["region"] == "w")
    frame["y"] = rng.normal(frame["control"] + actions * frame["effect"])
    frame["seen"] = rng.random(row_count) < 0.15 + 0.85 * expit(0.5 + x2 + x0 * (1 - 2 * actions))
    for k in (0, 1):
        frame[f"risk{k}"] = expit(-2 + 0.7 * x0 + 0.5 * k)
        frame[f"sessions{k}"] = 1 + 2 * expit(x0 + x1) + 0.5 * k
        frame[f"rate{k}"] = np.exp(0.3 * x0 + 0.1 * k)
    risks, sessions, rates = (
        np.choose(actions, frame[[f"{n}0", f"{n}1"]].to_numpy().T)
        for n in ("risk", "sessions", "rate")
    )
    frame["event"], frame["sessions"] = rng.random(row_count) < risks, rng.poisson(sessions)
    noise = rng.gamma(4, 0.25, row_count)[frame["user"]] * rng.gamma(4, 0.25, row_count)
    return frame.assign(revenue=frame["sessions"] * rates * noise)


@cache
def get_population(shift=0.0):
    return simulate_rows(10**6, 2**31, shift)


def build_log(frame, rewards="y", **columns):
    return bl.Log(frame[CONTEXTS], frame["action"], frame[rewards], **columns)


def estimate_overlap(frame, truth, seed):
    expected = np.average(truth["effect"], weights=truth["p"] * (1 - truth["p"]))
    yield (
        "Overlap effect",
        bl.estimate_effect(build_log(frame), 1, 0, "overlap", estimator=DEFAULT),
        expected,
    )


def estimate_table(frame, truth, seed):
    table, expected = simulate_rows(500, [seed, 1], TABLE_SHIFT), get_population(TABLE_SHIFT)
    result = bl.estimate_effect(build_log(frame), 1, 0, table, estimator=DEFAULT)
    yield "Effect on a table", result, expected["effect"].mean()
    value = compute_estimate(result.sides[0], result.confidence)
    yield "Value on a table", value, expected.eval("control + effect").mean()


def estimate_missing(frame, truth, seed):
    result = bl.estimate_effect(build_log(frame, observed=frame["seen"]), 1, 0, estimator=DEFAULT)
    yield "Effect with missing rewards", result, truth["effect"].mean()


def estimate_ratios(frame, truth, seed):
    log = build_log(frame, ["revenue", "sessions"], clusters=frame["user"])
    result = bl.estimate_effect(
        log, 1, 0, estimator=DEFAULT, metric=bl.Ratio("revenue", "sessions")
    )
    control, treated = (
        np.average(truth[f"rate{k}"], weights=truth[f"sessions{k}"]) for k in (0, 1)
    )
    yield "Effect on a ratio metric", result, treated - control
    yield "Value of a ratio metric", compute_estimate(result.sides[0], result.confidence), treated
    result = bl.estimate_effect(build_log(frame, "event"), 1, 0, estimator=DEFAULT, scale="ratio")
    yield "Risk ratio", result, truth["risk1"].mean() / truth["risk0"].mean()


def estimate_segments(frame, truth, seed):
    segments = bl.estimate_effect(
        build_log(frame), 1, 0, estimator=DEFAULT, by="region"
    ).segment_results
    yield "Difference of segments", segments["w"].minus(segments["e"]), 0.5


@cache
def compute_true_ranks():
    truth = get_population()
    ranking = Ranking(truth["x0"].to_numpy(), truth["effect"].to_numpy(), np.ones(len(truth)))
    return {("x0", name): ranking.estimate(name).value for name in ("AUTOC", "Qini")}


def estimate_ranks(frame, truth, seed):
    random = np.random.default_rng([seed, 2]).random((10, len(frame)))
    table = bl.evaluate_scores(
        build_log(frame), {"x0": frame["x0"], **dict(enumerate(random))}, 1, 0
    )
    for row in table.itertuples():
        name = row.statistic + " of random scores" * (row.score != "x0")
        expected = compute_true_ranks().get((row.score, row.statistic), 0.0)
        yield name, Estimate(row.value, (row.low, row.high), row.standard_error), expected


def estimate_acic_overlap(frame, truth, seed):
    """In standard deviations of the outcome, against the sample's effect at the true weights."""
    trial, effects = (
        effect_trials.sample_acic2017(1, seed),
        effect_trials.select_acic2017(1, seed)[1]["alpha"],
    )
    path = scenarios.DATA_DIRECTORY / "acic2017" / "propensities.csv.gz"
    shares, scale = pd.read_csv(path).iloc[:, 1], trial.rewards.std()
    log = bl.Log(trial.contexts, trial.actions, trial.rewards / scale)
    result = bl.estimate_effect(log, 1, 0, "overlap", estimator=DEFAULT)
    yield (
        "ACIC 2017, strong confounding",
        result,
        np.average(effects, weights=shares * (1 - shares)) / scale,
    )


FAMILIES = {
    "overlap": estimate_overlap,
    "table": estimate_table,
    "missing": estimate_missing,
    "ratios": estimate_ratios,
    "segments": estimate_segments,
    "ranks": estimate_ranks,
    "acic2017": estimate_acic_overlap,
}


def measure_run(family, seed):
    return [
        {
            "name": name,
            "error": estimate.value - expected,
            "length": np.ptp(estimate.interval),
            "covered": estimate.interval[0] <= expected <= estimate.interval[1],
            "supported": getattr(estimate, "supported", True),
        }
        for name, estimate, expected in FAMILIES[family](
            simulate_rows(ROW_COUNT, seed), get_population(), seed
        )
    ]


def main():
    options = scenarios.parse_arguments(__doc__, default_runs=100)
    seeds = range(options.seed, options.seed + options.runs)
    print_header("Estimand", "Bias", "RMSE", "Length", "Width", "Coverage", "Unsupported")
    with ProcessPoolExecutor(options.jobs, initializer=threadpool_limits, initargs=[1]) as pool:
        for family in options.families or FAMILIES:
            runs = pool.map(partial(measure_run, family), seeds)
            for name, rows in pd.DataFrame(chain(*runs)).groupby("name", sort=False):
                means, rmse = rows.mean(numeric_only=True), np.mean(rows["error"] ** 2) ** 0.5
                figures = means["error"], rmse, means["length"], means["length"] / (3.92 * rmse)
                shares = f"{means['covered']:.1%}", f"{1 - means['supported']:.1%}"
                print_row(name, *(f"{each:.3f}" for each in figures), *shares)


if __name__ == "__main__":
    main()
