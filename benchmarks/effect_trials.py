"""Logs of two actions with a known average effect, by family."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from causal import load_acic, load_ihdp, load_outcomes
from real_tables import REAL_TABLES, load_real_table
from scenarios import DATA_DIRECTORY
from scipy.special import expit, ndtri
from scipy.stats import rankdata
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer


class EffectTrial(NamedTuple):
    contexts: object
    actions: np.ndarray
    rewards: np.ndarray
    effect: float
    propensities: np.ndarray | None = None
    target: str = "all"


@cache
def score_real_table(name):
    """Return three quarters of a table, and the normal score of a forest fitted on the rest."""
    contexts, outcome = load_real_table(name)
    order = np.random.default_rng(0).permutation(len(outcome))
    training, rest = np.split(order, [len(order) // 4])
    features = pd.get_dummies(contexts).to_numpy(float)
    forest = RandomForestRegressor(50, min_samples_leaf=10, max_features=0.5, random_state=0)
    predictions = forest.fit(features[training], outcome[training]).predict(features[rest])
    return contexts.iloc[rest], outcome[rest], ndtri(rankdata(predictions) / (len(rest) + 1))


def sample_real_outcomes(name, seed):
    """The outcome is left as it is, so the effect is 0."""
    rng, (contexts, outcome, scores) = np.random.default_rng(seed), score_real_table(name)
    rows = rng.permutation(len(outcome))[:2000]
    actions = rng.random(len(rows)) < 0.05 + 0.9 * expit(1.3 * scores[rows])
    return EffectTrial(contexts.iloc[rows], actions.astype(int), outcome[rows], 0.0)


def sample_varied_outcomes(name, seed):
    """Draw the size, the rule and an effect that varies with the score, which confounds it."""
    rng, (contexts, outcome, scores) = np.random.default_rng(seed), score_real_table(name)
    rows = rng.permutation(len(outcome))[: rng.choice([1000, 2000, 4000])]
    logits = rng.choice([-1, 1]) * rng.uniform(0.8, 2) * scores[rows] + rng.uniform(-1, 1)
    actions = rng.random(len(rows)) < 0.05 + 0.9 * expit(logits)
    effects = 0.3 * outcome.std() * (1 + rng.uniform(-1, 1) * np.tanh(2 * scores))
    rewards = outcome[rows] + actions * effects[rows]
    return EffectTrial(contexts.iloc[rows], actions.astype(int), rewards, effects.mean())


@cache
def load_revenue(name):
    if name != "Hillstrom":
        return load_real_table(name)
    frame = pd.read_csv(DATA_DIRECTORY / REAL_TABLES[name][0])
    return load_real_table(name)[0], frame["spend"].to_numpy(float)


def sample_randomised_test(name, row_count, share, is_logged, seed):
    """Treatment multiplies the revenue by 1.1."""
    rng, (contexts, revenue) = np.random.default_rng(seed), load_revenue(name)
    rows, actions = rng.permutation(len(revenue))[:row_count], rng.random(row_count) < share
    propensities = np.where(actions, share, 1 - share) if is_logged else None
    rewards, effect = revenue[rows] * (1 + 0.1 * actions), 0.1 * revenue.mean()
    return EffectTrial(contexts.iloc[rows], actions.astype(int), rewards, effect, propensities)


def select_instance(instances, seed):
    return [*instances.values()][seed % len(instances)].reset_index(drop=True)


def sample_acic2016(seed):
    covariates, instances = load_acic()
    rows = select_instance(instances, seed).astype(float)
    effect = (rows["mu1"] - rows["mu0"])[rows["z"] == 1].mean()
    actions, rewards = rows["z"].to_numpy(int), rows["y"].to_numpy()
    return EffectTrial(covariates, actions, rewards, effect, target="treated")


def select_acic2017(confounding, seed):
    covariates, settings = load_outcomes("acic2017", "covariates.csv.gz", "setting")
    table = pd.read_csv(DATA_DIRECTORY / "acic2017" / "settings.csv").set_index("setting")
    settings = {k: rows for k, rows in settings.items() if table["confounding"][k] == confounding}
    replications = dict(list(select_instance(settings, seed).groupby("replication")))
    return covariates, select_instance(replications, seed // len(settings))


def sample_acic2017(confounding, seed):
    covariates, rows = select_acic2017(confounding, seed)
    actions, rewards = rows["z"].to_numpy(int), rows["y"].to_numpy(float)
    return EffectTrial(covariates, actions, rewards, rows["alpha"].mean())


def sample_ihdp(seed):
    covariates, instances = load_ihdp()
    rows = select_instance(instances, seed).astype(float)
    actions, rewards = rows["treatment"].to_numpy(int), rows["y_factual"].to_numpy()
    return EffectTrial(covariates, actions, rewards, (rows["mu1"] - rows["mu0"]).mean())


@cache
def load_text():
    frame = pd.read_csv(DATA_DIRECTORY / "text" / "subpopB_engineering_business.csv.gz")
    return frame, CountVectorizer(binary=True, max_features=2000).fit_transform(frame["X"])


def sample_text(seed):
    """Confound a randomised experiment by rejection sampling (Keith et al. 2023)."""
    frame, words = load_text()
    actions, rewards, fields = frame[["T", "Y", "C"]].to_numpy().T
    shares = np.bincount(actions) / len(actions)
    probabilities = np.where(actions != fields, 0.85, 0.15) / shares[actions]
    is_kept = np.random.default_rng(seed).random(len(frame)) < probabilities * shares.min() / 0.85
    effect = rewards[actions == 1].mean() - rewards[actions == 0].mean()
    return EffectTrial(words[is_kept], actions[is_kept], rewards[is_kept].astype(float), effect)


RANDOMISED_TESTS = [  # the table, the rows, the treated share, and whether that share is logged
    ("Hillstrom", 3_000, 0.5, True),
    ("Hillstrom", 3_000, 0.5, False),
    ("Hillstrom", 15_000, 0.5, True),
    ("NMES", 2_000, 0.5, False),
    ("NMES", 2_000, 0.2, True),
    ("CPS", 2_000, 0.5, True),
]
FAMILIES = {
    "real": {name: partial(sample_real_outcomes, name) for name in REAL_TABLES},
    "varied": {f"{name}, varied": partial(sample_varied_outcomes, name) for name in REAL_TABLES},
    "randomised": {
        f"{name}, {row_count} rows, {share:.0%}{', logged' * is_logged}": partial(
            sample_randomised_test, name, row_count, share, is_logged
        )
        for name, row_count, share, is_logged in RANDOMISED_TESTS
    },
    "acic2016": {"ACIC 2016": sample_acic2016},
    "acic2017": {
        f"ACIC 2017, {name} confounding": partial(sample_acic2017, confounding)
        for confounding, name in enumerate(["weak", "strong"])
    },
    "ihdp": {"IHDP": sample_ihdp},
    "text": {"Text": sample_text},
}
