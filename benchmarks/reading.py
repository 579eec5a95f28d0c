"""The speed of `read_log`, which also validates, as a ratio to pandas only reading the file."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
from timing import format_duration, measure_min_time, print_header, print_row

import balancing as bl

ROW_COUNTS = (100_000, 1_000_000)
CONTEXT_COUNT, ACTION_COUNT = 10, 3
ROUND_COUNT = 5  # the readers alternate, so that a change in load affects all of them
MAX_JSON_ROWS = 100_000  # pandas is too slow to repeat on more
write_csv = partial(pd.DataFrame.to_csv, index=False)
FORMATS = {  # the writer, pandas' reader and Arrow's reader
    "log.csv": (write_csv, pd.read_csv, pyarrow.csv.read_csv),
    "rounded.csv": (
        lambda frame, path: write_csv(frame.round(4), path),
        pd.read_csv,
        pyarrow.csv.read_csv,
    ),
    "log.parquet": (pd.DataFrame.to_parquet, pd.read_parquet, pyarrow.parquet.read_table),
    "log.jsonl": (
        partial(pd.DataFrame.to_json, orient="records", lines=True),
        partial(pd.read_json, lines=True),
        pyarrow.json.read_json,
    ),
}


def generate_frame(row_count: int) -> pd.DataFrame:
    """Return a log with float, integer and text contexts, and a policy's probabilities."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(row_count, CONTEXT_COUNT))).add_prefix("x")
    frame["x_age"] = rng.integers(18, 90, row_count)
    frame["x_city"] = rng.choice(["Oslo", "Lima", "New York"], row_count)
    frame["action"] = rng.integers(ACTION_COUNT, size=row_count)
    frame["reward"] = rng.normal(size=row_count)
    policy = rng.dirichlet(np.ones(ACTION_COUNT), row_count)
    return frame.join(pd.DataFrame(policy).add_prefix("pi_"))


def main() -> None:
    print_header("File", "Rows", "read_log", "pandas", "Arrow alone", "Speed ratio to pandas")
    for row_count in ROW_COUNTS:
        frame = generate_frame(row_count)
        for name, (write_file, *peer_readers) in FORMATS.items():
            if name.endswith(".jsonl") and row_count > MAX_JSON_ROWS:
                continue
            readers = [partial(bl.read_log, contexts="x*"), *peer_readers]
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory, name)
                write_file(frame, path)
                rounds = [
                    [measure_min_time(partial(read, path), time_budget=0.3) for read in readers]
                    for _ in range(ROUND_COUNT)
                ]
            durations = np.min(rounds, axis=0)
            ratio = f"{durations[1] / durations[0]:.2f}"
            print_row(name, f"{row_count:,}", *map(format_duration, durations), ratio)


if __name__ == "__main__":
    main()
