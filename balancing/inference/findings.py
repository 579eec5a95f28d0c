"""The conditions that limit an estimate: their thresholds and their notes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from balancing.errors import format_names

MAX_ACTIONS_DESCRIBED = 3
MIN_REPORTED_SHARE = 1e-3


@dataclass(frozen=True)
class DiagnosticThresholds:
    """The constants of the support verdict, with those of `data.coverage`."""

    min_effective_size: float = 30
    min_action_effective_size: float = 10
    max_weak_share: float = 0.1  # of the policy's probability, on actions that lack support
    # Standardised mean differences, beyond three standard errors. An estimator with a reward model
    # leaves the contexts that do not predict the reward unbalanced on purpose.
    max_imbalance: float = 0.25
    max_imbalance_with_model: float = 1.0
    max_cluster_share: float = 1 / 3  # of the rows or of the weight

    # Overlap.
    region_propensities: tuple[float, ...] = (0.05, 0.02)  # times the action's share
    region_logged_rate: float = 0.01  # times the action's share: its rate without overlap
    min_region_rows: float = 30
    min_region_expected_count: float = 10  # of the action, at its share of the log
    region_false_alarm_rate: float = 0.002  # of a region in which the model expects the action

    # Pooled actions.
    max_extrapolated_share: float = 0.01  # of the policy's probability, on unlogged actions
    min_agreeing_size: float = 5  # the effective sample size of π/p, on which the interval rests

    # Of each test of the log itself: the propensities, a reward leak, drift and the loggers.
    false_alarm_rate: float = 1e-4


THRESHOLDS = DiagnosticThresholds()


class Finding(NamedTuple):
    check: str  # its name in docs/method.md
    note: str
    is_disqualifying: bool = True  # whether it makes the result unsupported


def is_supported(findings: Iterable[Finding]) -> bool:
    return not any(finding.is_disqualifying for finding in findings)


class WeakAction(NamedTuple):
    label: Any
    target_share: float
    cause: str


IN_SAMPLE_POLICY = Finding(
    "in-sample policy",
    "The policy was fitted to these rows, so the estimate is biased upwards. Evaluate it on "
    "held-out rows, or learn it with evaluate_learner.",
)
IN_SAMPLE_SCORES = (
    "The model was fitted to these rows, so its ranking looks better than it is. Pass its "
    "held_out_effects_, or other rows."
)
MISSING_MINORITY_ROWS = Finding(
    "propensities",
    "The propensities contradict the logged actions: those above 1/2 imply more rows of other "
    "actions than the log has. Pass each row's probability of the action that it logged, not the "
    "probability of treatment. Or restore any lost rows, or omit the propensities.",
)
DRIFT = Finding(
    "drift",
    "Both the actions and the rewards have a trend along the row order, so time may be an "
    "unobserved confounder. Add the time to the contexts as a number, or shuffle the rows if their "
    "order has no meaning.",
)
DUPLICATED_ROWS = Finding(
    "duplicates",
    "The log has duplicated rows. Each set of identical rows is one cluster in the interval. "
    "Remove the duplicates, or pass clusters.",
    False,
)
POOLED_LOGGERS = Finding(
    "loggers",
    "Some loggers never take some actions, so the propensities of their mixture are estimated from "
    "the contexts. This assumes that the reward does not depend on the logger.",
    False,
)
CONFOUNDING_LOGGERS = Finding(
    "loggers",
    "Some loggers never take some actions, and the reward depends on the logger, so they cannot be "
    "pooled. Restrict the log to the loggers that take the policy's actions.",
)
OVERLAP_REMEDY = Finding(
    "overlap",
    'target="overlap" (--target overlap) estimates the effect where both actions were logged.',
    False,
)
GROUP_BY_CONTEXTS = Finding(
    "third action",
    "With a third action, a row's propensity does not give that of the other group, so both groups "
    "are weighted to the contexts of the target rows.",
    False,
)


def describe_non_overlap(fractions: Mapping[Any, float], is_partial: bool) -> list[Finding]:
    """`fractions` is by label, or has the key None. `is_partial`: some mass has cancelled."""
    subject = "the decisions that differ" if is_partial else "decisions"
    ranked = sorted(fractions.items(), key=lambda item: -item[1])[:MAX_ACTIONS_DESCRIBED]
    return [
        Finding(
            "overlap",
            f"{'An action' if label is None else f'The action {label!r}'} lacks support: on at "
            f"least {fraction:.1%} of {subject} it is taken in contexts where it was never logged "
            "(no overlap).",
        )
        for index, (label, fraction) in enumerate(ranked)
        if not index or fraction > MIN_REPORTED_SHARE
    ]


def describe_weak_actions(actions: list[WeakAction]) -> list[Finding]:
    """`actions` is in order of decreasing target share."""
    notes = [
        f"The action {label!r} ({share:.1%} of the policy) lacks support: {cause}."
        for label, share, cause in actions[:MAX_ACTIONS_DESCRIBED]
    ]
    if others := actions[MAX_ACTIONS_DESCRIBED:]:
        names = format_names((action.label for action in others), 8)
        share = sum(action.target_share for action in others)
        notes.append(f"The actions {names} ({share:.1%} together) also lack support.")
    is_large = bool(sum(action.target_share for action in actions) > THRESHOLDS.max_weak_share)
    return [Finding("weak actions", note, is_large) for note in notes]


def describe_small_sample(effective_size: float) -> Finding:
    return Finding(
        "effective sample size",
        f"The effective sample size is {effective_size:.1f}, below the minimum of "
        f"{THRESHOLDS.min_effective_size:g}.",
    )


def describe_unlogged_actions(probability: float) -> Finding:
    return Finding(
        "unlogged actions",
        f"{probability:.4%} of the policy's probability is on actions without logged rows. It was "
        "redistributed to the other actions, and the interval widened.",
        False,
    )


def describe_uncertified_weights(labels: list[Any]) -> Finding:
    note = f"Gradient descent left uncertified weights for {format_names(labels)}."
    return Finding("certificate", note, False)


def describe_excess(label: Any, mean_inverse: float) -> Finding:
    return Finding(
        "propensities",
        f"The propensities contradict the logged actions: {label!r} is too frequent in the log or "
        f"in part of it (its mean of 1/p is {mean_inverse:.3f} overall; at most 1 is expected). "
        "Either other actions lost rows (a sample-ratio mismatch), or the propensities are not "
        "each row's probability of the action that it logged. Restore the rows, or correct or omit "
        "the propensities.",
    )


def describe_empty_contexts(names: list[str], is_disqualifying: bool) -> Finding:
    return Finding(
        "empty contexts",
        f"The contexts {format_names(names)} are missing on every row, so they are not adjusted "
        "for. Restore their values, or remove them from the contexts.",
        is_disqualifying,
    )


def describe_reward_leak(feature_name: str) -> Finding:
    return Finding(
        "reward leak",
        f"The reward is a function of the context {feature_name!r}, which was probably recorded "
        "after the action. Remove it from the contexts.",
    )


def describe_dominant_cluster(fraction: float) -> Finding:
    return Finding(
        "dominant cluster",
        f"One cluster holds {fraction:.0%} of the rows or of the weight, so the variance between "
        "clusters cannot be estimated. Check for a placeholder id, or evaluate that cluster "
        "separately.",
    )


def describe_missing_rewards(name: Any, count: int, problem: str | None) -> Finding:
    note = f"{name!r} is missing in {count:,} rows. "
    if problem:
        note += f"The observed rows cannot represent them: {problem}."
    else:
        note += (
            "The observed rows are weighted to represent them, which assumes that a gap depends "
            "only on the contexts and the action."
        )
    return Finding("missing rewards", note, bool(problem))


def describe_population(count: int, problem: str | None) -> Finding:
    note = f"The estimate is for a population that a table of {count:,} rows was sampled from."
    if problem:
        note = f"The log cannot represent the population of {count:,} rows: {problem}."
    return Finding("population", note, bool(problem))


def describe_cap(name: Any, quantile: float, value: float) -> Finding:
    return Finding(
        "cap",
        f"{name!r} is capped at {value:,.6g}, its {100 * quantile:g}% quantile in the log. All "
        "figures are for the capped metric, so they omit any change above the cap.",
        False,
    )


def describe_clipping(fraction: float) -> Finding:
    note = f"The importance ratio π/p was clipped or shrunk on {fraction:.2%} of rows."
    return Finding("clipping", note, False)


def describe_extrapolation(labels: list[Any], probability: float) -> Finding:
    return Finding(
        "unlogged actions",
        f"{probability:.2%} of the policy's probability is on actions that were never logged "
        f"({format_names(labels, 5)}). Their reward is an extrapolation from action_features, and "
        "the interval is widened by that share of the rewards' range.",
        probability > THRESHOLDS.max_extrapolated_share,
    )


def describe_few_agreeing_rows(effective_size: float) -> Finding:
    return Finding(
        "effective sample size",
        f"The ratios π/p have an effective sample size of {effective_size:.1f}, too small to "
        "measure the bias of pooling actions. The value is an extrapolation from similar actions.",
    )
