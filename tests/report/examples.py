"""A simulated e-mail campaign, and a report of each kind on it."""

import numpy as np
import pandas as pd

import balancing as bl

THRESHOLDS = np.linspace(-1.5, 2.3, 20)
POLICY_NAMES = [f"activity > {threshold:.1f}" for threshold in THRESHOLDS]


def make_campaign(row_count=3000):
    """Return a log's rows. An e-mail raises the spend of active users, and everyone's churn."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"activity": rng.normal(size=row_count)})
    frame["tenure"] = rng.integers(1, 60, row_count)
    frame["region"] = rng.choice(["north", "south", "east"], row_count)
    probability = 1 / (1 + np.exp(0.5 + 0.4 * frame["activity"]))
    is_email = rng.random(row_count) < probability
    frame["action"] = np.where(is_email, "email", "none")
    frame["p"] = np.where(is_email, probability, 1 - probability)
    effect = 0.9 * frame["activity"] + frame["region"].map({"north": 1, "south": 0.6, "east": -0.2})
    frame["spend"] = rng.normal(8 + 0.5 * frame["activity"] + effect * is_email, 2)
    frame["churn"] = (rng.random(row_count) < 0.06 + 0.05 * is_email).astype(float)
    return frame


def make_log(frame, has_propensities=True):
    contexts, metrics = frame[["activity", "tenure", "region"]], frame[["spend", "churn"]]
    return bl.Log(contexts, frame["action"], metrics, frame["p"] if has_propensities else None)


def write_one_policy(path):
    bl.evaluate(make_log(make_campaign()), "always:email", by="region").report(path)


def write_many_policies(path):
    frame = make_campaign()
    policies = {
        name: np.where(frame["activity"] > threshold, "email", "none")
        for name, threshold in zip(POLICY_NAMES, THRESHOLDS, strict=True)
    }
    policies["current"] = "always:none"
    options = {"guardrails": ["churn"], "minimize": ["churn"], "report": path}
    bl.compare(make_log(frame), policies, [bl.SNIPS()], **options)


def write_tree(path):
    learner = bl.PolicyTree(max_depth=2)
    bl.learn(make_log(make_campaign(6000)), learner).result.report(path)


def write_unsupported(path):
    frame = make_campaign()
    frame = frame[(frame["action"] == "none") | (frame["activity"] < -0.5)]
    bl.evaluate(make_log(frame, has_propensities=False), "always:email").report(path)


def write_effect(path):
    log = make_log(make_campaign(), has_propensities=False)
    bl.estimate_effect(log, "email", "none", by="region").report(path)


REPORT_WRITERS = {
    "one_policy": write_one_policy,
    "many_policies": write_many_policies,
    "tree": write_tree,
    "unsupported": write_unsupported,
    "effect": write_effect,
}
