"""The reports that have no decision: of a calibration, and of uplift scores."""

import pandas as pd

from balancing._arrays import Floats
from balancing.report import calibration, plots, uplift
from balancing.report.page import create_environment, render_data_uri
from balancing.report.text import DisplayTable


def render_calibration_page(weights: Floats, balance: pd.DataFrame, binding: list[str]) -> str:
    return _render_summary(
        "Calibration to known margins",
        calibration.describe_calibration(weights, binding),
        calibration.build_margin_table(balance),
        {"The distribution of the weights": render_data_uri(plots.calibration_weights, weights)},
    )


def render_uplift_page(table: pd.DataFrame) -> str:
    return _render_summary(
        "Uplift scores against random targeting",
        uplift.describe_scores(table),
        uplift.build_score_table(table),
        {
            "The gain from treating the first rows by each score": render_data_uri(
                plots.uplift, table
            )
        },
    )


def _render_summary(
    title: str, sentences: list[str], table: DisplayTable, images: dict[str, str]
) -> str:
    template = create_environment().get_template("summary.html")
    return template.render(title=title, paragraphs=sentences, table=table, images=images)
