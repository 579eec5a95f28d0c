"""Versions and dates, which resemble other types, as contexts and as segments."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest

import balancing as bl
from tests.io.test_datasets import write_part

ESTIMATOR = bl.FCB(reward_model=None)
SUFFIXES = ["csv", "jsonl", "parquet", "xlsx"]


def build_frame(values):
    """Return a log whose column "level" cycles through `values`. The reward is its index."""
    rows = np.arange(40 * len(values))
    codes, actions = rows % len(values), rows // len(values) % 2
    levels = [values[code] for code in codes]
    return pd.DataFrame({"x": rows % 7, "level": levels, "action": actions, "reward": codes})


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("lazy", [False, True])
def test_versions_in_separate_files_are_not_merged(tmp_path, suffix, lazy):
    write_part(tmp_path / f"1.{suffix}", build_frame(["2.1", "3"]), suffix)
    write_part(tmp_path / f"2.{suffix}", build_frame(["2.10", "2.9"]), suffix)
    with pytest.raises(bl.InputError, match=r"'level' has both '2\.1' and '2\.10'"):
        bl.read_log(tmp_path, "level", lazy=lazy)
    result = bl.evaluate(bl.read_log(tmp_path, "x", lazy=lazy), "uniform", ESTIMATOR, by="level")
    expected = {"2.1": 0, "2.10": 0, "2.9": 1, "3": 1}
    assert result.segments["value"].to_dict() == pytest.approx(expected, abs=1e-6)


def test_versions_as_json_numbers_are_not_merged(tmp_path):
    lines = [f'{{"x": {x}, "action": 1, "reward": 1}}\n' for x in ("1.2", "null", "1.20")]
    (tmp_path / "log.jsonl").write_text("".join(lines))
    with pytest.raises(bl.InputError, match=r"'1\.2' and '1\.20'"):
        bl.read_log(tmp_path / "log.jsonl", "x")


def test_prefixed_versions_are_levels(tmp_path):
    write_part(path := tmp_path / "log.csv", build_frame(["v2.1", "v2.10"]), "csv")
    assert set(bl.read_log(path, "level").contexts["level"]) == {"v2.1", "v2.10"}


@pytest.mark.parametrize(
    "texts",
    [
        ["2.10", "2.90", "3"],
        ["1", "1.0", "2.5"],
        ["0.1", "0.10", "0.05"],
        ["2.1", "2.10", "-1"],
        ["1.5", "1.50", "2.3", "2.30", "4.70"],
    ],
)
def test_numbers_may_vary_in_trailing_zeros(tmp_path, texts):
    write_part(path := tmp_path / "log.csv", frame := build_frame(texts), "csv")
    assert bl.read_log(path, "level").contexts["level"].equals(frame["level"].astype(float))


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
@pytest.mark.parametrize("date_type", [datetime.date, pd.Timestamp])
def test_dates_are_segments(tmp_path, command, suffix, date_type):
    frame = build_frame([date_type(2026, 2, 1), date_type(2026, 1, 1)])
    write_part(path := tmp_path / f"log.{suffix}", frame, suffix)
    result = bl.evaluate(bl.read_log(path, "x"), "uniform", ESTIMATOR, by="level")
    expected = {"2026-01-01": 1, "2026-02-01": 0}
    assert result.segments["value"].to_dict() == pytest.approx(expected, abs=1e-6)
    options = "--contexts", "x", "--policy", "uniform", "--estimator", "fcb-blind", "--json"
    output = json.loads(command("evaluate", path, *options, "--by", "level")[1])
    assert "2026-02-01" in str(output["decision"]["segments"])
