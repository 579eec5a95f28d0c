"""Time, peak memory and pass count of the command line on out-of-core Parquet logs."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from timing import format_duration, print_header, print_row

ROWS_PER_FILE = 1_000_000
ERROR_COLUMNS = "Error", "Error of lower bound", "Error of upper bound"
SCAN_SCRIPT = """import sys, pyarrow.dataset
sum(len(batch) for batch in pyarrow.dataset.dataset(sys.argv[1:]).to_batches())"""


def write_partition(directory, index):
    """Write one Parquet file, and return the policy value on its contexts."""
    from balancing.experiments.nonlinear import NonlinearSimulator

    trial = NonlinearSimulator(10, 30).sample_trial(ROWS_PER_FILE, random_state=index)
    trial.to_frame().to_parquet(directory / f"part{index}.parquet")
    return trial.sample_value


def measure_process(*arguments):
    """Run Python with `arguments`, and return its stdout, seconds and peak RSS in bytes.

    A child inherits its parent's peak RSS, so this process must not import the package.
    """
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        stdout, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed with wait status {status}")
    return stdout, time.perf_counter() - start, usage.ru_maxrss * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20, help="file count (1M rows, 0.4 GB each)")
    parser.add_argument("--estimators", nargs="+", default=["fcb", "fcb-blind"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        with ProcessPoolExecutor(2) as pool:
            true_values = list(
                pool.map(partial(write_partition, Path(directory)), range(options.files))
            )
        print_header(
            "Rows", "Estimator", "Time", "Time / scan", "Peak RSS", "Passes", "Size", *ERROR_COLUMNS
        )
        for file_count in (options.files // 10, options.files):
            paths = [Path(directory, f"part{index}.parquet") for index in range(file_count)]
            scan_seconds = measure_process("-c", SCAN_SCRIPT, *paths)[1]
            byte_count = sum(path.stat().st_size for path in paths)
            for estimator in options.estimators:
                arguments = "--contexts", "x*", "--policy", "pi_*", "--estimator", estimator
                stdout, seconds, peak_bytes = measure_process(
                    "-m", "balancing", "evaluate", *paths, *arguments, "--json"
                )
                record = json.loads(stdout)
                true_value = sum(true_values[:file_count]) / file_count
                estimates = record["value"], *record["interval"]
                cells = (
                    format_duration(seconds),
                    f"{seconds / scan_seconds:.0f}",
                    f"{peak_bytes / 1e9:.2f} GB",
                )
                passes = record["passes"], f"{byte_count / 1e9:.1f} GB"
                errors = (f"{estimate - true_value:+.4f}" for estimate in estimates)
                print_row(f"{record['rows']:,}", estimator, *cells, *passes, *errors)


if __name__ == "__main__":
    main()
