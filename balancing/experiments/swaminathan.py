"""The multi-label experiment of Swaminathan and Joachims (2015)."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from balancing._arrays import Floats, Matrix
from balancing.experiments.datasets import MULTILABEL_DATASETS, load_multilabel_dataset
from balancing.experiments.zou import ProgressWrapper
from balancing.learning.poem import POEM, NormPOEM

LEARNERS = {
    "IPS": POEM(variance_penalty=0),
    "POEM": POEM(),
    "Norm-IPS": NormPOEM(variance_penalty=0),
    "Norm-POEM": NormPOEM(),
}
PUBLISHED_LOSSES = {
    ("scene", "Norm-IPS"): 1.072,
    ("scene", "Norm-POEM"): 1.045,
    ("yeast", "Norm-IPS"): 3.905,
    ("yeast", "Norm-POEM"): 3.876,
}
REPLAY_COUNT = 4  # logged decisions per training row


def _predict_label_probabilities(
    model: LogisticRegression, train_features: Matrix, train_labels: Floats, features: Matrix
) -> Floats:
    """Fit `model` to each label. A constant label gets its add-one smoothed frequency."""
    return np.column_stack(
        [
            model.fit(train_features, label).predict_proba(features)[:, 1]
            if np.ptp(label)
            else np.full(features.shape[0], (label.sum() + 1) / (len(label) + 2))
            for label in train_labels.T
        ]
    )


def _append_intercept_column(features: Matrix) -> Matrix:
    ones = np.ones((features.shape[0], 1))
    if sparse.issparse(features):
        return sparse.hstack([features, ones], format="csr")
    return np.hstack([features, ones])


@dataclass(frozen=True)
class MultilabelTask:
    """A multi-label data set with a train/test split.

    Attributes
    ----------
    features : ndarray or sparse array of shape (n_rows, n_features)
    labels : ndarray of shape (n_rows, n_labels)
        Binary indicators.
    train : ndarray of bool, of shape (n_rows,)
        Mask of the training rows.
    """

    features: Matrix
    labels: Floats
    train_mask: np.ndarray

    @classmethod
    def load(cls, name: str, directory: Path | None) -> Self:
        """Load a data set, in CSR format if under a quarter of its features are nonzero.

        Parameters
        ----------
        name, directory
            As for `load_multilabel_dataset`.

        Returns
        -------
        MultilabelTask
        """
        features, labels, train_mask = load_multilabel_dataset(name, directory)
        is_sparse = np.count_nonzero(features) < features.size / 4
        return cls(sparse.csr_array(features) if is_sparse else features, labels, train_mask)

    def compute_hamming_loss(self, probabilities: Floats) -> float:
        """Compute a policy's expected Hamming loss on the test rows.

        Parameters
        ----------
        probabilities : ndarray of shape (n_test_rows, n_labels)
            The policy's marginal probability of each label.

        Returns
        -------
        float
        """
        return float(np.abs(probabilities - self.labels[~self.train_mask]).sum(axis=1).mean())

    def simulate_log(self, random_state: int) -> tuple[tuple[Any, ...], Floats]:
        """Simulate bandit feedback from a logging policy fitted on 5% of the training rows.

        Parameters
        ----------
        random_state : int
            Seed of the logging policy's training subset and of its actions.

        Returns
        -------
        fit_arguments : tuple
            Contexts, actions, rewards and propensities, as `POEM.fit` takes them.
        test_probabilities : ndarray of shape (n_test_rows, n_labels)
            The logging policy's label probabilities on the test rows.
        """
        rng, train_indices = np.random.default_rng(random_state), np.flatnonzero(self.train_mask)
        subset = rng.permutation(train_indices)[: len(train_indices) // 20]
        # The intercept is an explicit column, so that the L2 penalty applies to it.
        design = _append_intercept_column(self.features)
        model = LogisticRegression(alpha=10, fit_intercept=False, solver="newton-cg", tol=1e-8)
        probabilities = _predict_label_probabilities(
            model, design[subset], self.labels[subset], design
        )
        indices = np.tile(train_indices, REPLAY_COUNT)
        marginals = probabilities[indices]
        actions = rng.random(marginals.shape) < marginals
        propensities = np.where(actions, marginals, 1 - marginals).prod(axis=1)
        rewards = (actions == self.labels[indices]).sum(axis=1)
        return (self.features[indices], actions, rewards, propensities), probabilities[
            ~self.train_mask
        ]

    def predict_supervised(self) -> Floats:
        """Fit a logistic regression per label on the training rows, and predict the test rows.

        Returns
        -------
        ndarray of shape (n_test_rows, n_labels)
            Label probabilities.
        """
        return _predict_label_probabilities(
            LogisticRegression(max_iter=1000),
            self.features[self.train_mask],
            self.labels[self.train_mask],
            self.features[~self.train_mask],
        )


def reproduce_poem(
    reps: int = 10, progress: ProgressWrapper = iter, data: Path | None = None
) -> pd.DataFrame:
    """Run every learner on every multi-label data set.

    Parameters
    ----------
    reps : int, default=10
        Replications per data set.
    progress : callable, default=iter
        Wraps the list of (data set, seed) pairs, as `tqdm` does.
    data : Path
        Directory of the data sets. None raises `InputError`.

    Returns
    -------
    DataFrame
        One row per `data` and `learner`: the mean (`loss`) and standard deviation (`sd`) of the
        expected Hamming loss on the test rows, the mean importance ratio (`s_hat`), and the
        published loss (`printed`).
    """
    tasks = {name: MultilabelTask.load(name, data) for name in MULTILABEL_DATASETS}
    records = []
    for name, seed in progress(list(product(tasks, range(reps)))):
        task = tasks[name]
        fit_arguments, logging_probabilities = task.simulate_log(seed)
        records.append((name, "logger", task.compute_hamming_loss(logging_probabilities), np.nan))
        for learner_name, learner in LEARNERS.items():
            policy = clone(learner).fit(*fit_arguments)
            loss = task.compute_hamming_loss(policy.predict_proba(task.features[~task.train_mask]))
            records.append((name, learner_name, loss, policy.s_hat_))
        if seed == reps - 1:
            records.append(
                (name, "supervised", task.compute_hamming_loss(task.predict_supervised()), np.nan)
            )
    groups = pd.DataFrame(records, columns=["data", "learner", "loss", "s_hat"]).groupby(
        ["data", "learner"], sort=False
    )
    table = groups.agg(loss=("loss", "mean"), sd=("loss", "std"), s_hat=("s_hat", "mean"))
    published = [PUBLISHED_LOSSES.get(key, np.nan) for key in table.index]
    return table.assign(printed=published).reset_index()
