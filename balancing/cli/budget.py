"""`balancing budget`."""

from argparse import Namespace
from typing import Any

import pandas as pd

from balancing.api.budget import compute_budget_curve
from balancing.cli.logs import collect_costs, load_metric_logs
from balancing.cli.options import validate_outputs
from balancing.data.columns import find_columns, is_pattern
from balancing.data.log import Log
from balancing.errors import InputError
from balancing.io.write import write_table
from balancing.progress import show_progress
from balancing.report import text
from balancing.report.record import format_json


def run_command(options: Namespace) -> None:
    input_paths = validate_outputs(options, "output")
    log, *other_logs = load_metric_logs(Namespace(**vars(options) | {"cost": []}), lazy=False)
    if other_logs:
        raise InputError("budget takes one metric. Pass one --reward and no --guardrail.")
    with show_progress("Evaluating"):
        table = compute_budget_curve(
            log,
            _read_scores(log, options.scores),
            collect_costs(options) or 1.0,
            control=options.control,
            budgets=options.budget,
            level=options.level,
        )
    control = table.attrs["control"]
    if options.output:
        write_table(table, options.output, input_paths)
    if options.json:
        print(
            format_json(
                {"level": options.level, "control": control, "curve": table.to_dict("records")}
            )
        )
        return
    print(table.drop(columns="standard_error").to_string(index=False, float_format="{:.4g}".format))
    note = (
        f"The gain is per decision, over always taking {control!r} and before costs, with a "
        f"pointwise {100 * options.level:g}% interval. Scores fitted to these rows overstate it."
    )
    print("", text.format_paragraphs(note), sep="\n")


def _read_scores(log: Log, pattern: str) -> Any:
    """Return one column, or for a pattern, the columns named by what its wildcard matched."""
    if log.table is None or not log.table.names:
        raise InputError("--scores names columns, but this log has none. Pass a table.")
    matches = find_columns(pattern, log.table.names, "scores")
    frame: pd.DataFrame = log.table.read_columns(list(matches)).block[0]
    has_actions = is_pattern(pattern) and pattern not in matches
    return frame.rename(columns=matches) if has_actions else frame.iloc[:, 0]
