"""Weights, counts, availability, action features, loggers and metrics in `read_log`."""

import numpy as np
import pandas as pd
import pytest

import balancing as bl

ROWS = np.arange(24)
FRAME = pd.DataFrame(
    {
        "x": ROWS % 5,
        "item": [1, 2, 10] * 8,
        "clicks": ROWS % 4,
        "orders": ROWS % 2,
        "shown": 4 + ROWS % 7,
        "weight": 1 + ROWS % 2,
        "p": 0.4,
        "can_1": "yes",
        "can_2": np.where(ROWS % 6 == 0, "false", "true"),
        "can_10": 1,
    }
)


def read_frame(tmp_path, frame=FRAME, reward=("clicks", "orders"), **options):
    frame.to_csv(tmp_path / "log.csv", index=False)
    return bl.read_log(tmp_path / "log.csv", "*", "item", reward, "p", **options)


@pytest.mark.parametrize("lazy", [False, True])
def test_totals_weights_and_availability_give_the_ips_formula(tmp_path, lazy):
    options = {"counts": "shown", "sample_weight": "weight", "available": "can_*"}
    log = read_frame(tmp_path, reward_totals=True, lazy=lazy, **options)
    assert log.context_names == ["x"]
    ratios = np.where(ROWS % 6 == 0, 1 / 2, 1 / 3) / FRAME.p
    for metric in ("clicks", "orders"):
        expected = (FRAME.weight * ratios) @ FRAME[metric] / (FRAME.weight @ FRAME.shown)
        assert bl.evaluate(log, "uniform", bl.IPS(), metric=metric).value == pytest.approx(expected)


def test_variances_follow_the_order_of_the_rewards_and_loggers_are_labels(tmp_path):
    frame = FRAME.assign(a=2.0, b=3.0, model=["old", "new"] * 12)
    options = {"reward_variances": ["b", "a"], "available": ["can_10", "can_2", "can_1"]}
    log = read_frame(tmp_path, frame, counts="shown", loggers="model", **options)
    assert log.context_names == ["x", "weight"]
    assert set(log.block.reward_variances) == {3}
    assert log.available[0].tolist() == [True, False, True]


def test_row_without_impressions_has_reward_zero(tmp_path):
    frame = FRAME.assign(shown=FRAME.shown * (ROWS > 0))
    assert read_frame(tmp_path, frame, counts="shown", reward_totals=True).rewards[0] == 0


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"shown": 0}, {"counts": "shown", "reward_totals": True}, "count of 0 at line 3"),
        ({"shown": 4.5}, {"counts": "shown", "reward_totals": True}, "'shown'.*line 2"),
        ({"weight": -1}, {"sample_weight": "weight"}, "'weight'.*line 2"),
        ({"orders": "many"}, {}, "'orders'.*line 2"),
        ({"can_1": "no"}, {"available": "can_*"}, "logged action 1 at line 2"),
        ({}, {"reward_totals": True}, "column of counts"),
        ({}, {"counts": "shown", "reward_variances": "x"}, "one for each reward"),
        ({}, {"counts": FRAME.shown}, "Pass a column name"),
    ],
)
def test_invalid_columns_are_named(tmp_path, changes, options, message):
    with pytest.raises(bl.InputError, match=f"(?s){message}"):
        read_frame(tmp_path, FRAME.assign(**changes), **options)


def test_missing_reward_is_named_when_its_metric_is_evaluated(tmp_path):
    log = read_frame(tmp_path, FRAME.assign(orders=np.nan))
    with pytest.raises(bl.InputError, match=r"(?s)orders.*line 2"):
        bl.evaluate(log, "uniform", bl.SNIPS(), metric="orders")


def test_large_control_arm_is_not_a_totals_row_but_a_labelled_total_is(tmp_path):
    frame = pd.DataFrame({"x": range(11), "item": [*"abcdefghij", "control"], "p": 0.05})
    frame = frame.assign(shown=[100] * 10 + [1000], clicks=[1] * 10 + [100])
    options = {"reward": "clicks", "counts": "shown", "reward_totals": True}
    assert len(read_frame(tmp_path, frame, **options)) == 11
    with pytest.raises(bl.InputError, match=r"line 12 .* is a total"):
        read_frame(tmp_path, frame.replace("control", "Total"), **options)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("layout", ["named", "first", "index"])
def test_action_features_are_indexed_by_label(tmp_path, suffix, layout):
    features = pd.DataFrame({"price": [9.5, 1.5, 2.5], "item": [10, 1, 2], "kind": [*"abb"]})
    table = {
        "named": features,
        "first": features[["item", "price", "kind"]].rename(columns={"item": "sku"}),
        "index": features.set_index("item").rename_axis(None),
    }[layout]
    getattr(table, f"to_{suffix}")(path := tmp_path / f"items.{suffix}")
    log = read_frame(tmp_path, action_features=path)
    assert list(log.action_features) == ["price", "kind"]
    assert log.action_features["price"].to_dict() == {10: 9.5, 1: 1.5, 2: 2.5}
    assert path in log.paths


@pytest.mark.parametrize(
    ("rows", "message"),
    [("1,5\n2,6\n2,7\n", "repeated label at line 4 of .*items"), ("1,5\n2,6\n", "line 4 of .*log")],
)
def test_action_features_for_the_wrong_labels_are_rejected(tmp_path, rows, message):
    (path := tmp_path / "items.csv").write_text(f"item,price\n{rows}")
    with pytest.raises(bl.InputError, match=message):
        read_frame(tmp_path, action_features=path)
