"""Logs that reach every rule of the later stages, and default models that replay stored arrays.

The default models train in float32, whose rounding depends on the processor. Their predictions are
therefore fixtures, and everything after them is compared at 1e-9.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import softmax

import balancing as bl
from balancing.experiments.trials import draw_actions
from balancing.nuisance.base import PropensitySample

ROW_COUNT = 400
SCENARIOS = (
    *("unknown_propensities", "poor_overlap", "no_overlap", "two_actions", "text_contexts"),
    *("clustered_clicks", "near_logging_policy", "classifier", "weights", "counts", "pooled"),
)


def build_scenario(name):
    """Return the log, the target policy and the segment of each row."""
    rng = np.random.default_rng(SCENARIOS.index(name))
    action_count = {"two_actions": 2, "no_overlap": 2, "pooled": 24}.get(name, 3)
    contexts = rng.normal(size=(ROW_COUNT, 4))
    items = rng.normal(size=(action_count, 4))
    means = 1 + contexts @ items.T / 2 + 2 * (contexts[:, :1] > 0.3) * contexts[:, 1:2]
    logging_policy = softmax(contexts @ items.T * (1 if name == "poor_overlap" else 0.3), axis=1)
    policy = softmax(contexts @ rng.normal(size=(4, action_count)), axis=1)
    if name == "no_overlap":
        logging_policy = np.where(contexts[:, :1] > 0.5, [1.0, 0.0], 0.5)
    if name == "near_logging_policy":
        policy = 0.9 * logging_policy + 0.1 * policy
    actions = draw_actions(logging_policy, rng)
    logged = np.arange(ROW_COUNT), actions
    rewards = means[logged] + 0.5 * rng.normal(size=ROW_COUNT)
    frame = pd.DataFrame(contexts).add_prefix("x").assign(group=np.resize([0, 1], ROW_COUNT))
    known = {"propensities": logging_policy[logged]}
    arguments = {"contexts": frame, "actions": actions, "rewards": rewards} | {
        "two_actions": known,
        "text_contexts": {
            "contexts": frame.assign(
                x1=frame["x1"].mask(frame["x2"] > 1), shop=np.resize([*"abcde"], ROW_COUNT)
            )
        },
        "clustered_clicks": known
        | {"rewards": rewards > 2.5, "clusters": np.arange(ROW_COUNT) // 3},
        "near_logging_policy": known,
        "classifier": known | {"rewards": actions == draw_actions(policy, rng)},
        "weights": {"sample_weight": rng.choice([1.0, 4.0], ROW_COUNT)},
        "counts": {"counts": np.full(ROW_COUNT, 4), "rewards": rewards.clip(0, 4).round() / 4},
        "pooled": known | {"action_features": pd.DataFrame(items)},
    }.get(name, {})
    return bl.Log(**arguments), policy, frame["group"]


def record_predictions(models, data):
    """Return the arrays by row from which `StoredModels` imitates the fitted `models`."""
    block = data.blocks.block
    actions = range(block.action_count)
    columns = [
        models.propensity_model.predict_propensities(replace(block, actions=np.full(len(block), k)))
        for k in actions
    ]
    arrays = {
        "rewards": models.reward_model.predict_rewards(block),
        "propensities": np.column_stack(columns),
    }
    if (learned := models.reward_model.learned_moments) is not None:
        inputs = learned.build_inputs(block)
        arrays |= {f"terms_{k}": learned.compute_terms(inputs, k) for k in actions}
        arrays["units"] = learned.compute_units(block)
    return {name: values.astype(np.float32) for name, values in arrays.items()}


@dataclass
class StoredModels:
    """The reward model, the propensity model and the learned moments, looked up by row id."""

    arrays: dict
    data: object
    losses = ()
    reward_model = propensity_model = property(lambda self: self)

    @property
    def learned_moments(self):
        return self if "terms_0" in self.arrays else None

    @property
    def unit_count(self):
        return self.arrays["units"].shape[1]

    @property
    def term_count(self):
        return max(len(values) for name, values in self.arrays.items() if "terms" in name)

    @property
    def propensity_sample(self):
        if self.data.pooled_actions is not None:
            return None
        matrix = self.arrays["propensities"][self.data.sample.row_ids].astype(float)
        return PropensitySample(np.arange(len(matrix)), np.arange(matrix.shape[1]), matrix)

    def predict_rewards(self, block):
        return self.arrays["rewards"][block.row_ids].astype(float)

    def predict_propensities(self, block):
        return self.arrays["propensities"][block.row_ids, block.actions].astype(float)

    def build_inputs(self, block):
        return block.row_ids[None]

    def compute_units(self, block):
        return self.arrays["units"][block.row_ids].astype(float)

    def compute_terms(self, inputs, action):
        return self.arrays[f"terms_{action}"][:, inputs[0]].astype(float)
