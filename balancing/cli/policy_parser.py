"""The options of the commands that learn and apply policies. Imports no numerical library."""

from argparse import ArgumentParser
from collections.abc import Callable
from typing import Any

from balancing.cli.log_arguments import LIST_KEYWORDS, add_log_options

LEARNERS = ("norm-poem", "poem", "tree")


def add_policy_commands(
    add_command: Callable[[str, str, str], ArgumentParser],
    add_output_options: Callable[[ArgumentParser], Any],
) -> None:
    """Add the commands. `add_command` takes a name, a summary and an example."""
    example = (
        "log.csv --contexts 'x*' --learner tree --max-depth 2 \\\n"
        "    --cost email=0.05 --budget 0.01 --save policy.json"
    )
    learn = add_command("learn", "learn a policy, and evaluate it on held-out rows", example)
    _add_learn_options(learn, add_output_options)
    example = "policy.json customers.csv --keep customer_id --output decisions.csv"
    _add_apply_options(
        add_command("apply", "choose actions or predict effects for new rows", example)
    )
    example = "log.csv --contexts 'x*' --scores uplift --cost email=0.05"
    _add_budget_options(add_command("budget", "estimate the gain at each budget", example))


def _add_learn_options(
    command: ArgumentParser, add_output_options: Callable[[ArgumentParser], Any]
) -> None:
    add_log_options(command)
    add_option = command.add_argument_group("learning").add_argument
    add_option(
        "--learner",
        type=str.lower,
        choices=LEARNERS,
        default="norm-poem",
        help="default: norm-poem",
    )
    add_option("--max-depth", type=int, metavar="N", help="of a tree; default: 2")
    add_option(
        "--min-samples-leaf", type=int, metavar="N", help="of a tree; default: 2%% of the decisions"
    )
    add_option("--budget", type=float, help="a tree's maximum mean --cost per decision")
    add_option(
        "--baseline",
        metavar="POLICY",
        help="what the verdict is against: 'logging', 'random' at the same cost, or as evaluate's "
        "--policy; default: random with --budget, otherwise logging",
    )
    add_option(
        "--holdout",
        type=float,
        default=0.5,
        metavar="FRACTION",
        help="fraction of rows held out for evaluation; default: 0.5",
    )
    add_option("--seed", type=int, default=0, help="of the split and the learner; default: 0")
    add_output_option = add_output_options(command)
    add_output_option(
        "--save", metavar="FILE.json", help="write the policy, for apply and evaluate"
    )
    add_output_option(
        "--output", "-o", metavar="FILE", help="write each row's action probabilities"
    )


def _add_apply_options(command: ArgumentParser) -> None:
    add_option = command.add_argument
    add_option("policy", metavar="POLICY.json", help="from learn --save or uplift --save")
    add_option(
        "rows", metavar="ROWS", nargs="+", help="tables with the contexts that the policy uses"
    )
    add_option("--output", "-o", required=True, metavar="FILE", help="CSV, TSV or Parquet")
    names: dict[str, Any] = {"metavar": "NAME", "default": [], **LIST_KEYWORDS}
    add_option("--keep", help="columns to copy to the output, such as an id", **names)
    add_option("--available", help="whether each action may be taken, such as 'can_*'", **names)
    add_option("--encoding", help="of text files; default: detect")
    add_option("--sheet", metavar="NAME", help="of a workbook; default: the one with the columns")


def _add_budget_options(command: ArgumentParser) -> None:
    add_log_options(command)
    add_option = command.add_argument_group("budgets").add_argument
    add_option(
        "--scores",
        required=True,
        metavar="NAME",
        help="a column of predicted effects, or a pattern such as 'score_*' of predicted rewards "
        "by action, from a model that was not fitted to this log",
    )
    add_option(
        "--control", metavar="ACTION", help="the action without a budget; default: the cheapest"
    )
    add_option(
        "--budget", type=float, help="mean costs per decision; default: 21 values", **LIST_KEYWORDS
    )
    add_option("--level", type=float, default=0.95, help="confidence level; default: 0.95")
    add_option("--json", action="store_true", help="print one JSON object and nothing else")
    add_option("--output", "-o", metavar="FILE", help="write the curve, as CSV or Parquet")
    command.set_defaults(report=None)
