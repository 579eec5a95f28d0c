"""How often a valid log is refused or marked unsupported, by check.

Every log has overlap (each propensity is at least 0.05) and no unobserved confounding. The tables
are simulated or real, and each log draws its size, assignment, row order, storage and estimand.
"""

import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import scenarios
from real_tables import REAL_TABLES, load_real_table
from scipy.special import softmax
from threadpoolctl import threadpool_limits
from timing import print_header, print_row

import balancing as bl
from balancing.experiments.trials import draw_actions

SIMULATED_TABLES = ("continuous", "discrete", "clicks", "pre-period", "subscription", "revenue")
ORDERS = ("shuffled", "shuffled", "action", "reward", "other metric", "contexts", "aggregated")
ASSIGNMENTS = ("randomised", "unequal", "round-robin", "by cluster", "linear", "step")


def draw_table(rng, name, row_count):
    """Return contexts and an outcome before any effect."""
    if name in REAL_TABLES:
        contexts, outcome = load_real_table(name)
        rows = rng.permutation(len(outcome))[:row_count]
        return contexts.iloc[rows].reset_index(drop=True), outcome[rows]
    values = rng.normal(size=(row_count, rng.integers(2, 9)))
    values = values.round().clip(-1, 1)[:, :3] if name in ("discrete", "clicks") else values
    signal = values[:, 0] + 0.5 * values[:, 1] ** 2
    amounts = np.exp(values[:, 0] + 4)
    if name in ("pre-period", "subscription"):
        values[:, 0] = amounts = amounts if name == "pre-period" else 5 * np.ceil(amounts / 40)
    outcome = {
        "clicks": rng.random(row_count) < 0.08 * np.exp(signal / 2),
        "pre-period": rng.normal(amounts, 1),
        "subscription": amounts * (rng.random(row_count) > 0.04),
        "revenue": (rng.random(row_count) < 0.1) * rng.lognormal(signal / 2, 1.2),
    }.get(name, rng.normal(signal))
    return pd.DataFrame(values).add_prefix("x"), outcome.astype(float)


def draw_assignment(rng, kind, contexts, action_count, clusters):
    """Return the actions and their propensities."""
    row_count, numbers = len(contexts), contexts.select_dtypes("number")
    ranks = numbers.rank(pct=True).fillna(0.5).to_numpy() - 0.5
    scores = ranks @ rng.normal(size=(ranks.shape[1], action_count))
    scores /= scores.std() + 1e-9
    logits = {"unequal": np.linspace(0, 1.5, action_count), "linear": scores, "step": scores > 0}
    policy = softmax(logits.get(kind, 0) + np.zeros((row_count, action_count)), axis=1)
    policy = 0.05 + (1 - 0.05 * action_count) * policy
    actions = draw_actions(policy, rng)
    actions = {
        "round-robin": np.arange(row_count) % action_count,
        "by cluster": actions[clusters],
    }.get(kind, actions)
    return actions, policy[np.arange(row_count), actions]


def draw_log(rng):
    """Return a log and its description."""
    table = rng.choice([*SIMULATED_TABLES, *REAL_TABLES])
    order, assignment = rng.choice(ORDERS), rng.choice(ASSIGNMENTS)
    size = rng.choice([800, 1500, 3000, 6000, 30_000], p=[0.3, 0.35, 0.25, 0.08, 0.02])
    contexts, outcome = draw_table(rng, table, size)
    clusters, action_count = np.arange(len(outcome)) // 4, rng.choice([2, 2, 3, 4])
    actions, propensities = draw_assignment(rng, assignment, contexts, action_count, clusters)
    is_binary, names = len(np.unique(outcome)) == 2, list(contexts)
    rewards = outcome if is_binary else outcome * (1 + rng.choice([0, 0.1]) * (actions == 1))
    frame = contexts.assign(action=actions, reward=rewards, p=propensities, cluster=clusters)
    frame["other"] = rng.normal(rewards, rewards.std() / 3)
    arguments = {"propensities": "p"} if rng.random() < 0.5 else {}
    if assignment == "by cluster":
        arguments["clusters"] = "cluster"
    if order == "aggregated":
        keys = [*names, "action", *arguments.values()]
        groups = frame.groupby(keys, dropna=False)["reward"]
        frame = groups.agg(reward="mean", count="size").assign(variance=groups.var(ddof=0))
        frame = frame.reset_index()
        arguments |= {"counts": "count", "reward_variances": "variance"}
    elif order != "shuffled":
        keys = {"other metric": "other", "contexts": names}.get(order, order)
        frame = frame.sort_values(keys, kind="stable")
    rewards = frame[["reward", "other"]] if order == "other metric" else frame["reward"]
    columns = {argument: frame[name] for argument, name in arguments.items()}
    log = bl.Log(frame[names], frame["action"], rewards, **columns)
    return log, f"{table}, {assignment}, {order}, {len(outcome)} rows, {action_count} actions"


def check_log(seed):
    """Return the failed checks and the description."""
    rng, description = np.random.default_rng(seed), ""
    try:
        warnings.simplefilter("ignore")
        log, description = draw_log(rng)
        estimator = bl.FCB() if rng.random() < 0.8 else bl.FCB(reward_model=None)
        estimand = rng.choice(["all", "treated", "always:1", "uniform"])
        if estimand in ("all", "treated"):
            result = bl.estimate_effect(log, 1, 0, estimand, estimator=estimator)
        else:
            result = bl.evaluate(log, estimand, estimator)
    except bl.BalancingError as error:
        return ["refused"], f"{seed}: {description}: {error}"
    failed = [finding for finding in result.findings if finding.is_disqualifying]
    notes = " ".join(finding.note for finding in failed)
    return sorted({each.check for each in failed}), f"{seed}: {description}, {estimand}: {notes}"


def main():
    options = scenarios.parse_arguments(__doc__, default_runs=1000)
    seeds = range(options.seed, options.seed + options.runs)
    with ProcessPoolExecutor(options.jobs, initializer=threadpool_limits, initargs=(1,)) as pool:
        failures = [each for each in pool.map(check_log, seeds, chunksize=5) if each[0]]
    print(*(description for _, description in failures), sep="\n")
    print_header("Check", f"Logs of {options.runs:,}")
    for check, count in Counter(check for checks, _ in failures for check in checks).most_common():
        print_row(check, str(count))
    print_row("any", str(len(failures)))


if __name__ == "__main__":
    main()
