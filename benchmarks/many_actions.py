"""One evaluation of 2,000 actions on 20,000 rows. Prints its seconds and peak bytes as JSON.

`features.py` runs this in a new process, so that the peak is that of one evaluation.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.special import expit, softmax

import balancing as bl

ROW_COUNT, CONTEXT_COUNT, ACTION_COUNT = 20_000, 10, 2_000


def sample_inputs(is_deterministic, seed):
    """Return the contexts, actions and rewards of a uniform logger, and a target policy."""
    rng = np.random.default_rng(seed)
    contexts = rng.normal(size=(ROW_COUNT, CONTEXT_COUNT))
    slopes = rng.normal(size=(ACTION_COUNT, CONTEXT_COUNT)) / 6
    actions = rng.permutation(ROW_COUNT) % ACTION_COUNT
    rewards = rng.binomial(1, expit(contexts[:, 0] + np.vecdot(contexts, slopes[actions])))
    if is_deterministic:  # agrees with half of each action's rows, so that its value is identified
        policy = rng.integers(ACTION_COUNT, size=ROW_COUNT)
        agreeing = np.argsort(actions)[::2]
        policy[agreeing] = actions[agreeing]
    else:
        policy = contexts @ slopes.T
        for chunk in np.array_split(policy, 100):
            chunk[:] = softmax(chunk, axis=1)
    return (contexts, actions, rewards), policy


def read_peak_bytes():
    """Linux only. Unlike `ru_maxrss`, this excludes the parent process."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", choices=["stochastic", "deterministic"])
    parser.add_argument("propensities", choices=["logged", "unknown"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    columns, policy = sample_inputs(options.policy == "deterministic", options.seed)
    is_logged = options.propensities == "logged"
    propensities = np.full(ROW_COUNT, 1 / ACTION_COUNT) if is_logged else None
    bl.evaluate(bl.Log(columns[0][:200], columns[1][:200] % 2, columns[2][:200]), "uniform")
    start = time.perf_counter()  # after the imports of the call above
    value = bl.evaluate(bl.Log(*columns, propensities), policy).value
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "peak_bytes": read_peak_bytes(), "value": value}))


if __name__ == "__main__":
    main()
