"""Counts against the expanded log, and sample weights against the full log."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.neighbors import KNeighborsRegressor

import balancing as bl
from balancing.constraints import MaxWeight

WITHOUT_MODEL = bl.FCB(reward_model=None, solver="newton")
CONTEXTS = ["age", "region"]


def compute_policy(contexts):
    probabilities = expit(-contexts["age"].to_numpy() / 2)
    return np.column_stack([1 - probabilities, probabilities])


def simulate_clicks(seed, row_count=6000, offset=-2.0):
    """Return the decisions, and the population value of `compute_policy`."""
    rng = np.random.default_rng(seed)
    ages, regions = rng.integers(5, size=row_count) - 2.0, rng.integers(3, size=row_count)

    def compute_means(age, region, action):
        return expit(offset + 0.4 * age + 0.3 * region - 0.5 * action)

    p = expit(0.5 * ages + 0.4 * regions - 0.4)
    actions = (rng.random(row_count) < p).astype(int)
    frame = pd.DataFrame({"age": ages, "region": np.array([*"nsw"])[regions], "action": actions})
    frame["propensity"] = np.where(actions, p, 1 - p)
    frame["click"] = 1.0 * (rng.random(row_count) < compute_means(ages, regions, actions))
    frame["spend"] = 10 * frame["click"] * rng.exponential(size=row_count)
    age, region = np.mgrid[-2:3, :3].reshape(2, -1, 1)
    policy = compute_policy(pd.DataFrame({"age": age.ravel()}))
    return frame, (policy * compute_means(age, region, np.arange(2))).sum(axis=1).mean()


def aggregate(frame, metric="click"):
    groups = frame.groupby([*CONTEXTS, "action", "propensity"])[metric]
    columns = {metric: groups.mean(), "count": groups.size(), "variance": groups.var(ddof=0)}
    return pd.DataFrame(columns).reset_index()


def downsample(frame, seed, rate=0.1):
    is_kept = (frame["click"] > 0) | (np.random.default_rng(seed).random(len(frame)) < rate)
    return frame[is_kept].assign(weight=lambda kept: np.where(kept["click"], 1, 1 / rate))


def to_log(frame, metric="click", has_propensities=False, **columns):
    propensities = frame["propensity"] if has_propensities else None
    columns = {argument: frame[name] for argument, name in columns.items()}
    return bl.Log(frame[CONTEXTS], frame["action"], frame[metric], propensities, **columns)


@pytest.mark.parametrize("metric", ["click", "spend"])
@pytest.mark.parametrize(
    ("estimator", "has_propensities"),
    [
        (WITHOUT_MODEL, False),
        *(
            (each, True)
            for each in (WITHOUT_MODEL, bl.FCB.paper(), bl.CB(), bl.IPS(clip=2), bl.SNIPS())
        ),
    ],
)
def test_counts_equal_the_expanded_log(estimator, has_propensities, metric):
    frame = simulate_clicks(0, 2000)[0]
    columns = {"counts": "count"} | ({"reward_variances": "variance"} if metric == "spend" else {})
    logs = (
        to_log(frame, metric, has_propensities),
        to_log(aggregate(frame, metric), metric, has_propensities, **columns),
    )
    figures = []
    for log in logs:
        result, other = (bl.evaluate(log, p, estimator) for p in (compute_policy, "uniform"))
        estimates = result, result.gain, result.minus(other)
        figures.append(
            [
                result.effective_size,
                *(e.value for e in estimates),
                *(e.standard_error for e in estimates),
            ]
        )
        figures[-1] += result.interval if metric == "click" else ()
    assert figures[1][:4] == pytest.approx(figures[0][:4], rel=1e-7, abs=1e-8)
    assert figures[1][4:] == pytest.approx(figures[0][4:], rel=1e-3)


@pytest.mark.parametrize("estimator", [bl.FCB(), bl.SNDR(), bl.DR(KNeighborsRegressor(50))])
def test_models_see_counts_and_weights(estimator):
    frame = simulate_clicks(1)[0]
    expected = bl.evaluate(to_log(frame), compute_policy, estimator)
    for log in (
        to_log(aggregate(frame), counts="count"),
        to_log(downsample(frame, 1), sample_weight="weight"),
    ):
        result = bl.evaluate(log, compute_policy, estimator)
        assert result.supported
        assert result.value == pytest.approx(expected.value, abs=2 * result.standard_error)
        assert 0.8 < result.standard_error / expected.standard_error < 2.5


def test_effects_with_counts_equal_the_expanded_log():
    frame = simulate_clicks(2, 2000)[0]
    for target in ("all", "treated"):
        expanded, aggregated = (
            bl.estimate_effect(log, 1, 0, target, estimator=WITHOUT_MODEL)
            for log in (to_log(frame), to_log(aggregate(frame), counts="count"))
        )
        assert aggregated.interval == pytest.approx(expanded.interval, rel=1e-3)


def test_downsampled_intervals_cover_and_are_calibrated():
    scores = []
    for seed in range(100):
        frame, truth = simulate_clicks(seed, offset=-3)
        log = to_log(downsample(frame, seed + 500), has_propensities=True, sample_weight="weight")
        result = bl.evaluate(log, compute_policy, bl.SNIPS())
        scores.append((result.value - truth) / result.standard_error)
    assert np.mean(np.abs(scores) < 1.96) >= 0.92
    assert 0.8 < np.std(scores) < 1.2


def test_weight_scale_and_rows_without_weight_have_no_effect():
    frame = downsample(simulate_clicks(3)[0], 3)
    extra = frame.iloc[:50].assign(weight=0.0, click=7.0)
    padded = pd.concat([extra, frame.assign(weight=frame["weight"] * 1e-9)], ignore_index=True)
    first, second = (
        bl.evaluate(to_log(each, sample_weight="weight"), compute_policy, WITHOUT_MODEL)
        for each in (frame, padded)
    )
    assert second.interval == pytest.approx(first.interval)
    assert second.logged_value == pytest.approx(np.average(frame["click"], weights=frame["weight"]))
    assert not second.weights[:50].any()


@pytest.mark.parametrize("estimator", [WITHOUT_MODEL, bl.FCB.paper(), bl.SNIPS()])
def test_lazy_weighted_log_matches_in_memory(estimator):
    frame = aggregate(simulate_clicks(4)[0]).assign(weight=np.resize([1, 2.5, 0.5], 30))
    columns = {"has_propensities": True, "counts": "count", "sample_weight": "weight"}
    expected, actual = (
        bl.evaluate(
            to_log(each, **columns),
            compute_policy,
            bl.FCB(reward_model=None) if estimator is WITHOUT_MODEL else estimator,
        )
        for each in (frame, dd.from_pandas(frame, npartitions=3))
    )
    assert actual.interval == pytest.approx(expected.interval, rel=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weight": [1, -1, 1]}, "sample_weight is -1 at row 1"),
        ({"sample_weight": [0, 0, 0]}, "0 on every row"),
        ({"counts": [1, 2, 2.5]}, "counts is 2.5 at row 2"),
        ({"counts": [1, 9, 9], "rewards": [0, 3, 1]}, r"outside \[0, 1\], at row 1"),
        ({"reward_variances": [0, 0, 0]}, "requires counts"),
        ({"counts": [2, 2, 2], "reward_variances": [0, 0, -1]}, "is -1 at row 2"),
        ({"available": [[1, 1], [1, 0], [1, 1]]}, "excludes the logged action 'b' at row 1"),
        ({"available": [[1, 1], [1, 2], [1, 1]]}, "is 2 at row 1"),
        ({"action_features": pd.DataFrame({"size": [1, 2]}, [*"ac"])}, "'b'.*at row 1"),
        ({"action_features": pd.DataFrame({"size": [1, 2, 3]}, [*"abb"])}, "'b', at row 2"),
    ],
)
def test_invalid_columns_are_refused_with_the_row(arguments, message):
    with pytest.raises(bl.InputError, match=message):
        bl.Log(**{"contexts": [1, 2, 3], "actions": [*"aba"], "rewards": [0, 1, 0]} | arguments)


def test_row_constraints_are_refused_with_counts():
    log = to_log(aggregate(simulate_clicks(0)[0]), counts="count")
    with pytest.raises(bl.InputError, match=r"MaxWeight.*counts"):
        bl.evaluate(log, "uniform", bl.FCB(constraints=[MaxWeight(0.5)]))


def test_uniform_follows_availability_and_other_policies_must():
    rng = np.random.default_rng(0)
    available = np.column_stack([np.ones((900, 2), bool), np.arange(900) % 3 > 0])
    actions = rng.integers(available.sum(axis=1))
    propensities = 1 / available.sum(axis=1)
    log = bl.Log(
        rng.normal(size=900), actions, rng.normal(actions), propensities, available=available
    )
    assert bl.evaluate(log, "uniform", bl.IPS()).value == pytest.approx(log.rewards.mean())
    assert np.array_equal(log.take(actions < 2).available, available[actions < 2, :2])
    with pytest.raises(bl.InputError, match="to 2, unavailable at row 0"):
        bl.evaluate(log, "always:2")


def test_each_metric_equals_its_own_log_and_costs_apply_to_the_first():
    frame = simulate_clicks(5, 1500)[0]
    log, policies = to_log(frame, ["spend", "click"]), {"new": compute_policy, "none": "always:0"}
    table = bl.compare(log, policies, [WITHOUT_MODEL], costs={1: 0.3}).set_index(
        ["metric", "policy"]
    )
    share = compute_policy(frame)[:, 1].mean()
    for metric, cost in (("spend", 0.3), ("click", 0)):
        expected = bl.evaluate(to_log(frame, metric), compute_policy, WITHOUT_MODEL).value
        assert table.loc[(metric, "new"), "value"] == pytest.approx(expected - cost * share)
        assert bl.evaluate(log, compute_policy, WITHOUT_MODEL, metric=metric).value == expected
    with pytest.raises(bl.InputError, match="metric names 'visit'"):
        bl.evaluate(log, "uniform", metric="visit")


def test_four_aggregated_rows_resolve_simpsons_paradox():
    contexts, counts = pd.DataFrame({"segment": [*"aabb"]}), [9000, 1000, 1000, 9000]
    log = bl.Log(contexts, [0, 1, 0, 1], [0.02, 0.015, 0.1, 0.08], counts=counts)
    effect = bl.estimate_effect(log, 1, 0)
    assert effect.value == pytest.approx(-0.0125, abs=1e-4)
    assert effect.supported
    rates = np.array([0.02, 0.015, 0.1, 0.08])
    standard_error = np.sqrt(np.sum(rates * (1 - rates) / counts)) / 2
    assert effect.standard_error == pytest.approx(standard_error, rel=0.01)
    # The shift is the reward model's error, which varies with the folds.
    assert np.ptp(effect.interval) - abs(effect.score.bias_bound.shift) < 0.029


def test_means_without_variances_must_come_from_zeros_and_ones():
    contexts, actions, counts = [0.0, 1.0], [0, 1], np.array([7000, 9000])
    bl.Log(contexts, actions, (np.array([4217, 333]) / counts).round(4), counts=counts)
    with pytest.raises(bl.InputError, match=r"total 4217\.38.*reward_variances"):
        bl.Log(contexts, actions, np.array([4217.38, 333]) / counts, counts=counts)
