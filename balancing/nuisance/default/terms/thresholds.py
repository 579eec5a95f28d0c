"""Thresholds that term selection found, as inputs of the network, which learns a jump slowly."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from balancing._arrays import Floats, Integers
from balancing.nuisance.default.terms.basis import Shape
from balancing.nuisance.default.terms.regression import TermRegression
from balancing.nuisance.default.tuning import MODEL_TUNING as TUNING


class Thresholds(NamedTuple):
    columns: Integers
    knots: Floats

    def append_to(self, inputs: Floats, columns: Floats) -> Floats:
        """Return the (n, inputs) matrix with a column of ±1 for each threshold."""
        if not self.columns.size:
            return inputs
        signs = np.where(columns[self.columns] > self.knots[:, None], 1, -1)
        return np.ascontiguousarray(np.hstack([inputs, signs.T], dtype=inputs.dtype))


def find_thresholds(models: Iterable[TermRegression]) -> Thresholds:
    """Return the weighted median knot of each column's steps, for the largest total steps."""
    steps = defaultdict[int, list[tuple[float, float]]](list)
    for model in models:
        basis, sizes = model.features.basis, np.abs(model.coefficients).mean(axis=0)
        for term, size in zip(model.features.terms, sizes, strict=True):
            for factor in filter(basis.has_free_knot, term):
                if factor.shape in (Shape.STEP_ABOVE, Shape.STEP_BELOW) and size:
                    knot = basis.knots[factor.column][factor.knot_index]
                    steps[factor.column].append((knot, size))
    ranked = sorted(steps, key=lambda column: -sum(size for _, size in steps[column]))
    columns = ranked[: TUNING.max_threshold_inputs]
    knots = [
        np.quantile(values, 0.5, weights=sizes, method="inverted_cdf")
        for values, sizes in (np.transpose(steps[column]) for column in columns)
    ]
    return Thresholds(np.array(columns, int), np.array(knots))
