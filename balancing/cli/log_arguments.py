"""The options that describe a log. Like `cli.parser`, imports no numerical library."""

import argparse
import math
import os
from typing import Any

LIST_KEYWORDS: dict[str, Any] = {"nargs": "+", "action": "extend"}


def parse_cost(text: str) -> tuple[str, float | str]:
    """Parse "ACTION=COST", where COST is a number or a column. The action may contain "="."""
    action, _, cost = text.rpartition("=")
    try:
        number = float(cost)
    except ValueError:
        number = None
    if not (action and cost and math.isfinite(number or 0)):
        raise argparse.ArgumentTypeError(f"{text!r} is not ACTION=COST, such as email=0.05")
    return action, cost if number is None else number


def add_log_options(command: argparse.ArgumentParser) -> None:
    """Add LOG and the options for its format, columns and metrics."""
    log_argument = command.add_argument(
        "log",
        metavar="LOG",
        nargs="+",
        help="a CSV, TSV, JSON Lines, Parquet, Excel or Vowpal Wabbit file, directory, glob "
        "pattern or URL",
    )
    log_argument.required = False  # checked by `resolve_log_arguments`
    add_option = command.add_argument_group("the log's format").add_argument
    add_option(
        "--format",
        choices=("table", "vw"),
        help="vw is Vowpal Wabbit's DSJSON, --cb or --cb_adf; default: detect",
    )
    add_option("--encoding", help="of text files; default: detect")
    add_option("--sheet", metavar="NAME", help="of a workbook; default: the one with the columns")
    _add_column_options(command.add_argument_group("the log's columns").add_argument)
    _add_metric_options(command.add_argument_group("metrics").add_argument)


def _add_column_options(add_option: Any) -> None:
    add_option(
        "--contexts",
        metavar="NAME",
        help="covariates observed before the action: names, or quoted patterns such as 'x*'; "
        "required for a table",
        **LIST_KEYWORDS,
    )
    add_option("--action", metavar="COLUMN", help="default: action")
    for name, description in {
        "--propensity": "the logging policy's probability of the logged action",
        "--cluster": "an id shared by correlated rows",
        "--sample-weight": "the inverse probability that the row was kept",
        "--counts": "the number of decisions that the row stands for",
        "--loggers": "the id of the row's logging policy",
    }.items():
        add_option(name, metavar="COLUMN", help=description)
    add_option(
        "--available",
        metavar="NAME",
        help="whether each action could be taken: a pattern such as 'can_*', or columns",
        **LIST_KEYWORDS,
    )
    add_option("--action-features", metavar="FILE", help="a table with a row for each action")


def _add_metric_options(add_option: Any) -> None:
    add_option(
        "--reward",
        metavar="COLUMN",
        help="one or more metrics, the primary one first; default: reward",
        dest="reward_groups",
        nargs="+",
        action="append",
    )
    repeatable: dict[str, Any] = {"action": "append", "default": [], "metavar": "COLUMN"}
    add_option(
        "--guardrail",
        help="a metric that must not fall, or with --minimize, rise; repeatable",
        **repeatable,
    )
    add_option("--minimize", help="a metric for which lower is better; repeatable", **repeatable)
    add_option(
        "--cost",
        type=parse_cost,
        help="an action's cost or column of costs, in the primary metric's units; repeatable",
        **repeatable | {"metavar": "ACTION=COST"},
    )
    add_option(
        "--observed",
        metavar="COLUMN",
        help="the metrics whose empty cells are missing values, or a column of whether the row's "
        "reward was recorded",
        **LIST_KEYWORDS,
    )
    add_option(
        "--reward-totals",
        action="store_true",
        help="the metrics are totals, such as clicks, to be divided by --counts",
    )
    add_option(
        "--reward-variances",
        metavar="COLUMN",
        help="with --counts, the variance within the row, for each metric and then each guardrail",
        **LIST_KEYWORDS,
    )


def _resembles_path(text: str) -> bool:
    return os.path.exists(text) or any(character in text for character in "/\\.*?")


def resolve_log_arguments(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    """Set `options.reward`, and recover a LOG that --reward took as in "--reward y log.csv"."""
    groups = options.reward_groups or []
    for group in reversed(groups):
        if not options.log and len(group) > 1:
            starts = (i for i in range(1, len(group)) if _resembles_path(group[i]))
            start = next(starts, len(group) - 1)
            options.log, group[start:] = group[start:], []
    if not options.log:
        parser.error("the following arguments are required: LOG")
    options.reward = [name for group in groups for name in group]
