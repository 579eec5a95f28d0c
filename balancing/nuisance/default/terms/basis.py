"""Terms: products of univariate factors. Matrices here are transposed, with a row per column."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from balancing._arrays import Floats

KNOT_COUNT = 127  # quantiles of a column at which a knot can lie
STEP_STRIDE, HINGE_STRIDE = 8, 21  # screening uses every nth knot; selection then refines it
KNOT_MOVES = (-8, -3, -1, 1, 3, 8)


class Shape(IntEnum):
    LINEAR = 0
    STEP_ABOVE = 1
    STEP_BELOW = 2
    HINGE_ABOVE = 3
    HINGE_BELOW = 4


MIRRORED_SHAPES = {
    Shape.STEP_ABOVE: Shape.STEP_BELOW,
    Shape.STEP_BELOW: Shape.STEP_ABOVE,
    Shape.HINGE_ABOVE: Shape.HINGE_BELOW,
    Shape.HINGE_BELOW: Shape.HINGE_ABOVE,
}


class Factor(NamedTuple):
    column: int
    shape: Shape
    knot_index: int = 0


type Term = tuple[Factor, ...]  # sorted; the empty product is the constant


class Basis:
    """The knots of each input column, and the factors that selection screens."""

    def __init__(self, knots: list[Floats]):
        self.knots = knots

    @classmethod
    def from_columns(cls, columns: Floats) -> Basis:
        knots, row_count = [], columns.shape[1]
        ranks = np.arange(1, KNOT_COUNT + 1) * row_count // (KNOT_COUNT + 1)
        for values in np.sort(columns, axis=1):
            boundaries = np.flatnonzero(values[1:] > values[:-1])
            if len(boundaries) > KNOT_COUNT:
                indices = np.searchsorted(boundaries, ranks).clip(max=len(boundaries) - 1)
                boundaries = boundaries[np.unique(indices)]
            knots.append((values[boundaries] + values[boundaries + 1]) / 2)
        return cls(knots)

    def list_factors(self, column: int) -> list[Factor]:
        """Return the column's factors on a coarse grid of knots, the simplest first."""
        count = len(self.knots[column])
        if count < 2:
            return [Factor(column, Shape.STEP_ABOVE)] * count

        def spread_knots(stride: int) -> list[int]:
            size = min(count, KNOT_COUNT // stride)
            return [(i + 1) * count // (size + 1) for i in range(size)]

        steps = [Factor(column, Shape.STEP_ABOVE, i) for i in spread_knots(STEP_STRIDE)]
        hinges = [Factor(column, Shape.HINGE_ABOVE, i) for i in spread_knots(HINGE_STRIDE)]
        return [Factor(column, Shape.LINEAR), *steps, *hinges]

    def has_free_knot(self, factor: Factor) -> bool:
        return factor.shape != Shape.LINEAR and len(self.knots[factor.column]) > 1

    def generate_neighbours(self, term: Term) -> Iterator[Term]:
        """Yield the terms in which one factor is removed, mirrored or has its knot moved."""
        for i, factor in enumerate(term):
            others, (column, shape, knot_index) = term[:i] + term[i + 1 :], factor
            yield others
            if shape == Shape.LINEAR:
                continue
            yield multiply_term(others, Factor(column, MIRRORED_SHAPES[shape], knot_index))
            for index in (knot_index + move for move in KNOT_MOVES):
                if 0 <= index < len(self.knots[column]):
                    yield multiply_term(others, Factor(column, shape, index))

    def evaluate_terms(
        self, terms: Sequence[Term], columns: Floats, cache: dict[Factor, Floats] | None = None
    ) -> Floats:
        """Return a float32 row for each term. `cache` holds factors' values on `columns`."""
        cache = {} if cache is None else cache
        values = np.empty((len(terms), columns.shape[1]), np.float32)
        for row, term in zip(values, terms, strict=True):
            for factor in term:
                if factor not in cache:
                    cache[factor] = self._evaluate_factor(factor, columns[factor.column])
            row[:] = cache[term[0]] if term else 1
            for factor in term[1:]:
                row *= cache[factor]
        return values

    def _evaluate_factor(self, factor: Factor, values: Floats) -> Floats:
        if factor.shape == Shape.LINEAR:
            return values
        knot = self.knots[factor.column][factor.knot_index]
        match factor.shape:
            case Shape.STEP_ABOVE:
                return (values > knot).astype(np.float32)
            case Shape.STEP_BELOW:
                return (values <= knot).astype(np.float32)
            case Shape.HINGE_ABOVE:
                return np.maximum(values - knot, 0)
        return np.minimum(values - knot, 0)


def multiply_term(term: Term, factor: Factor) -> Term:
    return tuple(sorted((*term, factor)))
