"""Logs with a known policy value: supervised-to-bandit conversions and the paper's simulation."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import binom
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from balancing._arrays import Floats, Integers
from balancing.data.log import Log

MAX_CLASSIFICATION_ROWS = 8_000


@dataclass(frozen=True)
class Trial:
    """A simulated log, a target policy, and that policy's true values.

    Attributes
    ----------
    contexts : ndarray of shape (n_rows, n_contexts)
    actions, rewards, propensities : ndarray of shape (n_rows,)
    policy : ndarray of shape (n_rows, n_actions)
        Action probabilities of the target policy.
    sample_value : float
        Policy value conditional on the logged contexts (Eq. 10).
    population_value : float
        Policy value over the context distribution (Eq. 1).
    clusters : ndarray of shape (n_rows,) or None
    """

    contexts: Floats
    actions: Integers
    rewards: Floats
    propensities: Floats
    policy: Floats
    sample_value: float
    population_value: float
    clusters: Integers | None = None

    def log(self, *, propensities: bool = False) -> Log:
        """Build the trial's `Log`.

        Parameters
        ----------
        propensities : bool, default=False
            Whether to include the true propensities.

        Returns
        -------
        Log
        """
        logged_propensities = self.propensities if propensities else None
        return Log(self.contexts, self.actions, self.rewards, logged_propensities, self.clusters)

    def to_frame(self) -> pd.DataFrame:
        """Convert the log and the target policy to one table.

        Returns
        -------
        DataFrame
            Columns x*, action, reward, propensity and pi_*.
        """
        columns = {"action": self.actions, "reward": self.rewards, "propensity": self.propensities}
        contexts, policy = pd.DataFrame(self.contexts), pd.DataFrame(self.policy)
        return contexts.add_prefix("x").assign(**columns).join(policy.add_prefix("pi_"))


def draw_actions(probabilities: Floats, rng: np.random.Generator) -> Integers:
    """Sample one action per row by inverting the cumulative distribution.

    Parameters
    ----------
    probabilities : ndarray of shape (n_rows, n_actions)
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of shape (n_rows,)
        Action indices.
    """
    cumulative = probabilities.cumsum(axis=1)[:, :-1]
    return (cumulative < rng.random((len(probabilities), 1))).sum(axis=1)


def sample_feedback(
    logging_policy: Floats, potential_rewards: Floats, rng: np.random.Generator
) -> tuple[Integers, Floats, Floats]:
    """Sample an action per row and observe only its reward.

    Parameters
    ----------
    logging_policy, potential_rewards : ndarray of shape (n_rows, n_actions)
        The probability and the reward of every action.
    rng : numpy.random.Generator

    Returns
    -------
    actions, rewards, propensities : ndarray of shape (n_rows,)
    """
    actions = draw_actions(logging_policy, rng)
    index = np.arange(len(actions)), actions
    return actions, potential_rewards[index], logging_policy[index]


def compute_policy_value(policy: Floats, expected_rewards: Floats) -> float:
    """Compute the mean over rows of the expected reward under `policy`.

    Parameters
    ----------
    policy, expected_rewards : ndarray of shape (n_rows, n_actions)

    Returns
    -------
    float
    """
    return float((policy * expected_rewards).sum(axis=1).mean())


def _compute_similarity_policy(features: Floats, labels: Integers, indices: Integers) -> Floats:
    """Section 5.3.1: similarity to each class mean on the most discriminative feature.

    The paper's similarity, min/max, requires positive values. A feature with a value ≤ 0 is
    shifted so that its minimum is 0.1% of its range.
    """
    class_means = np.array([features[labels == k].mean(axis=0) for k in range(labels.max() + 1)])
    feature_index = np.argmax(class_means.std(axis=0) / (features.std(axis=0) + 1e-9))
    feature = features[:, feature_index]
    shift = 0.0 if feature.min() > 0 else 1e-3 * (np.ptp(feature) or 1.0) - feature.min()
    values, centroids = feature[indices, None] + shift, class_means[:, feature_index] + shift
    similarity = np.minimum(values, centroids) / np.maximum(values, centroids)
    return similarity / similarity.sum(axis=1, keepdims=True)


def from_classification(
    features: Floats,
    labels: np.ndarray,
    logging_policy: Literal["paper", "tree"] = "tree",
    *,
    random_state: int = 0,
    resample: bool = False,
    max_rows: int | None = MAX_CLASSIFICATION_ROWS,
) -> Trial:
    """Convert a classification data set to bandit feedback, by the protocol of Table 2.

    The target policy is a logistic regression fitted on one half of the rows. The other half is
    logged, with reward 1 if the action equals the label and 0 otherwise.

    Parameters
    ----------
    features : ndarray of shape (n_rows, n_features)
    labels : ndarray of shape (n_rows,)
    logging_policy : {"tree", "paper"}, default="tree"
        An ε-greedy extra-trees classifier with ε = 0.3, or the similarity rule of section 5.3.1.
        Unlike the paper, the rule shifts its feature to positive values if any is ≤ 0.
    random_state : int, default=0
    resample : bool, default=False
        Sample the log with replacement from the logged half, which is then the population.
    max_rows : int or None, default=8000
        Subsample size before the split. None uses every row.

    Returns
    -------
    Trial
    """
    rng = np.random.default_rng(random_state)
    classes, codes = np.unique(labels, return_inverse=True)
    train_indices, log_indices = np.array_split(rng.permutation(len(codes))[:max_rows], 2)
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
    model.fit(features[train_indices], codes[train_indices])
    policy = np.zeros((len(log_indices), len(classes)))
    policy[:, model.classes_] = model.predict_proba(features[log_indices])
    potential_rewards = np.eye(len(classes))[codes[log_indices]]
    population_value = compute_policy_value(policy, potential_rewards)
    if resample:
        bootstrap_indices = rng.integers(len(log_indices), size=len(log_indices))
        log_indices, policy = log_indices[bootstrap_indices], policy[bootstrap_indices]
        potential_rewards = potential_rewards[bootstrap_indices]
    contexts = features[log_indices]
    if logging_policy == "paper":
        logging_probabilities = _compute_similarity_policy(features, codes, log_indices)
    else:
        subset = train_indices[: len(train_indices) // 5]
        trees = ExtraTreesClassifier(5, max_depth=4, random_state=random_state)
        greedy_actions = trees.fit(features[subset], codes[subset]).predict(contexts)
        logging_probabilities = 0.7 * np.eye(len(classes))[greedy_actions] + 0.3 / len(classes)
    feedback = sample_feedback(logging_probabilities, potential_rewards, rng)
    sample_value = compute_policy_value(policy, potential_rewards)
    return Trial(contexts, *feedback, policy, sample_value, population_value)


def _compute_paper_rewards(contexts: Floats, reward_function: str) -> Floats:
    """Return both actions' expected rewards, reading the misprinted 1/2 as i/2."""
    i = np.arange(1, contexts.shape[1] + 1)
    action = np.array([0, 1])
    expected_rewards = action + contexts[:, 1::2] @ (i[1::2, None] / 2 + action)
    if reward_function == "nonlinear":
        columns = np.flatnonzero(i[:-1] % 10 == 0)
        interactions = contexts[:, columns] * contexts[:, columns + 1]
        expected_rewards += interactions @ (i[columns, None] / 10 + action)
    return expected_rewards


