"""A result's diagnostics as sentences and tables: actions, certificates, constraints and λ."""

import math
from typing import Any

import pandas as pd

from balancing.errors import format_names
from balancing.inference.balance import STAGES
from balancing.report.text import (
    DisplayTable,
    format_at_result_precision,
    format_paragraphs,
    format_table,
)
from balancing.result import Result

MAX_DISPLAYED_ACTIONS = 20
# The header and the format specification of each displayed column of `Result.diagnostics`.
DIAGNOSTIC_COLUMNS = {
    "rows": ("rows", ","),
    "policy_share": ("policy share", ".1%"),
    "effective_size": ("effective size", ",.1f"),
    "imbalance_before": ("imbalance before", ".3f"),
    "imbalance_after": ("after", ".3f"),
    "solver": ("solver", ""),
    "gap": ("gap", ".0e"),
}


def describe_certificates(result: Result) -> list[str]:
    """Return one sentence on the certificates, or none if no solver ran."""
    solved = result.diagnostics.dropna(subset="solver")
    if solved.empty:
        return []
    certified_count = int(solved["certified"].astype(bool).sum())
    return [
        f"Weight vectors certified optimal, independently of the solver: {certified_count} of "
        f"{len(solved)}. The largest duality gap is {solved['gap'].max():.0e}."
    ]


def describe_constraints(result: Result) -> list[str]:
    """Return a sentence per constraint: the actions where it binds, and its top shadow price."""
    sentences = []
    for name, prices in result.prices.groupby("constraint", sort=False):
        if prices["binds"].any():
            actions = format_names(prices["action"][prices["binds"]].tolist(), 8)
            sentences.append(
                f"{name} binds for {actions}, at a shadow price of up to "
                f"{prices['price'].max():.3g}."
            )
        else:
            sentences.append(f"{name} does not bind.")
    return sentences


def format_lambda_sensitivity(path_table: pd.DataFrame, result: Result) -> str:
    lams = *path_table["lam"].agg(["min", "max"]), result.settings["lam"]
    min_lam, max_lam, lam = (float(f"{each:.3g}") for each in lams)
    min_value, max_value = (
        format_at_result_precision(value, result)
        for value in path_table["value"].agg(["min", "max"])
    )
    return (
        f"For λ from {min_lam:,g} to {max_lam:,g}, the estimate ranges from {min_value} to "
        f"{max_value}. The reported estimate uses λ = {lam:,g}."
    )


def select_top_actions(diagnostics: pd.DataFrame) -> pd.DataFrame:
    """Keep at most MAX_DISPLAYED_ACTIONS rows: those with the largest policy share."""
    if len(diagnostics) <= MAX_DISPLAYED_ACTIONS:
        return diagnostics
    return diagnostics.nlargest(MAX_DISPLAYED_ACTIONS, "policy_share")


def build_action_table(diagnostics: pd.DataFrame) -> DisplayTable:
    """Format `diagnostics`, omitting the columns in which every value is missing."""
    displayed = diagnostics[list(DIAGNOSTIC_COLUMNS)].dropna(axis=1, how="all")

    def format_cell(column: str, value: Any) -> str:
        return "-" if pd.isna(value) else format(value, DIAGNOSTIC_COLUMNS[column][1])

    rows = [
        [str(action), *(format_cell(column, value) for column, value in row.items())]
        for action, row in displayed.to_dict("index").items()
    ]
    return DisplayTable(["action", *(DIAGNOSTIC_COLUMNS[column][0] for column in displayed)], rows)


def build_balance_table(balance: pd.DataFrame) -> DisplayTable:
    """Format the balance of an effect, for the contexts that differed most before weighting."""
    names = {"treated_mean_": "treated", "control_mean_": "control", "": "difference"}
    names["variance_ratio_"] = "variance ratio"
    headers = {
        f"{key}{stage}": f"{name} {stage}" for stage in STAGES for key, name in names.items()
    }
    displayed = balance.loc[balance["before"].abs().nlargest(MAX_DISPLAYED_ACTIONS).index.unique()]
    rows = [
        [str(name), *(f"{value:,.{0 if abs(value) >= 1000 else 2}f}" for value in values)]
        for name, *values in displayed[list(headers)].itertuples()
    ]
    return DisplayTable(["context", *headers.values()], rows)


def format_diagnostics(result: Result) -> str:
    """Return a caption, the table of diagnostics by action, and the binding constraints."""
    caption = f"{result.estimator.name} on {result.row_count:,} rows"
    if result.log.lazy:
        caption += f", in {result.pass_count} passes"
    if not math.isnan(result.effective_size):
        caption += f"; effective sample size is {result.effective_size:,.0f}"
    if result.s_hat is not None:
        caption += f"; Ŝ = {result.s_hat:.3f}"
    top_actions = select_top_actions(result.diagnostics)
    lines = [f"{caption}:", format_table(build_action_table(top_actions))]
    if omitted_count := len(result.diagnostics) - len(top_actions):
        lines.append(f"and {omitted_count:,} more actions with equal or smaller policy shares")
    return "\n".join([*lines, *map(format_paragraphs, describe_constraints(result))])
