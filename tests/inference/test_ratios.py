"""Ratio metrics, risk ratios and differences between segments, against textbook formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import balancing as bl

RATIO = bl.Ratio("revenue", "sessions")


@pytest.fixture(scope="module")
def frame():
    """A test that is randomised by user, with three rows for each."""
    rng, users = np.random.default_rng(0), np.arange(1200).repeat(3)
    frame = pd.DataFrame({"user": users, "treat": users % 2, "x": rng.normal(size=3600), "p": 0.5})
    frame["region"], frame["sessions"] = rng.choice([*"enw"], 3600), rng.poisson(3 + frame["treat"])
    rates = rng.gamma(4, 0.5, 1200)[users] * (1 + 0.3 * frame["treat"] * (frame["region"] == "w"))
    return frame.assign(revenue=frame["sessions"] * rates, bought=rates > 3)


def build_log(frame, rewards, is_clustered=True):
    clusters = frame["user"] if is_clustered else None
    return bl.Log(frame[["x"]], frame["treat"], frame[rewards], frame["p"], clusters)


def solve_fieller(means, covariance):
    """Return the roots R of (m₀ − R·m₁)² = z²·Var(m₀ − R·m₁)."""
    terms = np.outer(means, means) - stats.norm.ppf(0.975) ** 2 * np.asarray(covariance)
    return np.sort(np.roots([terms[1, 1], -2 * terms[0, 1], terms[0, 0]]))


def test_ratio_metric_has_fiellers_interval_by_cluster(frame):
    log, ratios, variances = build_log(frame, ["sessions", "revenue"]), [], []
    for action, rows in frame.groupby("treat"):
        totals = rows.groupby("user")[["revenue", "sessions"]].sum()
        means, covariance = totals.mean().to_numpy(), totals.cov().to_numpy() / len(totals)
        ratios.append(means[0] / means[1])
        variances.append([1, -ratios[-1]] @ covariance @ [1, -ratios[-1]] / means[1] ** 2)
        result = bl.evaluate(log, f"always:{action}", bl.SNIPS(), metric=RATIO)
        assert result.value == pytest.approx(ratios[-1])
        assert result.interval == pytest.approx(solve_fieller(means, covariance), abs=1e-3)
    assert result.logged_value == pytest.approx(frame["revenue"].sum() / frame["sessions"].sum())
    effect = bl.estimate_effect(log, 1, 0, estimator=bl.SNIPS(), metric=RATIO)
    assert effect.value == pytest.approx(ratios[1] - ratios[0])
    assert effect.standard_error == pytest.approx(np.sqrt(sum(variances)), rel=0.002)
    table = bl.compare(log, {k: f"always:{k}" for k in (1, 0)}, bl.SNIPS(), metrics=[RATIO])
    assert table.loc[0, "lift"] == pytest.approx(ratios[1] / ratios[0] - 1)
    assert table.loc[0, "lift_low"] < table.loc[0, "lift"] < table.loc[0, "lift_high"]


def test_predictions_of_one_metric_are_refused(frame):
    log = build_log(frame, ["sessions", "revenue"])
    with pytest.raises(bl.InputError, match="a Ratio has two"):
        bl.evaluate(log, "uniform", bl.DM(np.ones((3600, 2))), metric=RATIO)


def test_risk_ratio_has_fiellers_interval(frame, tmp_path):
    groups = frame.groupby("treat")["revenue"]
    result = bl.estimate_effect(
        build_log(frame, "revenue", False), 1, 0, estimator=bl.SNIPS(), scale="ratio"
    )
    assert result.value == pytest.approx(groups.mean()[1] / groups.mean()[0])
    expected = solve_fieller(groups.mean()[::-1], np.diag(groups.sem()[::-1] ** 2))
    assert result.interval == pytest.approx(expected, abs=1e-4)
    assert result.gain.value == pytest.approx(groups.mean() @ [-1, 1])
    assert str(result).startswith("The ratio of treat = 1 against treat = 0 on all rows is 1.")
    result.report(tmp_path / "page.html")
    assert "treat = 1 is better than treat = 0" in (tmp_path / "page.html").read_text("utf-8")


def test_ratio_to_a_mean_of_zero_is_refused(frame):
    log = build_log(frame.assign(y=frame["treat"] * frame["x"] ** 2), "y")
    with pytest.raises(bl.InputError, match="the control's mean is"):
        bl.estimate_effect(log, 1, 0, estimator=bl.SNIPS(), scale="ratio")


@pytest.mark.parametrize("is_clustered", [False, True])
def test_segment_contrasts_equal_a_regression_with_interactions(frame, is_clustered):
    log = build_log(frame.assign(y=frame["revenue"] / 3), "y", is_clustered)
    result = bl.estimate_effect(log, 1, 0, estimator=bl.SNIPS(), by=frame["region"])
    regions = pd.get_dummies(frame["region"]).to_numpy(float)
    inverse = np.linalg.pinv(design := np.hstack([regions, regions * frame[["treat"]].to_numpy()]))
    coefficients = inverse @ log.rewards
    scores = pd.DataFrame(inverse.T * (log.rewards - design @ coefficients)[:, None])
    scores = scores.groupby(frame["user"] if is_clustered else frame.index).sum().to_numpy()
    contrasts = np.array([[0, 0, 0, -1, 0, 1], [0, 0, 0, 0, -1, 1]])
    values, covariance = contrasts @ coefficients, contrasts @ scores.T @ scores @ contrasts.T
    difference = result.segment_results["w"].minus(result.segment_results["e"])
    assert difference.value == pytest.approx(values[0])
    assert difference.standard_error == pytest.approx(covariance[0, 0] ** 0.5, rel=0.005)
    assert np.ptp(difference.interval) == pytest.approx(3.92 * difference.standard_error, rel=0.005)
    statistic, degrees_of_freedom, p_value = result.segment_test
    assert statistic == pytest.approx(values @ np.linalg.solve(covariance, values), rel=0.01)
    assert p_value == pytest.approx(stats.chi2.sf(statistic, 2))
    assert f"with {degrees_of_freedom} df" in " ".join(str(result).split())
