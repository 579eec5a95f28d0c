"""Small logs for the tests of learners."""

import numpy as np
import pandas as pd

import balancing as bl


def make_frame(row_count=600, seed=0):
    """Return uniformly logged rows. "email" gains 1 where age > 40, and loses 1 elsewhere."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(20, 61, row_count).astype(float),
            "spend": rng.lognormal(3, 1, row_count).round(2),
            "zone": rng.choice(["007", "01", "north"], row_count),
            "action": rng.choice(["email", "none"], row_count),
            "propensity": 0.5,
        }
    )
    effect = np.where(frame["age"] > 40, 1, -1) - 3 * (frame["zone"] == "007")
    frame.loc[::25, "spend"] = np.nan
    return frame.assign(reward=effect * (frame["action"] == "email") + rng.normal(size=row_count))


def get_contexts(frame):
    return frame[["age", "spend", "zone"]]


def build_log(frame, **columns):
    outcomes = frame["action"], frame["reward"], frame["propensity"]
    return bl.Log(get_contexts(frame), *outcomes, **columns)


def make_noise_arrays(seed, row_count=600, level_count=None, is_binary=False):
    """Return contexts, actions, rewards and propensities, where no policy has a gain."""
    rng = np.random.default_rng(seed)
    shape = row_count, 3
    contexts = rng.integers(level_count, size=shape) if level_count else rng.normal(size=shape)
    rewards = rng.integers(2, size=row_count) if is_binary else rng.normal(size=row_count)
    return contexts, rng.integers(2, size=row_count), rewards, np.full(row_count, 0.5)
