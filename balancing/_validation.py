"""Checks of scalar arguments."""

import math
from numbers import Integral, Real

from balancing.errors import InputError


def validate_number(
    name: str,
    value: object,
    *,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    exclusive: bool = False,
    integer: bool = False,
    allow_none: bool = False,
    allow_infinity: bool = False,
) -> None:
    """Raise `InputError` unless `value` is a number between `minimum` and `maximum`.

    With `exclusive`, the bounds themselves are invalid.
    """
    if value is None and allow_none:
        return
    if isinstance(value, Integral if integer else Real):
        number = float(value)
        is_inside = minimum < number < maximum if exclusive else minimum <= number <= maximum
        if (is_inside and math.isfinite(number)) or (allow_infinity and number == math.inf):
            return
    kind = "an integer" if integer else "a number" if allow_infinity else "a finite number"
    operators = (">", "<") if exclusive else (">=", "<=")
    bounds = zip(operators, (minimum, maximum), strict=True)
    limits = " and".join(f" {sign} {bound:g}" for sign, bound in bounds if math.isfinite(bound))
    raise InputError(f"{name} is {value!r:.80}. Pass {kind}{limits}{', or None' * allow_none}.")
