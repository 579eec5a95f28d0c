import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import balancing as bl

WITHOUT_MODEL = bl.FCB(reward_model=None)
EFFECTS = {"east": 0.0, "north": 1.0, "south": -2.0}


@pytest.fixture(scope="module")
def frame():
    """Within each region, x confounds in another direction."""
    rng = np.random.default_rng(0)
    codes, x = rng.integers(3, size=3000), rng.normal(size=3000)
    p = expit((codes - 1) * x)
    actions = (rng.random(3000) < p).astype(int)
    rewards = x + actions * np.array([*EFFECTS.values()])[codes] + 0.5 * rng.normal(size=3000)
    columns = {"region": np.array([*EFFECTS])[codes], "x": x, "action": actions, "reward": rewards}
    return pd.DataFrame(columns).assign(p=np.where(actions, p, 1 - p), weight=1 + (x > 0))


def to_log(frame, **columns):
    columns = {argument: frame[name] for argument, name in columns.items()}
    return bl.Log(frame[["region", "x"]], frame["action"], frame["reward"], **columns)


@pytest.mark.parametrize("target", ["all", "treated"])
def test_segment_effects_are_unconfounded_with_simultaneous_intervals(frame, target):
    result = bl.estimate_effect(to_log(frame), 1, 0, target, by="region")
    table, truth = result.segments, pd.Series(EFFECTS)
    assert (table.index.name, list(table.index)) == ("region", list(EFFECTS))
    assert ((table["low"] < truth) & (truth < table["high"]) & table["supported"]).all()
    assert (table["value"] - truth).abs().max() < 0.12
    assert table.loc["east", "low"] < result.segment_results["east"].interval[0]


@pytest.mark.parametrize("columns", [{}, {"sample_weight": "weight"}])
@pytest.mark.parametrize("estimator", [bl.SNIPS(), bl.FCB.paper()], ids=lambda e: e.name)
def test_segment_equals_its_own_log_without_models(frame, estimator, columns):
    log = to_log(frame, propensities="p", **columns)
    table = bl.evaluate(log, "always:1", estimator, by="region").segments
    expected = bl.evaluate(log.take(frame["region"] == "south"), "always:1", estimator)
    actual = table.loc["south", ["value", "low", "high", "gain", "rows"]].tolist()
    assert actual == pytest.approx(
        [expected.value, *expected.interval, expected.gain.value, len(expected.log)]
    )


def test_lazy_log_and_file_column_give_the_same_segments(frame, tmp_path):
    frame = frame.assign(
        action=frame["action"].mask(frame.index % 5 == 0, 2), group=frame["region"]
    )
    frame.assign(
        group=frame["group"].mask(frame.index % 7 == 0, frame["group"].str.upper())
    ).to_csv(tmp_path / "log.csv")
    logs = (
        to_log(frame),
        to_log(dd.from_pandas(frame, npartitions=3)),
        bl.read_log(tmp_path / "log.csv", ["region", "x"]),
    )
    first, *others = (
        bl.estimate_effect(log, 1, 0, "treated", estimator=WITHOUT_MODEL, by=by).segments["value"]
        for log, by in zip(logs, (frame["group"], "region", "group"), strict=True)
    )
    for other in others:
        assert other.to_dict() == pytest.approx(first.to_dict(), abs=1e-5)


def test_missing_and_unidentified_segments_are_listed(frame):
    by = frame["region"].mask(frame["x"] > 1).mask((frame["x"] < -1) & (frame["action"] == 0), "a")
    result = bl.evaluate(to_log(frame), "always:1", WITHOUT_MODEL, by=by)
    table = result.segments
    assert "'a' has no estimate: The action 1 was never logged" in result.notes[-1]
    assert list(table.index) == ["a", *EFFECTS, "(missing)"]
    assert np.isnan(table.loc["a", "value"])
    assert not table.loc["a", "supported"]


def test_with_level_reaches_the_segments(frame):
    results = [
        bl.evaluate(to_log(frame), "uniform", WITHOUT_MODEL, level, by="region")
        for level in (0.95, 0.5)
    ]
    pd.testing.assert_frame_equal(results[0].with_level(0.5).segments, results[1].segments)
    with pytest.raises(bl.InputError, match="level is 95"):
        results[0].with_level(95)


def test_segment_outside_the_contexts_does_not_confound_the_whole():
    rng = np.random.default_rng(0)
    contexts, by = rng.normal(size=(4000, 1)), rng.random(4000) < 0.5
    actions = (rng.random(4000) < np.where(by, 0.7, 0.3)).astype(int)
    result = bl.estimate_effect(bl.Log(contexts, actions, rng.normal(2.0 * by)), 1, 0, by=by)
    assert result.value == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize(("by", "message"), [("x", "limit is 100"), ("regio", "region")])
def test_invalid_by_is_refused(frame, by, message):
    with pytest.raises(bl.InputError, match=message):
        bl.evaluate(to_log(frame), "always:1", by=by)
