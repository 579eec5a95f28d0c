"""`EffectModel` as a scikit-learn estimator."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from balancing._arrays import Floats
from balancing._validation import validate_number
from balancing.data.evaluation import prepare_logged_actions
from balancing.data.locator import RowLocator
from balancing.data.log import Log
from balancing.data.row_sketch import sketch_rows
from balancing.errors import InputError
from balancing.learning.contexts import ContextEstimator
from balancing.learning.effect.fitting import fit_effect_functions, predict_held_out

MIN_ACTION_COUNT = 10  # effective decisions, so that every fold trains on both actions


class EffectModel(ContextEstimator):
    """Predicts each row's effect: its mean reward under `treatment` minus that under `control`.

    Models of the reward give a first estimate, which regressions on doubly robust scores correct.

    Parameters
    ----------
    treatment, control : hashable
        Two logged actions.
    random_state : int, default=0
        Seeds the folds and the models.

    Attributes
    ----------
    held_out_effects_ : ndarray of shape (n,)
        The effect on each training row, from the models that were fitted without its fold. It is
        not saved.
    """

    def __init__(self, treatment: Any = 1, control: Any = 0, *, random_state: int = 0):
        self.treatment = treatment
        self.control = control
        self.random_state = random_state

    def fit(
        self, contexts: Any, actions: Any, rewards: Any, propensities: Any = None, **columns: Any
    ) -> Self:
        """Fit the model to logged decisions, given as for `Log`, and return `self`."""
        return self.fit_log(Log(contexts, actions, rewards, propensities, **columns))

    def fit_log(self, log: Log) -> Self:
        """Fit the model to the first metric of a `Log` in memory, and return `self`."""
        validate_number("random_state", self.random_state, minimum=0, integer=True)
        self.__dict__.pop("functions_", None)  # a failed fit leaves the estimator unfitted
        block, contrast = log.block, np.zeros(len(log.labels))
        contrast[[*log.action_space.find_pair(self.treatment, self.control)]] = 1, -1
        data = prepare_logged_actions(log)
        for index in np.flatnonzero(
            contrast * (data.action_space.effective_counts < MIN_ACTION_COUNT)
        ):
            raise InputError(
                f"The action {log.labels[index]!r} has under {MIN_ACTION_COUNT} decisions, too few "
                "to model its effect. Log more rows."
            )
        self.record_contexts(log.contexts, sketch_rows(log.contexts, block))
        self.encoding_, encoded = log.encoding, data.blocks.block
        functions = fit_effect_functions(data, contrast, self.random_state)
        features = encoded.features[:, : len(log.encoding.get_names(True))]
        folds = encoded.assign_folds(len(functions), self.random_state)
        self.held_out_effects_ = predict_held_out(functions, features, folds)
        self.functions_ = functions
        return self

    def predict(self, contexts: Any) -> Floats:
        """Predict the effect on each row, as the mean of the folds' models.

        Parameters
        ----------
        contexts : array-like, sparse matrix or DataFrame of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
        """
        check_is_fitted(self)
        features = self.encoding_.encode(self._convert_contexts(contexts), True, RowLocator())
        return np.mean([function.predict(features) for function in self.functions_], axis=0)

    def get_context_levels(self) -> dict[str, list[Hashable] | None]:
        """Return the known levels of each context, or None if it is numeric."""
        return self.encoding_.get_levels_by_name(self.context_names_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "functions_")
