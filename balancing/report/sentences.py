"""A decision in sentences, shared by the terminal, the notebook and the report."""

from collections import defaultdict
from typing import Any

import pandas as pd

from balancing.decision.contrast import Contrast, Verdict
from balancing.decision.ranking import DEFAULT_POLICY_NAME, Decision
from balancing.inference.heterogeneity import EqualityTest
from balancing.inference.sensitivity import Sensitivity
from balancing.io.numbers import BOOLEAN_VALUES
from balancing.report.text import (
    choose_decimal_places,
    format_at_result_precision,
    format_percentages,
    format_with_interval,
)
from balancing.result import Result

HEADLINES = {
    Verdict.BETTER: "{name} is better than {baseline} on {metric}",
    Verdict.WORSE: "{name} is worse than {baseline} on {metric}",
    Verdict.INCONCLUSIVE: "{name} is not significantly different from {baseline} on {metric}",
    Verdict.HARMS_GUARDRAIL: "{name} harms {guardrails}, compared with {baseline}",
    Verdict.UNSUPPORTED: "The log has insufficient support to compare {name} with {baseline}",
    Verdict.NO_INTERVAL: "{name} cannot be tested against {baseline}: {estimator} has no interval",
}
VERDICT_LABELS = {
    Verdict.INCONCLUSIVE: "not significant",
    Verdict.UNSUPPORTED: "insufficient support",
}
GUARDRAIL_LABELS = VERDICT_LABELS | {
    Verdict.BETTER: "no significant harm",
    Verdict.INCONCLUSIVE: "no significant harm",
    Verdict.WORSE: "significantly harmed",
}


def describe_verdict(verdict: Verdict, is_guardrail: bool = False) -> str:
    """Return `verdict` in at most three words."""
    return (GUARDRAIL_LABELS if is_guardrail else VERDICT_LABELS).get(verdict, verdict.value)


def name_action(result: Result, label: Any) -> str:
    """Return the label, after the name of its column if it means nothing alone, as 1 or "yes"."""
    text = str(label)
    is_word = any(map(str.isalpha, text)) and text.lower() not in BOOLEAN_VALUES
    return text if is_word else f"{result.log.action_name} = {text}"


def name_sides(decision: Decision) -> tuple[str, str]:
    """Return the names of the top candidate and of the baseline."""
    names, result = (decision.top_candidate.name, decision.baseline_name), decision.result
    first, second = (
        str(name) if result.effect is None else name_action(result, name) for name in names
    )
    return first, second


def describe_target(result: Result) -> str:
    assert result.effect is not None
    names = {"overlap": "the overlap population", "population": "the given population"}
    return names.get(result.effect.target, f"{result.effect.target} rows")


def describe_segment_test(test: EqualityTest | None) -> str:
    if test is None:
        return ""
    return (
        f"Test that the segments are equal: χ² = {test.statistic:.1f} with "
        f"{test.degrees_of_freedom} df, p = {test.p_value:.2g}."
    )


def format_leaves(leaves: pd.DataFrame) -> list[str]:
    """Return each rule of a tree, with its effect on the held-out rows."""
    lines = []
    for leaf in leaves.itertuples():
        effect = "insufficient support"
        if leaf.supported:
            effect = format_with_interval(leaf.effect, (leaf.low, leaf.high), "+")
        lines.append(f"{leaf.rule}; held out, {leaf.treatment} against {leaf.control}: {effect}")
    return lines


def format_headline(decision: Decision) -> str:
    """State the decision in one clause, without a full stop."""
    top_candidate, count = decision.top_candidate, len(decision.candidates)
    template = HEADLINES[decision.verdict]
    if count > 1 and decision.verdict in (Verdict.WORSE, Verdict.INCONCLUSIVE):
        template = "None of {count} candidates is significantly better than {baseline} on {metric}"
    elif count > 1 and decision.verdict is Verdict.HARMS_GUARDRAIL:
        template = "No candidate is recommended: " + template
    elif decision.result.data.is_in_sample:
        template = "{name} cannot be compared with {baseline} on its training rows"
    name, baseline = name_sides(decision)
    is_unnamed = top_candidate.name == DEFAULT_POLICY_NAME and template.startswith("{name}")
    return template.format(
        name=name.capitalize() if is_unnamed else name,
        baseline=baseline,
        metric=top_candidate.primary.metric.name,
        estimator=decision.result.estimator.name,
        guardrails=" and ".join(
            str(each.metric.name)
            for each in top_candidate.guardrails
            if each.verdict is Verdict.WORSE
        ),
        count=count,
    )


def describe_recommendation(decision: Decision) -> str:
    """Say what follows from the verdict, and how many other candidates share it."""
    top_candidate, candidates = decision.top_candidate, decision.candidates
    if decision.verdict is Verdict.UNSUPPORTED:
        return "The estimates are unreliable, so nothing is recommended."
    if len(candidates) > 1:
        if decision.recommended is None:
            return f"The figures are those of the highest-ranked candidate, {top_candidate.name}."
        better_count = sum(each.verdict is Verdict.BETTER for each in candidates)
        if better_count == 1:
            return f"It is the only one of {len(candidates)} candidates that qualifies."
        return (
            f"{better_count} of {len(candidates)} candidates qualify, and this one has the best "
            "estimate. They are not tested against each other."
        )
    return {
        Verdict.BETTER: "The improvement is statistically significant.",
        Verdict.WORSE: "The loss is statistically significant.",
        Verdict.INCONCLUSIVE: "The interval includes both a gain and a loss.",
        Verdict.HARMS_GUARDRAIL: "A significant harm to a guardrail rules it out.",
        Verdict.NO_INTERVAL: "Use an estimator with an interval, such as FCB.",
    }[decision.verdict]


