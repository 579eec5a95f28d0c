"""Timing and Markdown table output for the benchmarks."""

import time
from collections.abc import Callable


def measure_min_time(
    function: Callable[[], object], time_budget: float = 1.5, max_runs: int = 30
) -> float:
    """Return the minimum run time in seconds, over `budget` seconds or `max_runs` calls."""
    durations: list[float] = []
    while not durations or (sum(durations) < time_budget and len(durations) < max_runs):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table and flush, so that a long run shows its progress."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    """Print the header of a Markdown table."""
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def format_duration(seconds: float) -> str:
    """Format a duration to three significant digits."""
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"
