"""Simulated logs for the tests, and the location of the public data."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import balancing as bl

ROOT = Path(__file__).parent.parent
ORACLE = ROOT / "tests" / "oracle"


def get_shared_path(path):
    full_path = ROOT.parent / "shared" / path
    if not full_path.exists():
        pytest.skip(f"needs the public file ../shared/{path}")
    return full_path


@dataclass(frozen=True)
class Case:
    contexts: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    propensities: np.ndarray
    policy: np.ndarray
    truth: float

    def to_log(self, **changes):
        arguments = {"contexts": self.contexts, "actions": self.actions, "rewards": self.rewards}
        return bl.Log(**arguments | changes)

    def estimate_value(self, estimator=None, policy=None, **changes):
        policy = self.policy if policy is None else policy
        return bl.evaluate(self.to_log(**changes), policy, estimator).value

    def to_frame(self):
        logged = {"action": self.actions, "reward": self.rewards, "p": self.propensities}
        contexts, policy = pd.DataFrame(self.contexts), pd.DataFrame(self.policy)
        parts = contexts.add_prefix("x"), pd.DataFrame(logged), policy.add_prefix("pi_")
        return pd.concat(parts, axis=1)


def make_linear_case(rows=600, width=4, actions=3, seed=0, noise=0.3):
    """Linear rewards, and a logging policy that favours the rows where they are high."""
    rng = np.random.default_rng(seed)
    contexts = rng.normal(size=(rows, width))
    slopes = rng.normal(size=(width, actions)) / np.sqrt(width)
    means = 1 + contexts @ slopes
    logging_policy = softmax(0.7 * means, axis=1)
    logged = (logging_policy.cumsum(axis=1)[:, :-1] < rng.random((rows, 1))).sum(axis=1)
    policy = softmax(contexts @ rng.normal(size=(width, actions)) / np.sqrt(width), axis=1)
    logged_index = np.arange(rows), logged
    rewards = means[logged_index] + noise * rng.normal(size=rows)
    return Case(
        contexts,
        logged,
        rewards,
        logging_policy[logged_index],
        policy,
        (policy * means).sum(1).mean(),
    )