def describe_difference(contrast: Contrast, includes_lift: bool = True) -> str:
    """Return the difference per decision, followed by the lift where it is defined."""
    difference = f"{format_with_interval(*contrast.difference[:2], '+')} per decision"
    if includes_lift and contrast.lift is not None:
        return f"{difference}, a relative change of {format_percentages(*contrast.lift)}"
    return difference


def describe_guardrail(contrast: Contrast, includes_lift: bool = True) -> str:
    """State a guardrail's verdict, with its worst case if harm is not ruled out."""
    sentence = f"Guardrail {contrast.metric.name}: {describe_verdict(contrast.verdict, True)}"
    if contrast.verdict is not Verdict.INCONCLUSIVE:
        return f"{sentence}, {describe_difference(contrast, includes_lift)}."
    decimal_places = choose_decimal_places(*contrast.difference[:2])
    sentence += f", but at worst {contrast.worst_case:+,.{decimal_places}f} per decision"
    if includes_lift and contrast.lift is not None:
        sentence += f" ({contrast.lift.interval[contrast.metric.minimize]:+,.1%})"
    return f"{sentence}."


def describe_level(decision: Decision) -> str:
    """State the confidence level, and the number of comparisons that it covers."""
    level, count = f"{100 * decision.result.level:g}%", decision.comparison_count
    scope = ", valid at every look" * decision.result.confidence.is_sequential
    if count == 1:
        return f"Ranges are {level} confidence intervals{scope}."
    differences = "both differences" if count == 2 else f"all {count} differences"
    return f"The intervals of {differences} hold together with {level} confidence{scope}."


def collect_notes(decision: Decision) -> list[str]:
    """Return each distinct note once, after the policies and metrics that it is limited to."""
    sources = defaultdict[str, list[tuple[str, str]]](list)
    for name, results in decision.results.items():
        for result in results:
            for note in result.notes:
                sources[note].append((str(name), str(result.metric)))
    for (
        candidate
    ) in decision.candidates:  # a difference can lack overlap although neither side does
        for contrast in candidate.contrasts:
            if contrast.baseline and contrast.result.supported and contrast.baseline.supported:
                for finding in contrast.score.overlap.findings:
                    sources[finding.note].append((str(candidate.name), str(contrast.metric.name)))
    totals = len(decision.results), len(decision.top_candidate.contrasts)
    notes = []
    for note, pairs in sources.items():
        groups = (dict.fromkeys(names) for names in zip(*pairs, strict=True))
        scopes = [", ".join(g) for g, total in zip(groups, totals, strict=True) if len(g) < total]
        notes.append(f"{' on '.join(scopes)}: {note}" if scopes else note)
    return notes


def describe_robustness(contrast: Contrast, sensitivity: Sensitivity) -> str:
    """State the strength of hidden confounding that would overturn the verdict."""
    sentence = (
        f"A hidden confounder must explain {sensitivity.robustness_value:.1%} of the residual "
        f"variance of both {contrast.metric.name} and the weights to move the difference to zero"
    )
    if contrast.verdict is not Verdict.INCONCLUSIVE:
        sentence += f", and {sensitivity.interval_robustness_value:.1%} to make it insignificant"
    if contrast.result.log.has_propensities:
        return f"{sentence}. This matters only if the logged propensities are wrong."
    strengths = sensitivity.contexts["strength"].dropna()
    if strengths.empty:
        return f"{sentence}."
    name, strength = strengths.index[0], strengths.iloc[0]
    return f"{sentence}. The strongest recorded context, {name}, explains {strength:.1%}."


def format_estimate(result: Result) -> str:
    """State the value and the gain, with their intervals."""
    name = f"{100 * result.level:g}% {'sequential ' * result.confidence.is_sequential}interval"
    if (effect := result.effect) is not None:
        value = format_with_interval(
            result.value, result.interval, "" if result.is_risk_ratio else "+"
        )
        value = value.replace(" (", f" ({name} ")
        treatment, control = (
            repr(label) if (text := name_action(result, label)) == label else text
            for label in effect[:2]
        )
        subject = "ratio" if result.is_risk_ratio else "average effect"
        target = describe_target(result)
        return f"The {subject} of {treatment} against {control} on {target} is {value}."
    value = format_with_interval(result.value, result.interval).replace(
        " (", f" per decision ({name} "
    )
    gain = format_with_interval(result.gain.value, result.gain.interval, "+")
    logged_value = format_at_result_precision(result.logged_value, result)
    return (
        f"The policy's estimated value is {value}, "
        f"a gain of {gain} over the logging policy's {logged_value}."
    )


def format_conclusion(decision: Decision) -> str:
    """State the verdict on one policy or effect, to follow `format_estimate`."""
    result, verdict = decision.result, decision.top_candidate.primary.verdict
    if result.data.is_in_sample:
        return "The evaluation is in-sample, so the estimate is unreliable."
    if verdict is Verdict.UNSUPPORTED:
        subject = "policy" if result.effect is None else "effect"
        return (
            f"The log has insufficient support for this {subject}, so the estimate is unreliable."
        )
    if verdict is Verdict.NO_INTERVAL:
        return (
            f"{result.estimator.name} has no valid confidence interval, "
            "so the gain cannot be tested."
        )
    if result.effect is not None:
        negation = "not " if verdict is Verdict.INCONCLUSIVE else ""
        return f"Support is sufficient, and the effect is {negation}significant."
    if verdict is Verdict.INCONCLUSIVE:
        return "Support is sufficient, but the gain is not statistically significant."
    return f"Support is sufficient, and this policy is {verdict} than the logging policy."
