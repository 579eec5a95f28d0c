"""Time one group's solve against plain cvxpy + OSQP and empirical_calibration, on one thread."""

import argparse
import warnings

import cvxpy as cp
import empirical_calibration as ec
import numpy as np
from threadpoolctl import threadpool_limits
from timing import format_duration, measure_min_time, print_header, print_row

import balancing as bl
from balancing.constraints import MaxWeight

OVERLAPS = {"easy": 0.1, "poor": 0.3}  # every entry of the target; the rows are standard normal
MAX_OSQP_ROWS = {"easy": 250_000, "poor": 25_000}  # above these, plain OSQP takes over a minute
MOMENT_COUNT = 50


def solve_unscaled_osqp(moments, target, lam, max_weight=None):
    w = cp.Variable(len(moments))
    objective = cp.sum_squares(moments.T @ w - target) + lam * cp.sum_squares(w)
    constraints = [w >= 0, cp.sum(w) == 1] + ([] if max_weight is None else [w <= max_weight])
    cp.Problem(cp.Minimize(objective), constraints).solve(solver=cp.OSQP)
    return w.value


def benchmark_single_solve(row_count, overlap, seed, with_osqp):
    moments = np.random.default_rng(seed).normal(size=(row_count, MOMENT_COUNT))
    target = np.full(MOMENT_COUNT, OVERLAPS[overlap])
    solution = bl.solve(bl.Problem(moments, target, 1.0))
    imbalance = np.linalg.norm(solution.problem.imbalance(solution.weights))
    solve_time = measure_min_time(lambda: bl.solve(bl.Problem(moments, target, 1.0)))
    gram_time = measure_min_time(lambda: moments.T @ moments, time_budget=0.3)
    calibration_options = {"objective": ec.Objective.QUADRATIC, "l2_norm": imbalance}
    calibration_time = measure_min_time(
        lambda: ec.calibrate(moments, target[None], **calibration_options)
    )
    osqp_time = (
        measure_min_time(lambda: solve_unscaled_osqp(moments, target, 1.0)) if with_osqp else None
    )
    print_row(
        f"{row_count:,} × {MOMENT_COUNT}",
        overlap,
        solution.solver,
        format_duration(solve_time),
        f"{osqp_time / solve_time:.3g}×" if osqp_time else "skipped",
        f"{calibration_time / solve_time:.2g}×",
        f"{solve_time / gram_time:.2g}",
    )


def benchmark_variants(overlap, seed):
    moments = np.random.default_rng(seed).normal(size=(25_000, MOMENT_COUNT))
    target, lams = np.full(MOMENT_COUNT, OVERLAPS[overlap]), np.geomspace(1e-3, 1e3, 20)
    solve_time = measure_min_time(lambda: bl.solve(bl.Problem(moments, target, 1.0)))
    path_time = measure_min_time(lambda: bl.solve_path(bl.Problem(moments, target, 1.0), lams))
    max_weight = 0.5 * bl.solve(bl.Problem(moments, target, 1.0)).weights.max()
    bounded_time = measure_min_time(
        lambda: bl.solve(bl.Problem(moments, target, 1.0, None, [MaxWeight(max_weight)]))
    )
    osqp_time = measure_min_time(lambda: solve_unscaled_osqp(moments, target, 1.0, max_weight))
    print_row(
        overlap,
        format_duration(path_time),
        f"{path_time / solve_time:.2g}",
        format_duration(bounded_time),
        f"{osqp_time / bounded_time:.3g}×",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print_header("Group", "Overlap", "Solver", "Time", "vs plain OSQP", "vs e_c", "In units of AᵀA")
    for row_count in (2_000, 25_000, 100_000, 250_000, 1_000_000):
        for overlap in OVERLAPS:
            benchmark_single_solve(
                row_count, overlap, options.seed, row_count <= MAX_OSQP_ROWS[overlap]
            )
    print_header("25,000 × 50", "20-point path", "In single solves", "Capped", "vs plain OSQP")
    for overlap in OVERLAPS:
        benchmark_variants(overlap, options.seed)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
