"""The table of `evaluate_scores` as text."""

import pandas as pd

from balancing.report.text import (
    DisplayTable,
    format_paragraphs,
    format_table,
    format_with_interval,
)


def describe_scores(table: pd.DataFrame) -> list[str]:
    """Return a verdict on each score's AUTOC, what the intervals are, and the notes."""
    sentences = []
    for row in table[table["statistic"] == "AUTOC"].itertuples():
        verdict = "does not rank the effects significantly better than"
        if row.low > 0 or row.high < 0:
            verdict = f"ranks the effects {'better' if row.low > 0 else 'worse'} than"
        verdict = verdict if row.supported else "has insufficient support for a comparison with"
        sentences.append(f"{row.score} {verdict} random targeting.")
    level = f"Ranges are {100 * table.attrs['level']:g}% confidence intervals, each by itself."
    return [*sentences, level, *table.attrs["notes"]]


def build_score_table(table: pd.DataFrame) -> DisplayTable:
    baseline = table["baseline"].iloc[0]
    rows = [
        [
            str(row.score),
            row.statistic,
            format_with_interval(row.value, (row.low, row.high), "+"),
            "-"
            if row.score == baseline
            else format_with_interval(
                row.difference, (row.difference_low, row.difference_high), "+"
            ),
        ]
        for row in table.itertuples()
    ]
    width = 4 if table["score"].nunique() > 1 else 3
    header = ["score", "statistic", "value", f"minus {baseline}"]
    return DisplayTable(header[:width], [row[:width] for row in rows], label_column_count=2)


def format_scores(table: pd.DataFrame) -> str:
    return (
        f"{format_paragraphs(*describe_scores(table))}\n\n{format_table(build_score_table(table))}"
    )
