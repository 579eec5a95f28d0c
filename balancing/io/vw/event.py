"""One logged decision, as the parsers of Vowpal Wabbit's formats return it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

type Features = dict[str, float]  # "namespace.name" to its value; an absent feature is 0

CONTINUOUS_ACTIONS = "continuous actions (CATS)"
SLATES = "slates or conditional contextual bandit (CCB) slots"


class LineError(Exception):
    """A line is invalid. `problem` continues the sentence "Line 5 of log.json ..."."""

    def __init__(self, line_number: int, problem: str):
        super().__init__(line_number, problem)
        self.line_number, self.problem = line_number, problem


class Candidate(NamedTuple):
    """An action that an event offered, with its tag if it has one."""

    features: Features
    tag: str | None = None


@dataclass(frozen=True)
class Event:
    """A labelled example.

    Attributes
    ----------
    line_number : int
        The line of its label.
    shared : Features
        The context.
    candidates : list of Candidate
        Empty for `--cb`, which numbers its actions.
    action : int or str
        The index into `candidates`, or without candidates the action's number or name.
    cost, probability : float
    drop_probability : float, default 0.0
        The probability that the logger discarded an event like this one.
    listed_actions : sequence of str
        The actions in a `--cb` label. Two or more restrict the event to those.
    """

    line_number: int
    shared: Features
    candidates: list[Candidate]
    action: int | str
    cost: float
    probability: float
    drop_probability: float = 0.0
    listed_actions: Sequence[str] = ()


def add_feature(features: Features, namespace: str, name: str, value: float) -> None:
    """Add `value` to a feature. Repeated features are summed, as in a linear model."""
    if value:
        key = f"{namespace}.{name}" if namespace else name
        features[key] = features.get(key, 0.0) + value


def parse_finite(value: Any, name: str, line_number: int) -> float:
    """Convert the field `name` to a finite number, or raise `LineError`."""
    try:
        number = float(value)
    except TypeError, ValueError, OverflowError:
        number = math.nan
    if not math.isfinite(number):
        raise LineError(line_number, f"has {value!r:.80} as {name}. Write a finite number.")
    return number


def build_unsupported_error(line_number: int, kind: str) -> LineError:
    """Return the error for an event that does not choose one of finitely many actions."""
    return LineError(
        line_number,
        f"has {kind}, which are not supported. Pass a log with one discrete action per event.",
    )
