import numpy as np
import pytest
from scipy.optimize import linprog

import balancing as bl
from balancing.learning.allocation import build_allocation_path


@pytest.mark.parametrize("seed", range(10))
def test_allocation_matches_the_linear_program(seed):
    rng = np.random.default_rng(seed)
    scores, costs = (
        rng.normal(size=(12, 4)).round(seed % 3),
        rng.integers(4, size=(12, 4)) * [0, 1, 1, 1],
    )
    shares, budget = rng.dirichlet(np.ones(12))[:, None], rng.random()
    policy = build_allocation_path(scores, costs, 0, shares[:, 0]).compute_policy(budget)
    program = linprog(
        -(shares * scores).ravel(),
        [(shares * costs).ravel()],
        [budget],
        np.repeat(np.eye(12), 4, 1),
        np.ones(12),
    )
    assert np.sum(shares * policy * scores) == pytest.approx(-program.fun)
    assert np.sum(shares * policy * costs) <= budget + 1e-12
    assert policy.sum(axis=1) == pytest.approx(1)


def test_curve_covers_the_closed_form():
    """With effects uniform on (−1, 1), treating the best share b gains b − b², up to b = 1/2."""
    rng = np.random.default_rng(0)
    effects, is_mailed = rng.uniform(-1, 1, 4000), rng.random(4000) < 0.5
    rewards = effects * is_mailed + 0.5 * rng.normal(size=4000)
    log = bl.Log(effects, np.where(is_mailed, "mail", "no mail"), rewards, np.full(4000, 0.5))
    table = bl.compute_budget_curve(log, effects, costs=2.0, control="no mail", level=0.99)
    shares = np.minimum(table["budget"] / 2, 0.5)
    assert table["treated_share"].tolist() == pytest.approx(shares.tolist(), abs=0.02)
    assert ((table["low"] <= shares - shares**2) & (shares - shares**2 <= table["high"])).all()
    assert (table["high"] - table["low"]).max() < 0.08
    assert table["supported"].all()


def test_control_must_be_recognisable():
    log = bl.Log(np.arange(4), [*"abab"], np.arange(4))
    with pytest.raises(bl.InputError, match="control is required"):
        bl.compute_budget_curve(log, np.arange(4))


@pytest.mark.parametrize("labels", [("0% APR", "standard"), ("none", "offer"), (0, 1)])
def test_control_is_never_inferred_from_its_label(labels):
    log = bl.Log(np.arange(40.0), np.resize(labels, 40), np.arange(40) % 3)
    with pytest.raises(bl.InputError, match="control is required"):
        bl.compute_budget_curve(log, np.ones(40))


def test_minimize_treats_the_lowest_scores():
    rng = np.random.default_rng(0)
    contexts, actions = rng.normal(size=1000), rng.integers(2, size=1000)
    log = bl.Log(contexts, actions, rng.normal(-actions * np.sign(contexts), 0.1), [0.5] * 1000)
    curve = bl.compute_budget_curve(log, -np.sign(contexts), {1: 1.0}, budgets=[1], minimize=True)
    assert curve["gain"][0] == pytest.approx(-np.mean(contexts > 0), abs=0.02)
    assert curve.attrs["control"] == 0
