"""Other populations and missing rewards, on discrete logs whose estimates have closed forms."""

import json

import numpy as np
import pandas as pd
import pytest

import balancing as bl
from balancing.constraints import ExactBalance

EXACT = bl.FCB(reward_model=None, constraints=[ExactBalance()], solver="newton")
SHARES, EFFECTS = np.array([0.1, 0.5, 0.7]), np.array([0.0, 1.0, 3.0])


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    strata = rng.integers(3, size=1500)
    actions = (rng.random(1500) < SHARES[strata]).astype(int)
    frame = pd.DataFrame({"stratum": np.array([*"abc"])[strata], "treat": actions})
    frame["p"] = np.where(actions, SHARES[strata], 1 - SHARES[strata])
    frame["y"] = rng.normal(strata + actions * EFFECTS[strata])
    return frame.assign(seen=rng.random(1500) < np.where(actions, 0.9 - 0.3 * strata, 0.8))


def build_log(frame, **columns):
    return bl.Log(frame[["stratum"]], frame["treat"], frame["y"], frame["p"], **columns)


def summarise_strata(frame):
    """Return each stratum's difference in means, and its variance."""
    groups = frame.groupby(["stratum", "treat"])["y"]
    return groups.mean().unstack() @ [-1, 1], (groups.sem() ** 2).unstack().sum(axis=1)


def test_overlap_weights_the_strata_by_their_propensities(frame):
    differences, variances = summarise_strata(frame)
    shares = frame["stratum"].value_counts().sort_index() * SHARES * (1 - SHARES)
    shares /= shares.sum()
    result = bl.estimate_effect(build_log(frame), 1, 0, "overlap", estimator=EXACT)
    assert result.value == pytest.approx(shares @ differences)
    sampling = shares**2 @ ((differences - result.value) ** 2 / frame["stratum"].value_counts())
    assert result.standard_error == pytest.approx(
        np.sqrt(shares**2 @ variances + sampling), rel=0.02
    )
    estimated = bl.estimate_effect(
        bl.Log(frame[["stratum"]], frame["treat"], frame["y"]), 1, 0, "overlap"
    )
    variances = frame.groupby("stratum")["treat"].agg(lambda each: len(each) * each.var(ddof=0))
    assert estimated.value == pytest.approx(np.average(differences, weights=variances), abs=0.01)


def test_poor_overlap_recommends_the_overlap_population():
    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(1500, 1))
    actions = (contexts[:, 0] + rng.uniform(-0.5, 0.5, 1500) > 0).astype(int)
    log = bl.Log(contexts, actions, rng.normal(contexts[:, 0] + actions, 0.3))
    everyone, overlap = (bl.estimate_effect(log, 1, 0, target) for target in ("all", "overlap"))
    assert not everyone.supported
    assert any('target="overlap"' in note for note in everyone.notes)
    assert overlap.supported
    assert 0.85 < overlap.interval[0] < 1 < overlap.interval[1] < 1.15


@pytest.mark.parametrize("size", [1, 20])
def test_table_adds_its_own_sampling_variance(frame, size):
    counts = pd.Series([30, 20, 50], [*"abc"]) * size
    table = pd.DataFrame({"unused": 0, "stratum": counts.index.repeat(counts)})
    (differences, variances), shares = summarise_strata(frame), counts / counts.sum()
    result = bl.estimate_effect(build_log(frame), 1, 0, table, estimator=EXACT)
    assert result.value == pytest.approx(shares @ differences, abs=0.1 * result.standard_error)
    sampling = shares @ (differences - result.value) ** 2 / len(table)
    assert result.standard_error == pytest.approx(
        np.sqrt(shares**2 @ variances + sampling), rel=0.03
    )
    value = bl.evaluate(build_log(frame), "always:1", EXACT, population=table)
    means = frame.groupby("stratum")["y"].mean()
    assert value.logged_value == pytest.approx(shares @ means, abs=0.1 * result.standard_error)
    assert value.supported


def test_table_outside_the_log_is_unsupported(frame, tmp_path):
    table = pd.DataFrame({"stratum": [*"abcd"] * 100})
    result = bl.evaluate(build_log(frame), "uniform", bl.SNIPS(), population=table)
    assert not result.supported
    assert "25.0% of the rows are in contexts without a reward" in " ".join(result.notes)
    result.report(tmp_path / "page.html")
    assert "cannot represent the population" in (tmp_path / "page.html").read_text("utf-8")
    with pytest.raises(bl.InputError, match="In population: The contexts 'stratum' are absent"):
        bl.evaluate(build_log(frame), "uniform", population=table.add_prefix("x"))


def test_observed_rows_represent_the_missing_ones(frame):
    differences, variances = summarise_strata(frame[frame["seen"]])
    shares = frame["stratum"].value_counts(normalize=True).sort_index()
    gaps = frame.assign(y=frame["y"].where(frame["seen"]))
    result = bl.estimate_effect(build_log(gaps, observed=frame["seen"]), 1, 0, estimator=EXACT)
    assert result.value == pytest.approx(shares @ differences, abs=0.02)
    assert 1 < result.standard_error / np.sqrt(shares**2 @ variances) < 1.25
    assert not result.weights[~frame["seen"]].any()
    assert result.logged_value == pytest.approx(frame["y"].mean(), abs=0.05)
    assert abs(gaps["y"].mean() - frame["y"].mean()) > 0.3
    with pytest.raises(bl.InputError, match="weight_observed_rows"):
        bl.PolicyTree().fit_log(build_log(gaps, observed=frame["seen"]))


def test_a_gap_in_one_metric_does_not_block_the_others(frame, command, tmp_path):
    rewards = pd.DataFrame({"gappy": frame["y"].where(frame["seen"]), "y": frame["y"]})
    log = bl.Log(frame[["stratum"]], frame["treat"], rewards, frame["p"])
    expected = bl.evaluate(build_log(frame), "uniform", bl.SNIPS()).value
    assert bl.evaluate(log, "uniform", bl.SNIPS(), metric="y").value == expected
    with pytest.raises(bl.InputError, match=r"'gappy' is missing .* row \d+.* pass observed"):
        bl.evaluate(log, "uniform", bl.SNIPS())
    frame.assign(gappy=rewards["gappy"]).to_csv(tmp_path / "log.csv", index=False)
    options = "--contexts stratum --action treat --reward y gappy --observed gappy --propensity p"
    _, output, _ = command(
        "evaluate",
        tmp_path / "log.csv",
        *options.split(),
        "--policy",
        "uniform",
        "--estimator",
        "snips",
        "--json",
    )
    complete, gappy = json.loads(output)["metrics"]
    assert complete["value"] == pytest.approx(expected)
    assert gappy["value"] == pytest.approx(expected, abs=0.1)
    assert f"'gappy' is missing in {(~frame['seen']).sum()} rows" in gappy["notes"][0]


def test_rewards_that_a_region_never_reports_are_unsupported(frame):
    is_seen = (frame["stratum"] != "c") | (frame["treat"] == 0)
    result = bl.estimate_effect(build_log(frame, observed=is_seen), 1, 0, estimator=bl.SNIPS())
    assert not result.supported
    assert result.interval[0] < EFFECTS.mean() < result.interval[1]
