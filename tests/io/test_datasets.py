"""Directories, patterns and URLs, and the equivalence of files and DataFrames."""

from itertools import pairwise

import fsspec
import numpy as np
import pandas as pd
import pytest

import balancing as bl

FRAME = pd.DataFrame({"x0": np.arange(60) % 7, "x1": np.arange(60) / 4, "action": [*"ab"] * 30})
FRAME["reward"] = np.arange(60.0)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t"),
    "txt": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", encoding="utf-16"),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path, row_group_size=16),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="xlsxwriter"),
}
LABEL_SETS = [
    [0, 2, 10],
    [4.5, 9.99, 20.0],
    [False, True],
    ["1.1", "1.10", "1.2"],
    ["none", "NA", "10", "5"],
    ["café", 'say "hi"', "a,b;c"],
]


def write_part(path, frame=FRAME, suffix="parquet"):
    path.parent.mkdir(parents=True, exist_ok=True)
    WRITERS[suffix](frame, path)


def generate_frame(rng):
    row_count, labels = rng.integers(60, 200), LABEL_SETS[rng.integers(len(LABEL_SETS))]
    numbers = (rng.normal(size=row_count) * 10.0 ** rng.integers(-2, 6)).round(6)
    levels = rng.choice(["Zürich", "New York, NY", "NA", "none", 'the "Bay"', None], row_count)
    return pd.DataFrame(
        {
            "x_float": np.where(rng.random(row_count) < 0.1, np.nan, numbers),
            "x_integer": rng.integers(-5, 2000, row_count),
            "x_boolean": rng.random(row_count) < 0.5,
            "x_text": levels,
            "action": rng.choice(labels, row_count),
            "reward": rng.normal(size=row_count).round(8),
            "p": rng.uniform(0.01, 1, row_count).round(4),
            "user": rng.choice(["1.1", "1.10", "007", "u7", "NA"], row_count),
        }
    )


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("seed", range(20))
def test_random_table_in_parts_equals_its_dataframe(tmp_path, seed, suffix):
    rng = np.random.default_rng(seed)
    frame = generate_frame(rng)
    boundaries = [0, *sorted(rng.integers(0, len(frame) // 20 + 1, seed % 4) * 20), len(frame)]
    for index, (start, stop) in enumerate(pairwise(boundaries)):
        write_part(tmp_path / f"part{index}.{suffix}", frame[start:stop], suffix)
    expected = bl.Log(frame.filter(like="x_"), *(frame[c] for c in frame.columns[-4:]))
    log, lazy_log = (
        bl.read_log(tmp_path, "x_*", propensity="p", cluster="user", lazy=lazy)
        for lazy in (False, True)
    )
    assert log.actions.tolist() == frame["action"].tolist()
    assert log.rewards.tolist() == frame["reward"].tolist()
    assert log.propensities.tolist() == frame["p"].tolist()
    assert np.array_equal(pd.factorize(log.clusters)[0], pd.factorize(frame["user"])[0])
    numeric_names = ["x_float", "x_integer", "x_boolean"]
    np.testing.assert_array_equal(*(f[numeric_names].astype(float) for f in (log.contexts, frame)))
    assert log.contexts["x_text"].fillna("").tolist() == frame["x_text"].fillna("").tolist()
    for actual in (log, lazy_log):
        assert actual.labels == expected.labels
        assert actual.statistics.actions == expected.statistics.actions
        assert actual.encoding.get_names(False) == expected.encoding.get_names(False)
        assert actual.encoding.numeric.mean == pytest.approx(expected.encoding.numeric.mean)


@pytest.mark.parametrize("pattern", ["", "*", "**/part*"])
@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_spark_and_hive_conventions(tmp_path, suffix, pattern):
    root = tmp_path / "run=1" / "export [2]"
    write_part(root / "_city=a%2Fb" / "part-0", FRAME[:20], suffix)
    write_part(root / "_city=01" / "part-0", FRAME[20:40], suffix)
    write_part(root / "_city=01" / "part-1", FRAME[:0], suffix)
    write_part(root / "_city=__HIVE_DEFAULT_PARTITION__" / "part-0", FRAME[40:], suffix)
    for name in ("_temporary/0/part-0", ".hive-staging/part-0", "_city=01/part-3._COPYING_"):
        write_part(root / name, FRAME, suffix)
    for name in ("_SUCCESS", "_city=01/part-2.parquet"):
        (root / name).touch()
    (root / "README.md").write_text("An export")
    (root / "_city=01" / "part-link").symlink_to(root / "_city=01" / "part-0")
    (root / "latest").symlink_to(root / "_city=01")
    log = bl.read_log(root / pattern, "*", lazy=False)
    assert sorted(log.rewards) == FRAME["reward"].tolist()
    expected = ["x0", "x1", "_city=(missing)", "_city=01", "_city=a/b"]
    assert log.encoding.get_names(False) == expected


def test_symlink_cycle_adds_no_rows(tmp_path):
    write_part(tmp_path / "part.parquet")
    (tmp_path / "self").symlink_to(tmp_path)
    assert len(bl.read_log(tmp_path, "x*")) == len(FRAME)


@pytest.mark.parametrize("incomplete", ["part1", "part2"])
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_context_absent_from_one_part_is_rejected(tmp_path, suffix, incomplete):
    for name in ("part1", "part2"):
        write_part(tmp_path / name, FRAME.drop(columns=["x1"] * (name == incomplete)), suffix)
    with pytest.raises(bl.InputError, match=f"{incomplete} has no column 'x1'"):
        bl.read_log(tmp_path, "x*")


def test_part_without_a_header_is_rejected(tmp_path):
    write_part(tmp_path / "part1.csv", suffix="csv")
    (tmp_path / "part2.csv").write_text("1,2,a,3\n")
    with pytest.raises(bl.InputError, match=r"part2.csv has no column 'action'"):
        bl.read_log(tmp_path, "x*")


def test_delta_table_is_rejected(tmp_path):
    write_part(tmp_path / "part.parquet")
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(bl.InputError, match="Delta Lake"):
        bl.read_log(tmp_path, "x*")


@pytest.mark.parametrize(
    ("pattern", "name", "expected_status"),
    [("", "weights.csv", 2), ("*.csv", "weights.csv", 2), ("*.csv", "w.pq", 0), ("", "_w.csv", 0)],
)
def test_output_is_never_a_later_input(tmp_path, command, pattern, name, expected_status):
    write_part(tmp_path / "part.csv", suffix="csv")
    options = "--contexts", "x*", "--policy", "uniform", "--estimator", "fcb-blind"
    status, _, stderr = command(
        "evaluate", tmp_path / pattern, *options, "--weights", tmp_path / name
    )
    assert status == expected_status
    assert ("would be read" in stderr) == bool(expected_status)
    assert len(bl.read_log(tmp_path / pattern, "x*")) == len(FRAME)


@pytest.fixture
def memory_filesystem():
    filesystem = fsspec.filesystem("memory")
    yield filesystem
    filesystem.rm("/bucket", recursive=True)


@pytest.mark.parametrize("suffix", ["parquet", "tsv.gz", "xlsx"])
def test_url_is_read_through_its_filesystem(tmp_path, memory_filesystem, suffix):
    write_part(tmp_path / f"part.{suffix}", suffix=suffix)
    for directory in ("day=1", "day=2", "_temporary"):
        memory_filesystem.put_file(
            tmp_path / f"part.{suffix}", f"/bucket/log/{directory}/a.{suffix}"
        )
    for path, row_count in (("", 120), ("/*/a.*", 120), (f"/day=1/a.{suffix}", 60)):
        assert len(bl.read_log(f"memory://bucket/log{path}", ["x*", "day"])) == row_count
    for url in ("memory://bucket/absent.csv", "unknown://bucket/log"):
        with pytest.raises(bl.InputError, match=url):
            bl.read_log(url, "x*")