def compute_paper_population_value(context_count: int, reward_function: str) -> float:
    """Compute the population value (Eq. 1) of `from_paper`'s target policy exactly.

    The policy depends only on the sum of the binary contexts. That sum is binomial, and the
    first and second moments of the contexts conditional on it have closed forms.

    Parameters
    ----------
    context_count : int
    reward_function : {"linear", "nonlinear"}

    Returns
    -------
    float
    """
    sums = np.arange(context_count + 1)
    first_moment = sums / context_count
    cross_moment = sums * (sums - 1) / (context_count * (context_count - 1))
    ones = np.ones((1, context_count))
    linear = _compute_paper_rewards(ones, "linear")
    interaction = _compute_paper_rewards(ones, reward_function) - linear
    means = [0, 1] + first_moment[:, None] * (linear - [0, 1]) + cross_moment[:, None] * interaction
    probability = expit(sums - context_count / 2)
    conditional_values = (1 - probability) * means[:, 0] + probability * means[:, 1]
    return float(binom.pmf(sums, context_count, 0.5) @ conditional_values)


def from_paper(
    row_count: int,
    context_count: int,
    logging_policy: str,
    reward_function: str,
    *,
    random_state: int = 0,
) -> Trial:
    """Simulate a log with binary contexts and two actions, as in section 5.2.1.

    Parameters
    ----------
    row_count, context_count : int
    logging_policy : {"inv", "uni", "lin"}
        The probability of action 1 is inverse, constant or linear in the row's mean context.
    reward_function : {"linear", "nonlinear"}
    random_state : int, default=0

    Returns
    -------
    Trial
    """
    rng = np.random.default_rng(random_state)
    contexts = rng.integers(2, size=(row_count, context_count)).astype(float)
    row_means = contexts.mean(axis=1)
    propensity = {"inv": 1 / (1 + 3 * row_means), "uni": 0.5, "lin": row_means}[logging_policy]
    propensity = np.clip(propensity + rng.normal(0, 0.1, row_count), 0.01, 0.99)
    target_probability = expit((contexts - 0.5).sum(axis=1))
    policy = np.column_stack([1 - target_probability, target_probability])
    expected_rewards = _compute_paper_rewards(contexts, reward_function)
    potential_rewards = expected_rewards + rng.normal(0, 3, (row_count, 1))
    logging_probabilities = np.column_stack([1 - propensity, propensity])
    feedback = sample_feedback(logging_probabilities, potential_rewards, rng)
    sample_value = compute_policy_value(policy, expected_rewards)
    population_value = compute_paper_population_value(context_count, reward_function)
    return Trial(contexts, *feedback, policy, sample_value, population_value)
