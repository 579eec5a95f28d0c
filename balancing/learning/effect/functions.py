"""The stored form of a fitted effect: a sum of simple functions, which docs/uplift.md specifies.

They do not call the code that fitted them, so a saved file predicts the same in every release.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermeval

from balancing._arrays import Floats, Integers, Matrix, split_rows, to_dense

MIN_PREDICTED_ROWS = 4_096  # at a time


class Inputs(NamedTuple):
    """The nonlinear functions' inputs: some features, and then linear scores of others."""

    direct: Integers
    scored: Integers
    score_coefficients: Floats

    def transform(self, features: Matrix) -> Floats:
        scores = features[:, self.scored] @ self.score_coefficients
        return np.hstack([to_dense(features[:, self.direct]), scores], dtype=np.float32)


class LinearEffect(NamedTuple):
    coefficients: Floats  # of the features, and then the intercept

    def predict(self, features: Matrix, inputs: Floats) -> Floats:
        return features @ self.coefficients[:-1] + self.coefficients[-1]


class SplineEffect(NamedTuple):
    """A sum of products, each clipped to its bounds. The first three have a column by factor."""

    columns: Integers  # -1 where a product has fewer factors
    shapes: Integers  # linear, step above, step below, hinge above, hinge below
    knots: Floats
    bounds: Floats  # (products, 2)
    coefficients: Floats

    def predict(self, features: Matrix, inputs: Floats) -> Floats:
        products = np.ones((len(inputs), len(self.coefficients)), np.float32)
        for columns, shapes, knots in zip(self.columns.T, self.shapes.T, self.knots.T, strict=True):
            is_used = columns >= 0
            values = inputs[:, columns[is_used]]
            offsets = values - knots[is_used]
            factors = values, offsets > 0, offsets <= 0, offsets.clip(0), offsets.clip(max=0)
            products[:, is_used] *= np.choose(shapes[is_used], factors)
        return products.clip(*self.bounds.T) @ self.coefficients


class NetworkEffect(NamedTuple):
    """The last row of each layer is its bias."""

    linear_range: Floats
    scales: Floats
    cosine_layer: Floats
    rectified_layer: Floats
    coefficients: Floats

    def predict(self, features: Matrix, inputs: Floats) -> Floats:
        values = self.scales * self.linear_range * np.arcsinh(inputs / self.linear_range)
        values = np.cos(values @ self.cosine_layer[:-1] + self.cosine_layer[-1])
        values = (values @ self.rectified_layer[:-1] + self.rectified_layer[-1]).clip(0)
        return values @ self.coefficients[:-1] + self.coefficients[-1]


class IndexEffect(NamedTuple):
    """A Hermite series in one linear index of the inputs, which is clipped to its bounds."""

    direction: Floats  # and then the intercept
    bounds: Floats
    coefficients: Floats

    def predict(self, features: Matrix, inputs: Floats) -> Floats:
        index = inputs @ self.direction[:-1] + self.direction[-1]
        return hermeval(index.clip(*self.bounds), self.coefficients)


type Part = LinearEffect | SplineEffect | NetworkEffect | IndexEffect


class EffectFunction(NamedTuple):
    inputs: Inputs
    parts: list[Part]

    def predict(self, features: Matrix) -> Floats:
        effects = np.zeros(features.shape[0])
        for rows in split_rows(len(effects), features.shape[1], MIN_PREDICTED_ROWS):
            inputs = self.inputs.transform(features[rows])
            effects[rows] = sum(part.predict(features[rows], inputs) for part in self.parts)
        return effects


def scale_parts(parts: list[Part], factor: float) -> list[Part]:
    """Every part is linear in its `coefficients`."""
    return [part._replace(coefficients=factor * part.coefficients) for part in parts if factor]
