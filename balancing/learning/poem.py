"""POEM and Norm-POEM as scikit-learn estimators."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, softmax
from threadpoolctl import threadpool_limits

from balancing._arrays import Floats
from balancing._validation import validate_number
from balancing.data.encoding import MAX_DENSE_COLUMNS
from balancing.data.locator import RowLocator
from balancing.data.log import Log
from balancing.learning.base import PolicyLearner
from balancing.learning.inputs import (
    align_available,
    build_training_data,
    encode_multilabel,
    is_multilabel,
    reject_multilabel_argument,
)
from balancing.learning.objective import MAX_LOG_RATIO, Objective, compute_scores
from balancing.learning.records import (
    decode_array,
    decode_value,
    deserialise_encoding,
    encode_value,
    serialise_encoding,
)
from balancing.learning.training import drop_rare_actions, restore_rare_actions, train_policy

CLIP_GRID = (10.0, 100.0)
CLIP_GRID_OUTPUT_COUNT = 20  # with more outputs, the grid is scaled in proportion
VARIANCE_PENALTY_GRID = (1.5, 8.0)
FITTED_SCALARS = ("multilabel", "clip", "variance_penalty", "s_hat")


class POEM(PolicyLearner):
    """An exponential-model policy, fitted by counterfactual risk minimisation.

    The objective is not invariant to a shift of the rewards, and is subject to propensity
    overfitting, which `s_hat_` far from 1 indicates. Prefer `NormPOEM`.

    Parameters
    ----------
    variance_penalty : float, optional
        The number of standard errors added to the risk; 0 gives IPS. If None, it is selected on
        validation rows.
    clip : float, optional
        The maximum importance ratio; infinity disables clipping. If None, it is selected on
        validation rows.
    l2 : float, default 1e-5
        The penalty on the coefficients, for standardised contexts and rewards.
    fit_intercept : bool, default True
        Whether each action or label has an intercept.
    validation_fraction : float, default 0.25
        The fraction of the rows held out to select `variance_penalty` and `clip`.
    max_iter : int, optional
        The L-BFGS iteration limit. If None, 20 to 50, increasing with the rows per parameter.
    random_state : int, default 0
        The seed of the validation split, the subsample and the propensity model.

    Attributes
    ----------
    classes_ : ndarray of shape (n_outputs,)
        The actions in the order of `Log.labels`, or the names of the labels.
    coef_ : DataFrame of shape (n_outputs, n_features)
        The coefficients of each output's score, per unit of each context or level indicator.
    intercept_ : Series of shape (n_outputs,)
    parameters_ : ndarray of shape (n_outputs, n_features + 1)
        Each output's coefficients on the encoded contexts, followed by its intercept.
    clip_, variance_penalty_ : float
        The values used in the final fit.
    s_hat_ : float
        The mean importance ratio on the training rows.
    multilabel_ : bool
        Whether the actions were a 0/1 matrix.
    action_space_ : ActionSpace
        The logged actions, to which the columns of `available` are matched.
    encoding_ : ContextEncoding
        The mapping from contexts to features.
    n_features_in_, feature_names_in_, training_rows_
        As for `PolicyLearner`.
    """

    normalised: ClassVar[bool] = False

    def __init__(
        self,
        variance_penalty: float | None = None,
        clip: float | None = None,
        l2: float = 1e-5,
        fit_intercept: bool = True,
        validation_fraction: float = 0.25,
        max_iter: int | None = None,
        random_state: int = 0,
    ):
        self.variance_penalty = variance_penalty
        self.clip = clip
        self.l2 = l2
        self.fit_intercept = fit_intercept
        self.validation_fraction = validation_fraction
        self.max_iter = max_iter
        self.random_state = random_state

    @property
    def coef_(self) -> pd.DataFrame:
        numeric, coefficients = self.encoding_.numeric, self.parameters_[:, :-1].copy()
        coefficients[:, : numeric.varies.sum()] /= numeric.standard_deviation[numeric.varies]
        index = pd.Index(self.classes_, name="action", tupleize_cols=False)
        return pd.DataFrame(coefficients, index, self.encoding_.get_names(True))

    @property
    def intercept_(self) -> pd.Series:
        means = self.encoding_.numeric.mean[self.encoding_.numeric.varies]
        return self.parameters_[:, -1] - self.coef_.iloc[:, : len(means)] @ means

    def _fit_arguments(self, contexts: Any, arguments: dict[str, Any]) -> Self:
        if not is_multilabel(arguments["actions"]):
            return super()._fit_arguments(contexts, arguments)
        log, actions, names = encode_multilabel(contexts, arguments)
        self._record_log(log)
        # The log has a placeholder for the actions, which would match those of any other log.
        self.training_rows_.tables.pop("actions")
        self.classes_ = names
        return self._fit_encoded(log, actions)

    def _fit_log(self, log: Log) -> Self:
        block = log.block
        return self._fit_encoded(log, log.action_space.find_indices(block.labels)[block.codes])

    def _predict_logged(self, contexts: Any, arguments: dict[str, Any]) -> tuple[Log, Floats]:
        if not is_multilabel(arguments["actions"]):
            return super()._predict_logged(contexts, arguments)
        log, signs, _ = encode_multilabel(contexts, arguments)
        marginals = self.predict_proba(contexts)
        return log, np.where(signs.T > 0, marginals, 1 - marginals).prod(axis=1)

    def predict_proba(self, contexts: Any, available: Any = None) -> Floats:
        """Compute the policy's probabilities.

        Parameters
        ----------
        contexts : array-like, sparse matrix or DataFrame of shape (n, d)
        available : array-like or DataFrame of shape (n, K), optional
            The mask of the actions that may be taken, in the order of `classes_` or by name.

        Returns
        -------
        ndarray of shape (n, n_outputs)
            The probability of each action in `classes_`, or the marginal probability of each label.
        """
        contexts = self._prepare_contexts(contexts, available)
        features = self.encoding_.encode(contexts, True, RowLocator())
        parameters = self.parameters_
        if self._is_uncentred(contexts):
            parameters = np.column_stack([parameters[:, :-1], self.intercept_])
        scores = compute_scores(parameters, features).T
        if self.multilabel_:
            reject_multilabel_argument("available", available)
        elif available is not None:
            mask = align_available(available, self.action_space_, contexts)
            scores = np.where(mask, scores, -np.inf)
        return expit(scores) if self.multilabel_ else softmax(scores, axis=1)

    def predict(self, contexts: Any, available: Any = None) -> np.ndarray:
        """Select the most probable action, or set of labels.

        Parameters
        ----------
        contexts : array-like, sparse matrix or DataFrame of shape (n, d)
        available : array-like or DataFrame of shape (n, K), optional
            The mask of the actions that may be taken, in the order of `classes_` or by name.

        Returns
        -------
        ndarray of shape (n,) or (n, n_labels)
            Elements of `classes_`, or a 0/1 matrix for a multi-label policy.
        """
        probabilities = self.predict_proba(contexts, available)
        if self.multilabel_:
            return (probabilities > 0.5).astype(int)
        return self.classes_[probabilities.argmax(axis=1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validate_hyperparameters(self) -> None:
        validate_number("variance_penalty", self.variance_penalty, minimum=0, allow_none=True)
        validate_number(
            "clip", self.clip, minimum=0, exclusive=True, allow_none=True, allow_infinity=True
        )
        validate_number("l2", self.l2, minimum=0)
        validate_number(
            "validation_fraction", self.validation_fraction, minimum=0, maximum=1, exclusive=True
        )
        validate_number("max_iter", self.max_iter, minimum=1, integer=True, allow_none=True)
        validate_number("random_state", self.random_state, minimum=0, integer=True)

    def _build_candidates(self, output_count: int) -> list[Objective]:
        # A deterministic policy has the importance ratio K under uniform logging of K actions.
        scale = max(1, output_count / CLIP_GRID_OUTPUT_COUNT)
        clips = [clip * scale for clip in CLIP_GRID] if self.clip is None else [self.clip]
        penalties = (
            VARIANCE_PENALTY_GRID if self.variance_penalty is None else [self.variance_penalty]
        )
        return [
            Objective(self.normalised, clip, penalty, self.l2, self.fit_intercept)
            for clip, penalty in product(clips, penalties)
        ]

    def _is_uncentred(self, contexts: Any) -> bool:
        """Return whether `encoding_` only scales `contexts`, to keep them sparse."""
        return sparse.issparse(contexts) and self.encoding_.numeric.varies.sum() > MAX_DENSE_COLUMNS

    def _fit_encoded(self, log: Log, actions: np.ndarray) -> Self:
        self._validate_hyperparameters()
        candidates = self._build_candidates(len(self.classes_))
        data = build_training_data(log, actions, self.normalised, self.random_state)
        rng = np.random.default_rng(self.random_state)
        training, is_kept = drop_rare_actions(data, len(self.classes_))
        with threadpool_limits(1):  # products of narrow matrices are slower on several threads
            objective, parameters = train_policy(
                candidates,
                training,
                int(is_kept.sum()),
                self.max_iter,
                self.validation_fraction,
                rng,
            )
        self.parameters_ = restore_rare_actions(parameters, is_kept)
        log_ratios, _ = data.compute_log_ratios(self.parameters_)
        self.s_hat_ = float(
            np.average(np.exp(log_ratios.clip(max=MAX_LOG_RATIO)), weights=data.weights)
        )
        self.multilabel_, self.encoding_ = actions.ndim == 2, log.encoding
        self.clip_, self.variance_penalty_ = objective.clip, objective.variance_penalty
        if self._is_uncentred(log.contexts):  # so that dense contexts get the same features
            numeric = replace(log.encoding.numeric, mean=np.zeros(self.n_features_in_))
            self.encoding_ = replace(log.encoding, numeric=numeric)
        return self

    def get_context_levels(self) -> dict[str, list[Hashable] | None]:
        """Return the levels of each context, or None if it is numeric."""
        return self.encoding_.get_levels_by_name(self.context_names_)

    def to_record(self) -> dict[str, Any]:
        """Return the fitted state as JSON values."""
        return {name: encode_value(getattr(self, f"{name}_")) for name in FITTED_SCALARS} | {
            "parameters": self.parameters_.tolist(),
            "encoding": serialise_encoding(self.encoding_),
        }

    def restore_record(self, record: dict[str, Any]) -> None:
        """Set the state that `to_record` returned."""
        for name in FITTED_SCALARS:
            setattr(self, f"{name}_", decode_value(record[name]))
        self.encoding_ = deserialise_encoding(record["encoding"], self.context_names_)
        shape = len(self.classes_), len(self.encoding_.get_names(True)) + 1
        self.parameters_ = decode_array(record["parameters"], shape, "parameters")


class NormPOEM(POEM):
    """POEM with the self-normalised risk, which is invariant to a shift of the rewards.

    The parameters and attributes are those of `POEM`. With `variance_penalty=0` it is Norm-IPS.
    """

    normalised = True
