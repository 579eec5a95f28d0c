"""A logistic link from the product regression's scores to rewards that have two values."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from balancing._arrays import Floats


class LogisticLink(NamedTuple):
    intercept: float
    slope: float
    low: float
    high: float

    def transform_scores(self, scores: Floats) -> Floats:
        return self.low + (self.high - self.low) * expit(self.intercept + self.slope * scores)


def fit_logistic_link(scores: Floats, rewards: Floats) -> LogisticLink | None:
    """Return the link of held-out `scores`, if `rewards` is binary and the link fits it better."""
    values = np.unique(rewards)
    if len(values) != 2:
        return None
    model = LogisticRegression().fit(scores[:, None], rewards == values[1])
    link = LogisticLink(float(model.intercept_[0]), float(model.coef_[0, 0]), *values.tolist())
    errors = [np.sum((rewards - fits) ** 2) for fits in (link.transform_scores(scores), scores)]
    return link if link.slope > 0 and errors[0] < errors[1] else None
