"""Logs in which each action has its own nonlinear reward, and the logging policy favours it."""

import runpy
from functools import partial

import numpy as np
import scenarios
from scipy.special import expit, softmax

from balancing.experiments.trials import Trial, draw_actions

SIMULATIONS_PATH = scenarios.DATA_DIRECTORY.parent / "cases" / "simulations.py"
POPULATION_ROW_COUNT = 100_000


def compute_bump(x, rng):
    return 2 * np.exp(-((x[:, :2] - rng.normal(0, 0.5, 2)) ** 2).sum(axis=1) / 1.5) - 0.7


def compute_ridge(x, rng):
    return 1.2 * np.tanh(x[:, :5] @ rng.normal(0, 0.6, 5)) + 0.4 * np.abs(x[:, 5]) - 0.3


def compute_dense_linear(x, rng):
    return x @ rng.normal(0, 0.9 / np.sqrt(x.shape[1]), x.shape[1])


def compute_decision_tree(x, rng):
    cuts, leaves = rng.normal(0, 0.5, 3), rng.normal(0, 0.9, 4)
    return leaves[np.where(x[:, 0] > cuts[0], x[:, 1] > cuts[1], 2 + (x[:, 2] > cuts[2]))]


def compute_skewed(x, rng):
    return np.exp(0.5 * x[:, 0] + 0.3 * x[:, 1] * (x[:, 2] > rng.normal())).clip(max=6) - 1.2


def sample_trial(compute_score, row_count, context_count, action_count, is_binary, random_state):
    """Draw new reward functions and a new log."""
    rng = np.random.default_rng([random_state, row_count, context_count])
    contexts = rng.normal(size=(row_count + POPULATION_ROW_COUNT, context_count))
    scores = np.column_stack(
        [
            compute_score(contexts[:, rng.permutation(context_count)], rng)
            for _ in range(action_count)
        ]
    )
    means = expit(scores - 1.5) if is_binary else scores
    logging_policy = 0.9 * softmax(scores, axis=1) + 0.1 / action_count
    slopes = rng.normal(0, 1.4 / np.sqrt(context_count), (context_count, action_count))
    policy = softmax(contexts @ slopes, axis=1)
    actions = draw_actions(logging_policy[:row_count], rng)
    logged = np.arange(row_count), actions
    noise = rng.random(row_count) if is_binary else rng.normal(size=row_count)
    rewards = 1.0 * (noise < means[logged]) if is_binary else means[logged] + noise
    values = (policy * means).sum(axis=1)
    arrays = contexts[:row_count], actions, rewards, logging_policy[logged], policy[:row_count]
    return Trial(*arrays, values[:row_count].mean(), values.mean())


def sample_gain_trial(sharpness, build_policy, random_state):
    """The trial's values are gains over the logging policy, which the new policy resembles."""
    rng, row_count = np.random.default_rng(random_state), 3_000
    contexts = rng.normal(size=(row_count + POPULATION_ROW_COUNT, 6))
    means = np.column_stack([compute_ridge(contexts[:, rng.permutation(6)], rng) for _ in range(3)])
    scores = contexts[:, :3] + means
    logging_policy, policy = 0.97 * softmax(sharpness * scores, axis=1) + 0.01, build_policy(scores)
    actions = draw_actions(logging_policy[:row_count], rng)
    logged, gains = (np.arange(row_count), actions), np.vecdot(policy - logging_policy, means)
    rewards = means[logged] + rng.normal(size=row_count)
    arrays = contexts[:row_count], actions, rewards, logging_policy[logged], policy[:row_count]
    return Trial(*arrays, gains[:row_count].mean(), gains.mean())


def build_softmax_policy(sharpness, scores):
    return softmax(sharpness * scores, axis=1)


def sample_shared_trial(function_name, random_state, **options):
    """The true value of these is that of the sampled rows. Each run has its own model seed."""
    if function_name != "simulate_kang_schafer":
        options["model_seed"] = random_state
    *arrays, value = runpy.run_path(SIMULATIONS_PATH)[function_name](random_state, **options)
    return Trial(*arrays, value, value)


SHARED = {
    "Kang-Schafer": partial(sample_shared_trial, "simulate_kang_schafer"),
    "smooth, 4,000 × 8 × 10": partial(sample_shared_trial, "simulate_per_action_rewards"),
    "smooth, 3,000 × 25 × 4": partial(
        sample_shared_trial,
        "simulate_per_action_rewards",
        row_count=3000,
        context_count=25,
        action_count=4,
    ),
    "step clicks, 6,000 × 8 × 5": partial(sample_shared_trial, "simulate_step_clicks"),
}
GAINS = {
    f"sharpness {old} to {new}": partial(sample_gain_trial, old, partial(build_softmax_policy, new))
    for old, new in ((0.5, 0.6), (0.5, 2), (10, 100))
}
OWN = {
    f"{name}, {shape[0]:,} × {shape[1]} × {shape[2]}": partial(sample_trial, function, *shape)
    for name, function, *shape in (
        ("bump", compute_bump, 3_000, 10, 5, False),
        ("ridge", compute_ridge, 5_000, 12, 4, False),
        ("dense linear", compute_dense_linear, 2_000, 40, 3, False),
        ("tree clicks", compute_decision_tree, 8_000, 15, 3, True),
        ("skewed", compute_skewed, 1_000, 6, 2, False),
    )
}
