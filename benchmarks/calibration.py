"""The time to rake a million rows to four margins, beside Meta's `balance`."""

from functools import partial

import numpy as np
import pandas as pd
import scenarios
from peer_process import open_peer
from timing import format_duration, measure_min_time, print_header, print_row

import balancing as bl
from balancing.constraints import Entropy

RAKE_PROGRAM = """
import logging, time
logging.disable()
import pandas as pd
from balance.weighting_methods.rake import rake

def run(columns, margins):
    sample, start = pd.DataFrame(columns), time.perf_counter()
    ones = pd.Series(1.0, sample.index)
    weights = rake(sample, ones, None, None, transformations=None, target_margins=margins)["weight"]
    return time.perf_counter() - start, (weights / weights.sum()).tolist()
"""
LEVEL_COUNTS = {"sex": 2, "age": 7, "education": 5, "region": 12}


def main():
    parser = scenarios.build_parser(__doc__, default_runs=1)
    parser.add_argument("--peer", required=True, help="the Python of an environment with balance")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    print_header("Rows", "Raking", "Quadratic", "balance", "Speedup", "Largest relative difference")
    with open_peer(options.peer, RAKE_PROGRAM) as call_peer:
        for row_count in (10_000, 1_000_000):
            columns, margins = {}, {}
            for name, count in LEVEL_COUNTS.items():
                levels = [f"{name} {index}" for index in range(count)]
                columns[name] = rng.choice(
                    levels, row_count, p=rng.dirichlet([20] * count)
                ).tolist()
                sizes = rng.multinomial(10_000, rng.dirichlet([20] * count)) / 10_000
                margins[name] = dict(zip(levels, sizes.tolist(), strict=True))
            sample, (peer_seconds, expected) = pd.DataFrame(columns), call_peer(columns, margins)
            calls = [
                partial(bl.calibrate, sample, margins, None, each) for each in ([Entropy()], [])
            ]
            seconds = [measure_min_time(call) for call in calls]
            difference = np.abs(calls[0]().weights / expected - 1).max()
            durations = map(format_duration, [*seconds, peer_seconds])
            print_row(
                f"{row_count:,}",
                *durations,
                f"{peer_seconds / seconds[0]:.1f}",
                f"{difference:.0e}",
            )


if __name__ == "__main__":
    main()
