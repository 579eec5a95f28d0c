"""Effects on two randomised experiments, after confounding them by subsampling; and sensitivity.

A row is kept with a probability that depends on its contexts and its arm, and that sums to 1 over
the two arms. The contexts keep their distribution, so the truth is the full experiment's effect.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
import scenarios
from scipy.special import expit
from timing import print_header, print_row

import balancing as bl

ROW_COUNT = 6_000
EXPERIMENTS = {  # the columns of the action, reward and segment; the arms; the other contexts
    "hillstrom": (
        "segment",
        "visit",
        "zip_code",
        ("Mens E-Mail", "No E-Mail"),
        ["recency", "history", "mens", "womens", "newbie", "channel"],
    ),
    "social": (
        "messages",
        "primary2006",
        "primary2004",
        ("Neighbors", "Control"),
        ["sex", "yearofbirth", "hhsize"],
    ),
}


@cache
def load_experiment(name):
    """Return the rows of the two arms, each with its relative probability of being kept."""
    action, _, _, arms, _ = EXPERIMENTS[name]
    frame = pd.read_csv(scenarios.DATA_DIRECTORY / "experiments" / f"{name}.csv.gz")
    frame = frame[frame[action].isin(arms)]
    if name == "hillstrom":
        scores = 0.2 * (6 - frame["recency"]) + (frame["history"] > 300) - 0.8 * frame["newbie"]
    else:
        scores = 1.2 * frame["primary2004"] + 0.03 * (1945 - frame["yearofbirth"]).clip(-30, 20)
    probabilities = np.where(frame[action] == arms[0], expit(scores), expit(-scores))
    return frame, probabilities / frame.groupby(action)[action].transform("size").to_numpy()


def compute_differences(frame, name):
    """Return the difference between the arms' means: overall, and then by segment."""
    action, reward, by, (treatment, control), _ = EXPERIMENTS[name]
    tables = (
        frame.assign(all="all").pivot_table(reward, "all", action),
        frame.pivot_table(reward, by, action),
    )
    return np.concatenate([table[treatment] - table[control] for table in tables])


def subsample_experiment(name, random_state):
    frame, weights = load_experiment(name)
    uniforms = np.random.default_rng(random_state).random(len(frame))
    return name, frame[uniforms < ROW_COUNT * weights / weights.sum()]


def measure_coverage(sampled):
    name, rows = sampled
    action, reward, by, arms, contexts = EXPERIMENTS[name]
    truths = compute_differences(load_experiment(name)[0], name)
    log = bl.Log(rows[[*contexts, by]], rows[action], rows[reward])
    result = bl.estimate_effect(log, *arms, by=by, estimator=bl.FCB(solver="newton"))
    (low, high), segments = result.interval, result.segments
    record = {"Naive bias": compute_differences(rows, name)[0] - truths[0]}
    record |= {"Bias": result.value - truths[0], "Length": high - low}
    record["Coverage"] = low <= truths[0] <= high
    record["All segments"] = (
        (segments["low"] <= truths[1:]) & (truths[1:] <= segments["high"])
    ).all()
    return [record | {"Supported": result.supported}]


def print_sensitivity():
    """Give DoubleML's interactive model and `DR` the same predictions and propensities."""
    import doubleml
    from doubleml.utils import DMLDummyClassifier, DMLDummyRegressor

    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(5000, 3))
    probabilities, means = expit(0.8 * contexts[:, :1]), contexts[:, :1] ** 2 + [0, 0.5]
    actions = (rng.random(5000) < probabilities[:, 0]).astype(int)
    rewards = means[np.arange(5000), actions] + rng.normal(size=5000)
    propensities = np.where(actions, probabilities[:, 0], 1 - probabilities[:, 0])
    log, estimator = bl.Log(contexts, actions, rewards), bl.DR(means, propensities)
    predictions = {"d": {"ml_g0": means[:, :1], "ml_g1": means[:, 1:], "ml_m": probabilities}}
    print_header("Target", "Library", "Lower bound", "Upper bound", "Robustness value")
    for target, score in (("all", "ATE"), ("treated", "ATTE")):
        ours = bl.estimate_effect(log, 1, 0, target, estimator=estimator).compute_sensitivity()
        data = doubleml.DoubleMLData.from_arrays(contexts, rewards, actions)
        peer = doubleml.DoubleMLIRM(data, DMLDummyRegressor(), DMLDummyClassifier(), score=score)
        peer.fit(external_predictions=predictions).sensitivity_analysis(0.03, 0.03, 1.0)
        theta, value = peer.sensitivity_params["theta"], peer.sensitivity_params["rv"]
        figures = {
            "balancing": (*ours.bounds, ours.robustness_value),
            "DoubleML": (theta["lower"][0], theta["upper"][0], value[0]),
        }
        for library, cells in figures.items():
            print_row(target, library, *(f"{cell:.4f}" for cell in cells))


def main():
    options = scenarios.parse_arguments(__doc__, default_runs=100)
    print_sensitivity()
    factories = {name: partial(subsample_experiment, name) for name in EXPERIMENTS}
    tables = dict(scenarios.run_replications(measure_coverage, factories, options))
    print_header("Experiment", *tables["social"].columns)
    for name, records in tables.items():
        print_row(name, *(f"{mean:.3f}" for mean in records.mean()))


if __name__ == "__main__":
    main()
