"""Bounds on the imbalance of selected moments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from balancing._arrays import Floats, Integers
from balancing.errors import InputError, suggest_name
from balancing.qp.canonical import CanonicalForm, Dual
from balancing.qp.constraints.base import ProblemData
from balancing.qp.constraints.inequality import Inequality

type MomentSelection = Sequence[str | int] | str | int | None


@dataclass(frozen=True, repr=False)
class BalanceWithin(Inequality):
    """A bound on the absolute imbalance of each selected moment.

    Parameters
    ----------
    value : float
        |Aᵀw − b| ≤ value, elementwise.
    moments : str, int or sequence of them, optional
        Names, glob patterns or indices. By default, all but the auxiliary moments.
    """

    value: float
    moments: MomentSelection = None
    is_storable = True
    is_streamable = True

    def select_columns(self, form: CanonicalForm) -> Integers:
        """Return the sorted indices of the constrained moments."""
        if self.moments is None:
            return np.arange(len(form.target) - form.auxiliary_count)
        selectors = [self.moments] if isinstance(self.moments, str | int) else self.moments
        columns = [column for selector in selectors for column in _find_columns(selector, form)]
        if not columns:
            raise InputError(f"{self!r} selects no moment. Omit moments to select all.")
        return np.unique(columns)

    def evaluate_function(self, w: Any, problem: ProblemData) -> Any:
        form = problem.canonical_form
        columns = self.select_columns(form)
        imbalance = problem.centred_moments[:, columns].T @ w - form.target[columns]
        if isinstance(w, np.ndarray):
            return np.abs(imbalance)
        import cvxpy as cp

        return cp.hstack([imbalance, -imbalance])

    def canonicalise(self, form: CanonicalForm) -> CanonicalForm:
        columns = self.select_columns(form)
        if form.loss != "squared":
            return super().canonicalise(form)
        max_imbalance = np.full(len(form.target), form.max_imbalance)
        max_imbalance[columns] = np.minimum(max_imbalance[columns], self.value)
        return replace(form, max_imbalance=max_imbalance)

    def is_active(self, weights: Floats, problem: ProblemData) -> bool:
        return bool(self.value == 0) or super().is_active(weights, problem)  # 0 is an equality

    def _compute_canonical_multiplier(self, dual: Dual, problem: ProblemData) -> float:
        form = problem.with_ridge(dual.ridge).canonical_form
        multipliers = np.abs(form.recover_imbalance(dual.theta) + form.lam * dual.theta)
        is_tightest = form.max_imbalance == self.value
        return 2 * float((multipliers * is_tightest)[self.select_columns(form)].sum())

    def _get_function_scale(self, problem: ProblemData) -> float:
        return float(problem.canonical_form.moment_scales.max())

    def _replace_value(self, value: float) -> Inequality:
        return BalanceWithin(value, self.moments)

    def __repr__(self) -> str:
        return f"BalanceWithin({self.value}{'' if self.moments is None else f', {self.moments!r}'})"


class ExactBalance(BalanceWithin):
    """Aᵀw = b for each selected moment.

    Parameters
    ----------
    moments : str, int or sequence of them, optional
        Names, glob patterns or indices. By default, all but the auxiliary moments.
    """

    def __init__(self, moments: MomentSelection = None):
        super().__init__(0.0, moments)

    def get_parameters(self) -> dict[str, Any]:
        return {"moments": self.moments}

    def __repr__(self) -> str:
        return f"ExactBalance({'' if self.moments is None else repr(self.moments)})"


def _find_columns(selector: str | int, form: CanonicalForm) -> list[int]:
    """Return the matching column indices. A categorical column's name matches all its levels."""
    if not isinstance(selector, str):
        if 0 <= selector < len(form.target):
            return [selector]
        raise InputError(f"There is no moment {selector}. Use 0 to {len(form.target) - 1}.")
    if form.names is None:
        raise InputError(f"The moments have no names, so {selector!r} is unknown. Pass names=.")
    names = list(enumerate(form.names))
    if matches := [i for i, name in names if name == selector or name.startswith(f"{selector}=")]:
        return matches
    primary, pattern = names[: len(names) - form.auxiliary_count], selector.casefold()
    if matches := [i for i, name in primary if fnmatchcase(name.casefold().split("=")[0], pattern)]:
        return matches
    raise InputError(f"There is no moment named {selector!r}. {suggest_name(selector, form.names)}")
