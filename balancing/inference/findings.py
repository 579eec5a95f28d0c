"""The conditions that limit an estimate. Each is a value that can format its own note."""

from dataclasses import dataclass
from typing import Any, Protocol

from balancing.errors import format_names

MAX_ACTIONS_DESCRIBED = 3


class Finding(Protocol):
    @property
    def is_disqualifying(self) -> bool:
        """Whether this finding makes the result unsupported."""

    def format_notes(self) -> list[str]: ...


@dataclass(frozen=True)
class NonOverlap:
    probability: float

    def __str__(self) -> str:
        return (
            f"on at least {self.probability:.1%} of decisions the policy takes it in contexts "
            "where it was never logged (no overlap)"
        )


@dataclass(frozen=True)
class SmallActionSample:
    effective_size: float
    row_count: int

    def __str__(self) -> str:
        return f"its effective sample size is {self.effective_size:.1f} ({self.row_count:,} rows)"


@dataclass(frozen=True)
class RemainingImbalance:
    feature_name: str
    standardised_difference: float

    def __str__(self) -> str:
        return (
            f"after weighting, the standardised mean difference of {self.feature_name!r} is "
            f"{self.standardised_difference:.1f}"
        )


@dataclass(frozen=True)
class WeakAction:
    label: Any
    target_share: float
    cause: NonOverlap | SmallActionSample | RemainingImbalance


@dataclass(frozen=True)
class WeakActions:
    actions: list[WeakAction]  # by decreasing target share
    is_disqualifying: bool

    def format_notes(self) -> list[str]:
        notes = [
            f"The action {action.label!r} ({action.target_share:.1%} of the policy) lacks "
            f"support: {action.cause}."
            for action in self.actions[:MAX_ACTIONS_DESCRIBED]
        ]
        if others := self.actions[MAX_ACTIONS_DESCRIBED:]:
            names = format_names((action.label for action in others), 8)
            share = sum(action.target_share for action in others)
            notes.append(f"The actions {names} ({share:.1%} together) also lack support.")
        return notes


@dataclass(frozen=True)
class SmallSample:
    effective_size: float
    minimum: float
    is_disqualifying = True

    def format_notes(self) -> list[str]:
        return [
            f"The effective sample size is {self.effective_size:.1f}, below the minimum of "
            f"{self.minimum:g}."
        ]


@dataclass(frozen=True)
class InSamplePolicy:
    is_disqualifying = True

    def format_notes(self) -> list[str]:
        return [
            "The policy was fitted to these rows, so the estimate is biased upwards. Evaluate it "
            "on held-out rows, or learn it with evaluate_learner."
        ]


@dataclass(frozen=True)
class UnloggedActions:
    probability: float
    is_disqualifying = False

    def format_notes(self) -> list[str]:
        return [
            f"{self.probability:.4%} of the policy's probability is on actions without logged "
            "rows. It was redistributed to the other actions, and the interval widened."
        ]


@dataclass(frozen=True)
class UncertifiedWeights:
    labels: list[Any]
    is_disqualifying = False

    def format_notes(self) -> list[str]:
        return [f"Gradient descent left uncertified weights for {format_names(self.labels)}."]


@dataclass(frozen=True)
class InvalidPropensities:
    label: Any
    mean_inverse: float
    is_disqualifying = True

    def format_notes(self) -> list[str]:
        return [
            f"The propensities contradict the logged actions: for {self.label!r}, the sum of 1/p "
            f"is too large in the log or in part of it ({self.mean_inverse:.2f} per row overall; "
            "at most 1 is expected). Pass each row's probability of the action that it logged, "
            "not the probability of treatment, or omit the propensities."
        ]


@dataclass(frozen=True)
class RewardLeak:
    feature_name: str
    is_disqualifying = True

    def format_notes(self) -> list[str]:
        return [
            f"The reward is a function of the context {self.feature_name!r}, which was probably "
            "recorded after the action. Remove it from the contexts."
        ]


@dataclass(frozen=True)
class Drift:
    is_disqualifying = True

    def format_notes(self) -> list[str]:
        return [
            "Both the actions and the rewards have a trend along the row order, so time may be an "
            "unobserved confounder. Add the time to the contexts as a number, or shuffle the rows "
            "if their order has no meaning."
        ]


@dataclass(frozen=True)
class DominantCluster:
    share: float
    is_disqualifying = True

    def format_notes(self) -> list[str]:
        return [
            f"One cluster holds {self.share:.0%} of the rows or of the weight, so the variance "
            "between clusters cannot be estimated. Check for a placeholder id, or evaluate that "
            "cluster separately."
        ]


@dataclass(frozen=True)
class DuplicatedRows:
    is_disqualifying = False

    def format_notes(self) -> list[str]:
        return [
            "The log has duplicated rows. Each set of identical rows is one cluster in the "
            "interval. Remove the duplicates, or pass clusters."
        ]


@dataclass(frozen=True)
class ClippedRatios:
    row_share: float
    is_disqualifying = False

    def format_notes(self) -> list[str]:
        return [f"The importance ratio π/p was clipped or shrunk on {self.row_share:.2%} of rows."]


@dataclass(frozen=True)
class Extrapolation:
    labels: list[Any]
    probability: float
    is_disqualifying: bool

    def format_notes(self) -> list[str]:
        return [
            f"{self.probability:.2%} of the policy's probability is on actions that were never "
            f"logged ({format_names(self.labels, 5)}). Their reward is an extrapolation from "
            "action_features, and the interval is widened by that share of the rewards' range."
        ]


@dataclass(frozen=True)
class PooledNonOverlap:
    probability: float
    is_disqualifying = True

    def format_notes(self) -> list[str]:
        return [
            f"On at least {self.probability:.1%} of decisions the policy takes an action in "
            "contexts where it was never logged (no overlap). Their reward is an extrapolation."
        ]


@dataclass(frozen=True)
class FewAgreeingRows:
    effective_size: float
    is_disqualifying = True

    def format_notes(self) -> list[str]:
        return [
            f"The ratios π/p have an effective sample size of {self.effective_size:.1f}, too small "
            "to measure the bias of sharing across actions. The value is an extrapolation from "
            "similar actions."
        ]
