"""A confounded data-generating process that is non-linear in the contexts."""

import numpy as np
from scipy.special import expit, ndtr, softmax

from balancing._arrays import Floats
from balancing.experiments.trials import Trial, compute_policy_value, sample_feedback

POPULATION_ROW_COUNT = 200_000


class NonlinearSimulator:
    """Simulator whose rewards and logging policy share ten basis functions of the contexts.

    Parameters
    ----------
    action_count : int
    context_count : int, default=10
        At least 3.
    binary_rewards : bool, default=False
        Whether rewards are Bernoulli or Gaussian.
    seed : int, default=0
        Seed of the coefficients.

    Attributes
    ----------
    population_value : float
        Monte Carlo estimate of the target policy's value, on `POPULATION_ROW_COUNT` contexts.
    """

    def __init__(
        self,
        action_count: int,
        context_count: int = 10,
        *,
        binary_rewards: bool = False,
        seed: int = 0,
    ):
        rng = np.random.default_rng([seed, action_count, context_count])
        self.action_count, self.context_count = action_count, context_count
        self.binary_rewards = binary_rewards
        self._projection = rng.normal(size=(context_count, 6)) / np.sqrt(context_count)
        coefficients = (rng.normal(size=(10, action_count)) + rng.normal(size=(10, 1))) / 3
        self._reward_coefficients = coefficients
        self._logging_coefficients = 0.6 * coefficients + rng.normal(size=(10, action_count)) / 4
        self._target_coefficients = 3 * coefficients[:2] + rng.normal(size=(2, action_count)) / 2
        contexts = rng.normal(size=(POPULATION_ROW_COUNT, context_count))
        _, policy, expected_rewards = self._compute_conditionals(contexts)
        self.population_value = compute_policy_value(policy, expected_rewards)

    def compute_basis(self, contexts: Floats) -> Floats:
        """Evaluate the basis functions. The target policy depends only on the first two.

        Parameters
        ----------
        contexts : ndarray of shape (n_rows, context_count)

        Returns
        -------
        ndarray of shape (n_rows, 10)
        """
        x, z = contexts.T, (contexts @ self._projection).T
        projected = [
            z[0],
            z[1],
            np.sin(2 * z[2]),
            z[3] * z[4],
            np.abs(z[5]) - 0.8,
            np.cos(z[0] + z[3]),
        ]
        axis_aligned = [
            x[0] ** 2 / 2 - 0.5,
            np.sign(x[1]),
            np.tanh(x[0] * x[2]),
            np.maximum(x[2], 0),
        ]
        return np.column_stack(projected + axis_aligned)

    def _compute_conditionals(self, contexts: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the logging policy, the target policy and the expected rewards."""
        basis = self.compute_basis(contexts)
        logging_scores = basis @ self._logging_coefficients
        logging_policy = 0.9 * softmax(logging_scores, axis=1) + 0.1 / self.action_count
        policy = softmax(basis[:, :2] @ self._target_coefficients, axis=1)
        predictor = basis @ self._reward_coefficients
        expected_rewards = expit(2 * predictor - 1) if self.binary_rewards else predictor
        return logging_policy, policy, expected_rewards

    def sample_trial(
        self, row_count: int, *, random_state: int = 0, cluster_size: int = 1
    ) -> Trial:
        """Simulate a log.

        Parameters
        ----------
        row_count : int
        random_state : int, default=0
        cluster_size : int, default=1
            Rows per cluster. Contexts and latent reward noise have intraclass correlation 0.64.

        Returns
        -------
        Trial
        """
        rng = np.random.default_rng(random_state)
        cluster_ids = np.arange(row_count) // cluster_size
        cluster_effects, row_effects = rng.normal(size=(2, row_count, self.context_count + 1))
        latent = 0.8 * cluster_effects[cluster_ids] + 0.6 * row_effects
        contexts, noise = latent[:, :-1], latent[:, -1:]
        logging_policy, policy, expected_rewards = self._compute_conditionals(contexts)
        if self.binary_rewards:
            potential_rewards = (ndtr(noise) < expected_rewards).astype(float)
        else:
            potential_rewards = expected_rewards + 0.5 * noise
        feedback = sample_feedback(logging_policy, potential_rewards, rng)
        sample_value = compute_policy_value(policy, expected_rewards)
        clusters = cluster_ids if cluster_size > 1 else None
        return Trial(contexts, *feedback, policy, sample_value, self.population_value, clusters)
