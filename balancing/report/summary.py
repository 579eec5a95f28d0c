"""Decisions for the terminal and for Jupyter: one policy or effect, or several policies.

On a lazy log the lift and the robustness are omitted, since each would read the log again.
"""

from collections.abc import Sequence
from html import escape

import pandas as pd

from balancing.decision.contrast import compute_robustness, compute_segment_test
from balancing.decision.ranking import Decision, decide_results
from balancing.report import diagnostics, sentences, tables, text
from balancing.result import Result


def describe_decision(decision: Decision) -> list[str]:
    """Return the verdict, the guardrails, the notes and the robustness, a sentence each."""
    top_candidate, result = decision.top_candidate, decision.result
    is_in_memory = not result.log.lazy
    if decision.comparison_count == 1 and len(decision.results) == 1:
        lines = text.format_metric_heading(result.log.metric)
        lines += [sentences.format_estimate(result), sentences.format_conclusion(decision)]
    else:
        difference = sentences.describe_difference(top_candidate.primary, is_in_memory)
        lines = [
            f"{sentences.format_headline(decision)}. {sentences.describe_recommendation(decision)}",
            f"Difference in {text.describe_metric(result.log.metric)}: {difference}.",
            *(
                sentences.describe_guardrail(each, is_in_memory)
                for each in top_candidate.guardrails
            ),
            *[sentences.describe_level(decision)] * result.has_interval,
        ]
    lines += filter(
        None, [sentences.describe_segment_test(compute_segment_test(top_candidate.primary))]
    )
    lines += sentences.collect_notes(decision)
    if is_in_memory and (sensitivity := compute_robustness(top_candidate.primary)):
        lines.append(sentences.describe_robustness(top_candidate.primary, sensitivity))
    return lines


def build_decision_displays(decision: Decision) -> list[tuple[str, text.DisplayTable]]:
    """Return the title and the cells of each table of candidates, metrics or segments."""
    return [
        (table.title, tables.build_contrast_display(table, not decision.result.log.lazy))
        for table in tables.build_verdict_tables(decision) + tables.build_segment_tables(decision)
    ]


def _format_sections(decision: Decision, details: str) -> str:
    sections = [
        f"{text.format_paragraphs(f'{title}:')}\n{text.format_table(display)}"
        for title, display in build_decision_displays(decision)
    ]
    return "\n\n".join([text.format_paragraphs(*describe_decision(decision)), *sections, details])


def format_metric_results(results: Sequence[Result]) -> str:
    """Return the decision on one policy or effect, and the primary metric's diagnostics."""
    return _format_sections(decide_results(results), diagnostics.format_diagnostics(results[0]))


def format_comparison(decision: Decision, comparison_table: pd.DataFrame) -> str:
    """Return the decision, and the primary metric by each policy and estimator."""
    display = tables.build_comparison_display(tables.select_primary_metric(comparison_table))
    title = text.format_paragraphs(f"All estimates of {decision.result.metric}:")
    return _format_sections(decision, f"{title}\n{text.format_table(display)}")


def format_html(result: Result) -> str:
    """Return the content of the terminal's summary as HTML, with labels and notes escaped."""
    decision = decide_results([result])
    first, *others = describe_decision(decision) + diagnostics.describe_constraints(result)
    displays = [display for _, display in build_decision_displays(decision)]
    displays += [diagnostics.build_action_table(diagnostics.select_top_actions(result.diagnostics))]
    # The classes stop MathJax from typesetting labels that contain "$".
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><b>{escape(first)}</b><br>{'<br>'.join(map(escape, others))}</p>"
        f"{''.join(text.format_table(display, 'html') for display in displays)}</div>"
    )
