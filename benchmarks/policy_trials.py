"""Logs with a target policy of known value, by family."""

from functools import cache, partial

import numpy as np
import pandas as pd
import reward_shapes
import scenarios
from scipy.special import expit

from balancing.experiments.trials import Trial


@cache
def load_open_bandit(campaign):
    frame = pd.read_csv(scenarios.DATA_DIRECTORY / "obd" / "bts" / campaign / f"{campaign}.csv.gz")
    return frame, frame.filter(regex="user_feature|position").astype(str)


def sample_rare_click_trial(campaign, click_rate, random_state):
    """Simulate clicks on real contexts, actions and propensities. The target policy is uniform."""
    frame, contexts = load_open_bandit(campaign)
    actions, propensities = frame["item_id"].to_numpy(), frame["propensity_score"].to_numpy()
    one_hot, coefficient_rng = pd.get_dummies(contexts).to_numpy(float), np.random.default_rng(0)
    item_effects = coefficient_rng.normal(0, 0.5, actions.max() + 1)
    context_effects = one_hot @ coefficient_rng.normal(0, 0.2, (one_hot.shape[1], 1))
    click_probabilities = expit(item_effects + context_effects - 6)
    click_probabilities *= click_rate / click_probabilities.mean()
    uniforms = np.random.default_rng(random_state).random(len(frame))
    clicks = uniforms < click_probabilities[np.arange(len(frame)), actions]
    policy = np.ones_like(click_probabilities) / len(item_effects)
    return Trial(contexts, actions, clicks, propensities, policy, click_rate, click_rate)


def build_families(seed, classification_directory):
    """`seed` determines the coefficients of the synthetic simulators."""
    return {
        "shared": reward_shapes.SHARED,
        "shapes": reward_shapes.OWN,
        "gains": reward_shapes.GAINS,
        "synthetic": scenarios.build_synthetic(seed) | scenarios.build_threshold_rules(seed),
        "clusters": scenarios.build_synthetic(seed, cluster_size=10),
        "clicks": {"Open Bandit, 0.4% clicks": partial(sample_rare_click_trial, "men", 0.004)},
        "classification": scenarios.build_classification(classification_directory),
    }
