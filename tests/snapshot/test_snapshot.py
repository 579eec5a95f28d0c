"""Every estimator's figures on stored nuisance predictions, so that refactoring cannot move them.

When an estimator is changed on purpose, record `figures.npz` again with
`python -m tests.snapshot.test_snapshot`. Delete `predictions.npz` first to refit the models too.
"""

from dataclasses import fields
from functools import cache
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import balancing as bl
from balancing.constraints import ExactBalance, MaxWeight
from balancing.data.evaluation import prepare_evaluation_data
from balancing.estimators.tuning import TUNING
from balancing.nuisance import fitting
from balancing.nuisance.base import NuisanceSpec
from tests.snapshot.scenarios import (
    SCENARIOS,
    StoredModels,
    build_scenario,
    record_predictions,
)

FIGURES_PATH = Path(__file__).with_name("figures.npz")
PREDICTIONS_PATH = Path(__file__).with_name("predictions.npz")
TOLERANCE = 1e-9
ESTIMATORS = {
    "fcb": bl.FCB(solver="newton"),
    "fcb_osqp": bl.FCB(lam=3.0, solver="osqp"),
    "fcb_no_reward_model": bl.FCB(reward_model=None, solver="newton"),
    "fcb_squares": bl.FCB(moments="squares", solver="newton"),
    "fcb_kernel": bl.FCB(moments="kernel", solver="newton"),
    "fcb_constrained": bl.FCB(constraints=[MaxWeight(2, relative=True), ExactBalance("x0")]),
    "fcb_user_models": bl.FCB(
        reward_model=Ridge(),
        propensity_model=LogisticRegression(solver="newton-cholesky"),
        solver="newton",
    ),
    "fcb_paper": bl.FCB.paper(solver="newton"),
    "cb": bl.CB(solver="newton"),
    "ips": bl.IPS(),
    "ips_clipped": bl.IPS(clip=3),
    "snips": bl.SNIPS(),
    "dm": bl.DM(),
    "dr": bl.DR(),
    "sndr": bl.SNDR(),
    "switch_dr": bl.SwitchDR(threshold=3),
    "shrinkage_dr": bl.ShrinkageDR(),
}
POLICY_CASES = [
    *((scenario, "fcb", "policy") for scenario in SCENARIOS),
    *((scenario, name, "policy") for scenario in SCENARIOS[::5] for name in [*ESTIMATORS][1:]),
    ("pooled", "fcb_no_reward_model", "policy"),
]
CASES = [
    *dict.fromkeys(POLICY_CASES),
    *(
        (scenario, name, estimand)
        for scenario in SCENARIOS
        for name in ("fcb", "sndr")
        for estimand in ("segments", "all", "treated", "control")
    ),
]


@cache
def load_arrays(path):
    return dict(np.load(path))


def summarise_result(result):
    projections = np.cos(np.outer([0, 1, 2], np.arange(len(result.weights)))) @ result.weights
    figures = [result.effective_size, result.supported, *projections]
    for estimate in (result, result.gain):
        figures += [estimate.value, *estimate.interval, estimate.standard_error]
    return [*figures, np.abs(result.balance[["before", "after"]]).to_numpy().sum()]


def compute_figures(scenario, name, estimand):
    (log, policy, segments), estimator = build_scenario(scenario), ESTIMATORS[name]
    arrays = {
        key.removeprefix(f"{scenario}/"): values
        for key, values in load_arrays(PREDICTIONS_PATH).items()
        if key.startswith(f"{scenario}/")
    }
    with patch.object(fitting, "_get_default_models", lambda data, _: StoredModels(arrays, data)):
        if estimand == "segments":
            return bl.evaluate(log, policy, estimator, by=segments).segments.to_numpy(float).ravel()
        if estimand != "policy":
            return summarise_result(bl.estimate_effect(log, 1, 0, estimand, estimator=estimator))
        result, other = (bl.evaluate(log, each, estimator) for each in (policy, "uniform"))
    value, interval, standard_error = result.minus(other)
    return [*summarise_result(result), value, *interval, standard_error]


def matches_snapshot(actual, case):
    expected = load_arrays(FIGURES_PATH)["/".join(case)]
    return np.allclose(actual, expected, TOLERANCE, TOLERANCE, equal_nan=True)


@pytest.mark.parametrize("case", CASES, ids="/".join)
def test_figures_match_the_snapshot(case):
    expected = load_arrays(FIGURES_PATH)["/".join(case)]
    np.testing.assert_allclose(compute_figures(*case), expected, TOLERANCE, TOLERANCE)


def test_no_estimator_passes_as_another():
    figures = load_arrays(FIGURES_PATH)
    for first, second in combinations(ESTIMATORS, 2):
        actual = figures[f"{SCENARIOS[0]}/{first}/policy"]
        assert not matches_snapshot(actual, (SCENARIOS[0], second, "policy")), (first, second)


@pytest.mark.parametrize("name", [field.name for field in fields(TUNING)])
def test_snapshot_fails_when_a_constant_changes(name):
    value = getattr(TUNING, name)
    with patch.dict(vars(TUNING), {name: type(value)(value / 10)}):
        assert not all(matches_snapshot(compute_figures(*case), case) for case in POLICY_CASES)


def record_fixtures():
    if not PREDICTIONS_PATH.exists():
        arrays = {}
        for scenario in SCENARIOS:
            log, policy, _ = build_scenario(scenario)
            data = prepare_evaluation_data(log, policy, bl.FCB().encoding_options)
            models = fitting._get_default_models(data, NuisanceSpec("auto", "estimated"))
            arrays |= {f"{scenario}/{k}": v for k, v in record_predictions(models, data).items()}
        np.savez_compressed(PREDICTIONS_PATH, **arrays)
    np.savez_compressed(FIGURES_PATH, **{"/".join(case): compute_figures(*case) for case in CASES})


if __name__ == "__main__":
    record_fixtures()
