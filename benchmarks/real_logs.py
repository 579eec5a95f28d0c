"""Estimates on real data: the Open Bandit Dataset's samples, and NHEFS."""

import pandas as pd
from real_tables import NHEFS_CONTEXTS
from scenarios import DATA_DIRECTORY
from timing import print_header, print_row

import balancing as bl
from balancing.report.text import format_with_interval

ESTIMATORS = {"FCB()": bl.FCB(), "no reward model": bl.FCB(reward_model=None), "SNIPS": bl.SNIPS()}


def benchmark_open_bandit():
    """Print off-policy and on-policy estimates of the uniform policy's click rate."""
    print_header(
        "Random policy's click rate, %", "On-policy", *ESTIMATORS, "FCB(), no propensities"
    )
    for campaign in ("all", "men", "women"):
        thompson_log, random_log = (
            pd.read_csv(DATA_DIRECTORY / "obd" / policy / campaign / f"{campaign}.csv.gz")
            for policy in ("bts", "random")
        )
        columns = (
            thompson_log.filter(regex="user_feature|position").astype(str),
            thompson_log["item_id"],
            thompson_log["click"],
        )
        log = bl.Log(*columns, thompson_log["propensity_score"])
        results = [bl.evaluate(log, "uniform", estimator) for estimator in ESTIMATORS.values()]
        results.append(bl.evaluate(bl.Log(*columns), "uniform"))
        cells = (
            format_with_interval(100 * result.value, [100 * bound for bound in result.interval])
            for result in results
        )
        print_row(
            campaign,
            f"{100 * random_log['click'].mean():.2f} ± {196 * random_log['click'].sem():.2f}",
            *cells,
        )


def benchmark_nhefs():
    """Print the average treatment effect of smoking cessation on weight."""
    frame = pd.read_csv(DATA_DIRECTORY / "causal" / "nhefs_complete.csv.gz")
    contexts = frame[NHEFS_CONTEXTS].astype(dict.fromkeys(["education", "exercise", "active"], str))
    log = bl.Log(contexts, frame["qsmk"], frame["wt82_71"])
    policies = {"treated": "always:1", "control": "always:0"}
    table = bl.compare(log, policies, ESTIMATORS.values()).query("policy == 'treated'")
    print_header("Average treatment effect of quitting", "kg")
    print_row("unadjusted", f"{frame.groupby('qsmk')['wt82_71'].mean().diff().iloc[-1]:.2f}")
    for name, record in zip(ESTIMATORS, table.itertuples(), strict=True):
        print_row(
            name,
            format_with_interval(
                record.difference, (record.difference_low, record.difference_high)
            ),
        )


if __name__ == "__main__":
    benchmark_open_bandit()
    benchmark_nhefs()
