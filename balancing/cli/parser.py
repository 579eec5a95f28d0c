"""The commands and their options. Imports no numerical library, so that --help is fast."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from balancing import __version__
from balancing.cli.log_arguments import LIST_KEYWORDS, add_log_options, resolve_log_arguments
from balancing.cli.policy_parser import add_policy_commands
from balancing.errors import redact_urls

ESTIMATORS = (
    "fcb",
    "fcb-blind",
    "fcb-paper",
    "cb",
    "ips",
    "snips",
    "dm",
    "dr",
    "sndr",
    "switch-dr",
    "shrinkage-dr",
)
SOLVERS = ("auto", "osqp", "newton", "gradient", "clarabel")
MAX_SEED = 2**31 - 1
EXAMPLE_LOG_ARGUMENTS = "log.csv --contexts 'x*' --action action --reward reward"
ESTIMATOR_HELP = f"one of {', '.join(ESTIMATORS)}; default: fcb"
WEIGHTS_HELP = "write each row's weight, as CSV or Parquet"
JSON_HELP = "print one JSON object and nothing else"
POLICY_HELP = (
    "columns of probabilities by pattern ('pi_*', where * is the action), a column of chosen "
    "actions, a saved policy (FILE.json), 'uniform' or 'always:ACTION'"
)


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def parse_seed(text: str) -> int:
    if not text.isdecimal() or int(text) > MAX_SEED:
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer from 0 to {MAX_SEED}")
    return int(text)


def parse_named_estimator(text: str) -> tuple[str | None, str]:
    """Parse "[NAME=]ESTIMATOR" as (name or None, estimator)."""
    name, _, estimator = text.rpartition("=")
    if estimator.lower() not in ESTIMATORS:
        raise argparse.ArgumentTypeError(
            f"invalid choice: {estimator!r} (choose from {', '.join(ESTIMATORS)})"
        )
    return name or None, estimator.lower()


def parse_limit(text: str) -> tuple[float, bool]:
    """Parse "0.01", "5x" or "25%" as (number, whether it is relative to uniform weights)."""
    number = float(text[:-1] if (is_relative := text.endswith(("x", "%"))) else text)
    return number / (100 if text.endswith("%") else 1), is_relative


class _RedactingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact_urls(message))  # it may quote any argument


def _add_command(commands: Any, name: str, summary: str, example: str) -> argparse.ArgumentParser:
    return commands.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + ".",
        epilog=f"example:\n  balancing {name} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def _add_output_options(command: argparse.ArgumentParser) -> Any:
    add_option = command.add_argument_group("output").add_argument
    add_option("--level", type=float, default=0.95, help="confidence level; default: 0.95")
    add_option("--json", action="store_true", help=JSON_HELP)
    add_option("--report", metavar="FILE.html", help="write a self-contained HTML report")
    return add_option


def _add_estimator_option(command: argparse.ArgumentParser) -> None:
    keywords: dict[str, Any] = {"type": str.lower, "choices": ESTIMATORS, "metavar": "NAME"}
    command.add_argument("--estimator", default="fcb", help=ESTIMATOR_HELP, **keywords)


def _add_seed_option(command: argparse.ArgumentParser, subject: str) -> None:
    command.add_argument("--seed", type=parse_seed, default=0, help=f"of {subject}; default: 0")


def _add_constraint_options(command: argparse.ArgumentParser, title: str) -> None:
    add_option = command.add_argument_group(title).add_argument
    add_option(
        "--max-weight",
        type=parse_limit,
        metavar="W",
        help="such as 0.01, or 5x for 5 times uniform",
    )
    add_option("--min-weight", type=parse_limit, metavar="W", help="such as 0.0001, or 0.1x")
    add_option(
        "--min-effective-size",
        type=parse_limit,
        metavar="N",
        help="such as 200, or 25%% of the rows",
    )
    add_option("--exact-balance", nargs="*", metavar="NAME", help="on these contexts; default: all")
    add_option(
        "--balance-within", type=float, metavar="D", help="maximum standardised mean difference"
    )


def _add_estimation_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--by", metavar="COLUMN", help="also estimate within each of its levels")
    command.add_argument(
        "--sequential", action="store_true", help="intervals that hold at every look at the log"
    )
    command.add_argument(
        "--cap", type=float, metavar="Q", help="cap the first reward at a quantile, such as 0.99"
    )
    command.add_argument(
        "--ratio",
        nargs=2,
        metavar=("NUMERATOR", "DENOMINATOR"),
        help="make the ratio of two columns' means the primary metric",
    )
    command.add_argument(
        "--population", metavar="FILE", help="the contexts of another population to estimate for"
    )
    _add_seed_option(command, "the folds and the models")
    add_option = command.add_argument_group("balancing").add_argument
    add_option("--solver", type=str.lower, choices=SOLVERS, help="default: auto")
    add_option("--lam", type=float, help="L2 penalty on the weights; default: chosen from the data")
    add_option(
        "--moments", choices=("linear", "squares", "products", "kernel"), help="default: linear"
    )
    _add_constraint_options(command, "constraints on each action's weights, which sum to 1")
    dask_group = command.add_argument_group("several files, which Dask reads block by block")
    add_option = dask_group.add_mutually_exclusive_group().add_argument
    add_option("--scheduler", metavar="ADDRESS", help="of a Dask cluster; default: run locally")
    add_option("--in-memory", action="store_true", help="load them into memory instead")


def _add_action_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--treatment", required=True, metavar="ACTION", help="a logged action")
    command.add_argument(
        "--control", required=True, metavar="ACTION", help="the action it replaces"
    )


def _add_uplift_options(command: argparse.ArgumentParser) -> None:
    add_log_options(command)
    _add_action_options(command)
    command.add_argument(
        "--scores",
        metavar="NAME",
        help="columns of predicted effects, or saved models (FILE.json), to validate; the last is "
        "the baseline. Without them, or with --save or --output, a model is fitted",
        **LIST_KEYWORDS,
    )
    _add_seed_option(command, "the folds and the models")
    add_option = _add_output_options(command)
    add_option("--save", metavar="FILE.json", help="write the model, for apply")
    add_option("--output", "-o", metavar="FILE", help="write each row's held-out effect")


def _add_calibrate_options(command: argparse.ArgumentParser) -> None:
    add_option = command.add_argument
    add_option("sample", metavar="SAMPLE", nargs="+", help="a table with a row for each respondent")
    add_option(
        "--margins",
        required=True,
        metavar="FILE",
        help="a JSON object, a table with the header column,level,value, or the population's rows",
    )
    names: dict[str, Any] = {"metavar": "NAME", "default": [], **LIST_KEYWORDS}
    add_option("--columns", help="of the population's rows; default: all", **names)
    add_option("--base-weights", metavar="COLUMN", help="design weights; default: equal")
    add_option("--raking", action="store_true", help="minimise the entropy distance")
    add_option("--solver", type=str.lower, choices=SOLVERS, default="auto", help="default: auto")
    add_option("--encoding", help="of text files; default: detect")
    add_option("--sheet", metavar="NAME", help="of the sample; default: the one with the columns")
    _add_constraint_options(command, "constraints on the weights, which sum to 1")
    add_option = command.add_argument_group("output").add_argument
    add_option("--weights", metavar="FILE", help=WEIGHTS_HELP)
    add_option("--keep", help="columns to copy beside the weights, such as an id", **names)
    add_option("--json", action="store_true", help=JSON_HELP)
    add_option("--report", metavar="FILE.html", help="write a self-contained HTML report")


def build_parser() -> argparse.ArgumentParser:
    parser = _RedactingParser(
        prog="balancing",
        description="Off-policy evaluation: estimate a policy's value from logged decisions.",
        epilog="examples:\n  balancing demo\n"
        f"  balancing evaluate {EXAMPLE_LOG_ARGUMENTS} --policy 'pi_*'",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"balancing {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    demo = _add_command(
        commands, "demo", "evaluate a policy whose true value is known", "--save log.csv"
    )
    demo.add_argument(
        "--save", metavar="FILE", help="write the demo's log, to try other commands on"
    )
    _add_seed_option(demo, "the simulated log, the folds and the models")
    _add_output_options(demo)

    evaluate = _add_command(
        commands,
        "evaluate",
        "estimate a policy's value",
        f"{EXAMPLE_LOG_ARGUMENTS} --policy 'pi_*'",
    )
    add_log_options(evaluate)
    evaluate.add_argument("--policy", required=True, help=POLICY_HELP)
    _add_estimator_option(evaluate)
    _add_estimation_options(evaluate)
    _add_output_options(evaluate)("--weights", metavar="FILE", help=WEIGHTS_HELP)

    example = (
        f"{EXAMPLE_LOG_ARGUMENTS} \\\n    --policy 'new=pi_*' old=uniform --estimator fcb snips"
    )
    compare = _add_command(commands, "compare", "compare policies and estimators", example)
    add_log_options(compare)
    compare.add_argument(
        "--policy", required=True, metavar="[NAME=]POLICY", help=POLICY_HELP, **LIST_KEYWORDS
    )
    compare.add_argument("--baseline", metavar="NAME", help="reference policy; default: the last")
    compare.add_argument(
        "--estimator",
        type=parse_named_estimator,
        metavar="[NAME=]ESTIMATOR",
        help=f"{ESTIMATOR_HELP}. The first decides",
        **LIST_KEYWORDS,
    )
    _add_estimation_options(compare)
    _add_output_options(compare)

    example = f"{EXAMPLE_LOG_ARGUMENTS} \\\n    --treatment email --control none --by region"
    effect = _add_command(
        commands, "effect", "estimate one action's effect against another", example
    )
    add_log_options(effect)
    _add_action_options(effect)
    effect.add_argument(
        "--scale", choices=("difference", "ratio"), default="difference", help="default: difference"
    )
    effect.add_argument(
        "--target",
        choices=("all", "treated", "control", "overlap"),
        default="all",
        help="the rows to average the effect over; default: all",
    )
    _add_estimator_option(effect)
    _add_estimation_options(effect)
    _add_output_options(effect)(
        "--weights", metavar="FILE", help=f"{WEIGHTS_HELP}; controls are negative"
    )

    example = f"{EXAMPLE_LOG_ARGUMENTS} \\\n    --treatment email --control none --save model.json"
    summary = "predict each row's effect, and validate uplift scores"
    _add_uplift_options(_add_command(commands, "uplift", summary, example))
    example = "survey.csv --margins margins.csv --weights weights.csv"
    summary = "weight a sample to known margins"
    _add_calibrate_options(_add_command(commands, "calibrate", summary, example))

    add_policy_commands(partial(_add_command, commands), _add_output_options)

    reproduce = _add_command(
        commands, "reproduce", "rerun the papers' experiments", "fig3 --reps 10"
    )
    reproduce.add_argument("experiment", choices=("table1", "table2", "fig2", "fig3", "poem"))
    reproduce.add_argument(
        "--reps", type=parse_positive_integer, help="replications per setting; default: the paper's"
    )
    reproduce.add_argument(
        "--data", type=Path, metavar="DIR", help="the data sets; default: OpenML"
    )
    reproduce.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw fig2 or fig3 to a .png, .svg or .pdf file"
    )
    reproduce.add_argument("--json", action="store_true", help=JSON_HELP)
    return parser


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Parse a command line, or exit with a usage error."""
    parser = build_parser()
    options = parser.parse_args(arguments)
    if "log" in options:
        resolve_log_arguments(parser, options)
    return options
