"""`calibrate`: weights by which a sample matches known margins."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Floats, Integers
from balancing.data.locator import RowLocator
from balancing.data.margins import Margins, assign_cells, build_margins, summarise_population
from balancing.data.validators import (
    convert_to_pandas,
    to_frame,
    to_series,
    validate_finite,
    validate_index,
    validate_length,
)
from balancing.errors import InfeasibleError, InputError, format_names
from balancing.io.output import write_atomically
from balancing.qp.constraints import Constraint, validate_constraints
from balancing.qp.constraints.balance import BalanceWithin, ExactBalance
from balancing.qp.constraints.variants import Entropy, L1Imbalance, LInfImbalance, Signed
from balancing.qp.problem import Problem
from balancing.qp.solution import Solution
from balancing.qp.solve import solve
from balancing.qp.solvers.auto import SolverChoice, prefer_newton
from balancing.report import calibration as calibration_text

SOFT_LAM = 1e-6  # times the rows: the distance to the base weights only breaks ties
MAX_FEASIBLE_IMBALANCE = 1e-3  # at that λ
TOLERANT_LAM = 1e4  # times the rows: within a tolerance, the imbalance hardly counts


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """The result of `calibrate`.

    Attributes
    ----------
    weights : ndarray of shape (n,)
        They sum to 1.
    balance : DataFrame
        By mean or level: its `target`, and its value `before` and `after` calibration.
    binding : list of str
        The bounds on the weights that bind.
    """

    weights: Floats
    balance: pd.DataFrame
    binding: list[str]
    _solve_rows: Callable[[], Solution]

    @cached_property
    def solution(self) -> Solution:
        """The program with a weight for each row, its certificate and the constraints' prices."""
        return self._solve_rows()

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size, 1/Σw²."""
        return 1 / float(self.weights @ self.weights)

    @property
    def design_effect(self) -> float:
        """Kish's design effect: the rows over the effective sample size."""
        return len(self.weights) / self.effective_size

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write a self-contained HTML report to `path`, atomically."""
        from balancing.report.pages import render_calibration_page  # needs the `report` extra

        with write_atomically(path) as temporary_path:
            page = render_calibration_page(self.weights, self.balance, self.binding)
            temporary_path.write_text(page, encoding="utf-8")

    def __repr__(self) -> str:
        return calibration_text.format_calibration(self.weights, self.balance, self.binding)


def calibrate(
    sample: Any,
    margins: Any,
    base_weights: Any = None,
    constraints: Sequence[Constraint] = (),
    solver: SolverChoice = "auto",
) -> Calibration:
    """Find the weights nearest to `base_weights` under which the sample matches the margins.

    Parameters
    ----------
    sample : DataFrame
    margins : mapping or DataFrame
        By column: its mean, or a mapping from level to share or count. A tuple of columns has
        tuples as levels. Or the population's rows, each of whose columns is a margin.
    base_weights : str or array-like of shape (n,), optional
        Positive design weights b, or their column. By default they are equal.
    constraints : sequence of Constraint, default=()
        The distance is Σ(w − b)²/b, and `Entropy()` makes it raking. `BalanceWithin` replaces the
        exact balance of its margins. `L1Imbalance` or `LInfImbalance` minimises the imbalance.
    solver : str or Solver, default="auto"
        As for `solve`.

    Returns
    -------
    Calibration

    Raises
    ------
    InfeasibleError
        If no weights match the margins. It names the one at fault.
    """
    sample, margins = to_frame(sample, "sample"), convert_to_pandas(margins)
    if sample.empty:
        raise InputError("sample has no rows. Pass a row for each respondent.")
    margins = summarise_population(margins) if isinstance(margins, pd.DataFrame) else margins
    base = _resolve_base_weights(sample, base_weights)
    constraints = validate_constraints(constraints)
    solve_cells = partial(_solve_cells, sample, margins, base, constraints, solver)
    # Rows that agree on the margins keep their ratios, unless a constraint reads single weights.
    is_separate = any(each.bounds_rows or not each.is_storable for each in constraints)
    rows = np.arange(len(base))
    cells = rows if is_separate else assign_cells(sample, margins)
    table, solution = solve_cells(cells)
    cell_base = np.bincount(cells, base)
    means = {
        "target": table.target,
        "before": cell_base @ table.moments,
        "after": solution.weights @ table.moments,
    }
    balance = {name: table.origins + table.units * values for name, values in means.items()}
    return Calibration(
        base * (solution.weights / cell_base)[cells],
        pd.DataFrame(balance, pd.Index(table.names, name="margin")),
        [
            repr(each.constraint)
            for each in solution.prices
            if each.binds and each.constraint.bounds_rows
        ],
        lambda: solution if len(cell_base) == len(rows) else solve_cells(rows)[1],
    )


def _solve_cells(
    sample: pd.DataFrame,
    margins: Any,
    base: Floats,
    constraints: Sequence[Constraint],
    solver: SolverChoice,
    cells: Integers,
) -> tuple[Margins, Solution]:
    """Solve for the total weight of each cell."""
    table, base = build_margins(sample, margins, cells), np.bincount(cells, base)
    # The entropy's penalty does not grow with the number of weights.
    unit = 1 if any(isinstance(each, Entropy) for each in constraints) else len(base)
    soft = Problem(
        table.moments, table.target, SOFT_LAM * len(base), base.mean() / base, names=table.names
    )
    if any(isinstance(each, L1Imbalance | LInfImbalance) for each in constraints):
        return table, solve(replace(soft, lam=SOFT_LAM * unit, constraints=constraints), solver)
    bounds = [each for each in constraints if isinstance(each, BalanceWithin)]
    is_exact = np.ones(len(table.names), bool)
    for bound in bounds:
        is_exact[bound.select_columns(soft.canonical_form)] = False
    _validate_feasibility(soft, constraints, table, np.flatnonzero(is_exact))
    exact = ExactBalance(None if is_exact.all() else np.flatnonzero(is_exact).tolist())
    lam = unit * (TOLERANT_LAM if any(bound.value for bound in bounds) else 1.0)
    constraints = [*constraints, *[exact] * bool(is_exact.any())]
    return table, solve(replace(soft, lam=lam, constraints=constraints), solver)


def _resolve_base_weights(sample: pd.DataFrame, base_weights: Any) -> Floats:
    if isinstance(base_weights, str):
        if base_weights not in sample:
            raise InputError(f"base_weights is {base_weights!r}. Name a column of the sample.")
        base_weights = sample[base_weights]
    column = to_series(
        np.ones(len(sample)) if base_weights is None else base_weights, "base_weights"
    )
    validate_length("base_weights", len(column), len(sample))
    validate_index({"sample": sample, "base_weights": base_weights})
    if (weights := validate_finite(column, RowLocator(), "base_weights")).min() <= 0:
        row, hint = int(weights.argmin()), "Pass positive weights, or remove that row."
        raise RowLocator().build_error("base_weights", f"is {weights[row]:g}", row, hint)
    return weights / weights.sum()


def _validate_feasibility(
    soft: Problem, constraints: Sequence[Constraint], table: Margins, exact: Integers
) -> None:
    """Minimise the imbalance of the exact margins, and name the one that stays furthest off."""
    limits = [each for each in constraints if each.bounds_rows or isinstance(each, Signed)]
    if not exact.size:
        return
    moments = soft.moments if len(exact) == len(table.names) else soft.moments[:, exact]
    problem = Problem(moments, table.target[exact], soft.lam, soft.penalty, limits)
    imbalance = problem.imbalance(solve(problem, prefer_newton("auto")).weights)
    if np.abs(imbalance).max() <= MAX_FEASIBLE_IMBALANCE:
        return
    # A column's levels sum to 1, so the level that falls short is the cause of the others' excess.
    position = int((np.abs(imbalance) + 0.01 * -imbalance).argmax())
    index = exact[position]
    target, nearest = table.origins[index] + table.units[index] * (
        table.target[index] + np.array([0, imbalance[position]])
    )
    cause, remedy = (
        (f" within {format_names(limits)}", "Loosen that bound")
        if limits
        else ("", "Merge rare levels")
    )
    raise InfeasibleError(
        f"No weights{cause} match all margins. Furthest off is {table.names[index]}, at "
        f"{nearest:.4g} against {target:.4g}. {remedy}, drop a margin, or allow a tolerance with "
        "BalanceWithin.",
        float(nearest),
    )
