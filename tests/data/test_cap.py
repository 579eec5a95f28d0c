"""The cap is the exact weighted quantile, is stated in the result, and narrows the interval."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import balancing as bl
from balancing.cli.main import main
from balancing.data.cap import compute_cap

REWARDS = {
    "negative": lambda rng: -rng.lognormal(size=500),
    "both signs": lambda rng: rng.standard_cauchy(500),
    "ties": lambda rng: rng.integers(-3, 20, 500),
    "large offset": lambda rng: 1e12 + rng.normal(size=500),
    "one outlier": lambda rng: np.append(rng.random(499), 1e30),
}


def simulate_revenue(row_count=2000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=row_count), "arm": rng.integers(2, size=row_count)})
    revenue = rng.lognormal(3, 2, row_count) * (rng.random(row_count) < 0.3)
    return frame.assign(revenue=revenue.round(2), visits=rng.poisson(2, row_count), p=0.5)


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("name", REWARDS)
def test_cap_equals_numpys_weighted_quantile(name, is_lazy):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.normal(size=500), "a": np.arange(500) % 2})
    frame = frame.assign(r=REWARDS[name](rng), w=rng.integers(0, 4, 500))
    table = dd.from_pandas(frame, npartitions=3) if is_lazy else frame
    log = bl.Log(table[["x"]], table["a"], table["r"], sample_weight=table["w"])
    for quantile in (0.3, 0.99):
        expected = np.quantile(frame["r"], quantile, weights=frame["w"], method="inverted_cdf")
        assert compute_cap(log, quantile) == (quantile, expected)


def test_cap_is_stated_and_narrows_the_interval():
    frame = simulate_revenue()
    log = bl.Log(frame[["x"]], frame["arm"], frame["revenue"], frame["p"])
    plain, capped = (
        bl.estimate_effect(log, 1, 0, estimator=bl.SNIPS(), cap=q) for q in (None, 0.99)
    )
    limit = np.sort(frame["revenue"])[1979]
    assert capped.logged_value == pytest.approx(frame["revenue"].clip(upper=limit).mean())
    assert f"'revenue' is capped at {limit:,.6g}, its 99% quantile" in capped.notes[0]
    assert capped.supported
    assert np.ptp(capped.interval) < np.ptp(plain.interval) / 2
    np.testing.assert_array_equal(log.rewards, frame["revenue"])


def test_command_caps_only_the_first_metric(tmp_path, capsys):
    (frame := simulate_revenue()).to_csv(path := tmp_path / "log.csv", index=False)
    arguments = "--contexts x --action arm --reward revenue visits --propensity p --cap 0.99"
    arguments += " --policy always:1 --estimator snips --json"
    main(["evaluate", str(path), *arguments.split()])
    revenue, visits = json.loads(capsys.readouterr().out)["metrics"]
    assert revenue["cap"] == {"quantile": 0.99, "value": np.sort(frame["revenue"])[1979]}
    assert visits["cap"] is None
    assert visits["logged_value"] == pytest.approx(frame["visits"].mean())


def test_capped_training_rows_are_still_in_sample():
    frame = simulate_revenue(600)
    log = bl.Log(frame[["x"]], frame["arm"], frame["revenue"] + frame["visits"], frame["p"])
    policy = bl.NormPOEM().fit_log(log)
    result = bl.evaluate(log, policy, bl.SNIPS(), cap=0.4)
    assert any("fitted to these rows" in note for note in result.notes)


@pytest.mark.parametrize(
    ("cap", "message"),
    [(99, "cap"), (0, "cap"), ("0.9", "cap"), (0.5, "all rewards would be equal")],
)
def test_invalid_cap_is_refused(cap, message):
    frame = simulate_revenue(200)
    with pytest.raises(bl.InputError, match=message):
        bl.evaluate(bl.Log(frame[["x"]], frame["arm"], frame["revenue"]), "uniform", cap=cap)
