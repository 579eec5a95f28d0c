"""Run time of each feature, in Python and on the command line, against a reference in the same run.

The speedup is the reference's time over this package's. obp's time is that of its doubly robust
estimate with a bootstrap interval.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from functools import cache
from importlib import import_module
from itertools import product
from pathlib import Path

from feature_tasks import SHAPES, TASK_GROUPS, evaluate_trial, sample_trial
from peers import REFERENCE_MODULES
from timing import format_duration, measure_min_time, print_header, print_row

MANY_ACTIONS_GROUP = "actions"

measure_reference = cache(measure_min_time)  # several tasks share one reference


def print_task(task):
    """Print the run time of a task, and its speedup over its reference if it has one."""
    if task.setup is not None:
        task.setup()
    seconds, cells = measure_min_time(task.function), ("", "")
    if task.reference is not None:
        reference_seconds = measure_reference(task.reference)
        cells = format_duration(reference_seconds), f"{reference_seconds / seconds:.3g}×"
    print_row(task.label, format_duration(seconds), task.reference_name, *cells)


def measure_many_actions(source_directory, arguments):
    """Run `many_actions.py` on the package in `source_directory`. Return its seconds and a cell."""
    command = [sys.executable, Path(__file__).with_name("many_actions.py"), *arguments]
    environment = os.environ | {"PYTHONPATH": str(source_directory)}
    record = json.loads(subprocess.check_output(command, env=environment))
    seconds = record["seconds"]
    return seconds, f"{format_duration(seconds)}, peak {record['peak_bytes'] / 1e9:.2f} GB"


def print_many_actions(options):
    for policy, propensities in product(("stochastic", "deterministic"), ("logged", "unknown")):
        label = f"{policy} policy, {propensities} propensities, 20,000 × 10 × 2,000"
        if not re.search(options.only, f"{MANY_ACTIONS_GROUP}: {label}"):
            continue
        arguments, cells = (policy, propensities, f"--seed={options.seed}"), ("", "", "")
        seconds, cell = measure_many_actions(Path(__file__).resolve().parents[1], arguments)
        if options.baseline is not None:
            baseline_seconds, baseline_cell = measure_many_actions(options.baseline, arguments)
            cells = "baseline", baseline_cell, f"{baseline_seconds / seconds:.3g}×"
        print_row(label, cell, *cells)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    groups = ", ".join([*TASK_GROUPS, MANY_ACTIONS_GROUP])
    parser.add_argument(
        "--only",
        metavar="REGEX",
        default="",
        help=f'run the tasks whose "group: label" matches; the groups are {groups}',
    )
    parser.add_argument("--size", choices=SHAPES, help="by default both")
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="DIRECTORY",
        help="a checkout of another commit: the reference for 2,000 actions",
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.baseline is not None and not (options.baseline / "balancing").is_dir():
        parser.error(f"--baseline {options.baseline} does not contain the balancing package")
    return options


def main():
    options = parse_arguments()
    warnings.simplefilter("ignore")
    for name in REFERENCE_MODULES:  # no time includes an import
        import_module(name)
    evaluate_trial(sample_trial(options.seed, *SHAPES["small"]))
    print_header(
        "Task (rows × contexts × actions)", "Time", "Reference", "Reference time", "Speedup"
    )
    for size, group in product([options.size] if options.size else SHAPES, TASK_GROUPS):
        with tempfile.TemporaryDirectory() as directory:
            for task in TASK_GROUPS[group](size, options.seed, Path(directory)):
                if re.search(options.only, f"{group}: {task.label}"):
                    print_task(task)
    if options.size != "small":
        print_many_actions(options)


if __name__ == "__main__":
    main()
