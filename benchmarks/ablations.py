"""Each switch and widening rule of the default estimator, and a patch that removes it."""

from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

from balancing.estimators import fcb_design, regression, tuning
from balancing.inference import estimate, influence, score
from balancing.nuisance.default import moments
from balancing.nuisance.default import tuning as model_tuning
from balancing.nuisance.default.terms import regression as term_regression


def set_constants(constants, **values):
    return partial(patch.dict, vars(constants), values)


def change_result(owner, name, change):
    """Pass the result of the function `name` through `change`."""
    function = getattr(owner, name)
    return partial(patch.object, owner, name, lambda *arguments: change(function(*arguments)))


def change_bias_bound(**fields):
    return change_result(score, "compute_bias_bound", lambda bound: bound._replace(**fields))


def drop_covariates(function, *arguments):
    return function(*arguments[:-2], 0 * arguments[-2], arguments[-1])


set_estimator = partial(set_constants, tuning.TUNING)
set_models = partial(set_constants, model_tuning.MODEL_TUNING)

ABLATIONS = {
    "terms": change_result(moments.StackMoments, "compute_terms", np.zeros_like),
    "units": change_result(moments.StackMoments, "compute_units", np.zeros_like),
    "lam": change_result(tuning, "choose_lam", lambda _: tuning.TUNING.max_lam),
    "smoothing": set_estimator(policy_smoothing=0.0),
    "clipping": set_estimator(clipping_bias=1e6),
    "odds-factor": change_result(
        fcb_design, "fit_base_weights", lambda w: replace(w, odds_factors=w.odds_factors**0)
    ),
    "logged-targets": set_estimator(max_logged_target_divergence=1e-12),
    "leverage": change_result(
        regression.OutcomeRegression,
        "compute_residuals",
        lambda held_out: (held_out.residuals / held_out.slopes, 1.0),
    ),
    "imbalance": change_result(
        regression.OutcomeRegression, "compute_imbalance_variance", lambda _: 0.0
    ),
    "student": change_result(
        influence.InfluenceMoments,
        "estimate_variance",
        lambda variance: variance._replace(degrees_of_freedom=np.inf),
    ),
    "rare-events": change_result(estimate, "_compute_variance_slopes", lambda _: (0, np.zeros(2))),
    "bias-shift": change_bias_bound(shift=0.0),
    "bias-variance": change_bias_bound(variance=0.0),
}
MODEL_ABLATIONS = {
    "shared-function": partial(
        patch.object,
        term_regression,
        "fit_term_regression",
        partial(drop_covariates, term_regression.fit_term_regression),
    ),
    "thresholds": set_models(max_threshold_inputs=0),
    "pruning": set_models(min_learner_gain=0.0),
    "group-lasso": set_models(group_lasso=0.0),
    "policy-models": set_models(min_policy_r_squared=1.0),
}
