"""The reference implementations that `features.py` times. Each imports its library on first use."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

REFERENCE_MODULES = ("obp.ope", "doubleml", "lightgbm")


def compute_obp_interval(trial, contexts=None, *, boosted=True, action_features=None):
    """Compute obp's doubly robust estimate with its bootstrap interval.

    The reward model is boosted trees on 3 folds, or else a logistic regression on all rows.
    """
    from obp.ope import DoublyRobust, RegressionModel

    model = HistGradientBoostingClassifier() if boosted else LogisticRegression()
    action_count, policy = trial.policy.shape[1], trial.policy[:, :, None]
    feedback = {"action": trial.actions, "reward": trial.rewards}
    predictions = RegressionModel(model, action_count, action_context=action_features).fit_predict(
        trial.contexts if contexts is None else contexts,
        **feedback,
        n_folds=3 if boosted else 1,
        random_state=0,
    )
    return DoublyRobust().estimate_interval(
        **feedback,
        action_dist=policy,
        estimated_rewards_by_reg_model=predictions,
        pscore=trial.propensities,
        n_bootstrap_samples=100,
    )


def fit_doubleml(contexts, treatments, outcomes):
    """Fit DoubleML's interactive regression model with LightGBM, both at their defaults."""
    from doubleml import DoubleMLData, DoubleMLIRM
    from lightgbm import LGBMClassifier, LGBMRegressor

    data = DoubleMLData.from_arrays(np.asarray(contexts, float), outcomes, treatments)
    return DoubleMLIRM(data, LGBMRegressor(verbose=-1), LGBMClassifier(verbose=-1)).fit()


def compute_doubleml_interval(contexts, treatments, outcomes):
    return fit_doubleml(contexts, treatments, outcomes).confint()
