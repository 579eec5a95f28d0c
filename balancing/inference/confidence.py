"""`Confidence`: the guarantee that an interval gives, and the critical value that it needs."""

import math
from dataclasses import dataclass, replace

from scipy.special import ndtri

from balancing._validation import validate_number
from balancing.errors import InputError

# The confidence sequence's prior, in independent units. It must not depend on the data. At this
# value the 95% sequence is tightest at 2,000 units, and grows by under 30% up to 2 million.
PRIOR_UNIT_COUNT = 250


@dataclass(frozen=True)
class Confidence:
    """A confidence level, for one look at the log or for every look at a growing log."""

    level: float
    is_sequential: bool = False

    def __post_init__(self) -> None:
        validate_number("level", self.level, minimum=0, maximum=1, exclusive=True)
        if self.is_sequential not in (True, False):
            raise InputError(f"sequential is {self.is_sequential!r}. Pass True or False.")

    def adjust(self, count: int) -> Confidence:
        """Return the confidence at which `count` intervals hold together.

        This is Šidák's correction, which is valid for two-sided intervals of jointly normal
        estimates, whatever their correlation.
        """
        return replace(self, level=float(self.level ** (1 / max(count, 1))))

    def compute_critical_value(self, unit_count: float) -> float:
        """Return the half-width in standard errors. A sequence's is Robbins's normal mixture."""
        if not self.is_sequential:
            return float(ndtri((1 + self.level) / 2))
        ratio = unit_count / PRIOR_UNIT_COUNT
        return math.sqrt((1 + 1 / ratio) * math.log((1 + ratio) / (1 - self.level) ** 2))
