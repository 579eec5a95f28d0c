"""Conversion of --policy arguments to policies."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from balancing.api.storage import load_policy
from balancing.data.columns import match_columns
from balancing.data.log import Log
from balancing.data.policy import CONSTANT_POLICY_PREFIX
from balancing.errors import InputError
from balancing.io.vw.read import POLICY_HINT


def parse_named_policies(arguments: list[str]) -> dict[str, str]:
    """Parse "[NAME=]POLICY" arguments. An unnamed policy is its own name."""
    pairs = [
        entry.split("=", 1)
        if "=" in entry and not entry.startswith(CONSTANT_POLICY_PREFIX)
        else [entry, entry]
        for entry in arguments
    ]
    policies = dict(pairs)
    if len(policies) < len(pairs):
        raise InputError("Two policies have the same name. Name each, as in --policy 'new=pi_*'.")
    return policies


def _is_builtin_policy(argument: str) -> bool:
    return argument == "uniform" or argument.startswith(CONSTANT_POLICY_PREFIX)


def list_policy_paths(arguments: Iterable[str]) -> list[Path]:
    """Return the policy files among `arguments`, which no output may overwrite."""
    paths = (Path(each) for each in arguments if not _is_builtin_policy(each))
    return [path for path in paths if path.is_file()]


def resolve_policy_argument(log: Log, argument: str) -> Any:
    """Return the policy saved in the file `argument`, or else `argument`, for `evaluate`.

    A column takes precedence over a file of the same name.
    """
    column_names = [] if log.table is None else log.table.names
    if _is_builtin_policy(argument) or match_columns(argument, column_names):
        return argument
    if list_policy_paths([argument]):
        if not hasattr(policy := load_policy(argument), "predict_proba"):
            raise InputError(
                f"{argument} has an EffectModel, not a policy. Pass it to `uplift --scores`."
            )
        return policy
    if argument.lower().endswith(".json"):
        raise InputError(
            f"--policy is {argument!r}, but there is no such file. "
            "Write one with `balancing learn --save`."
        )
    if argument in map(str, log.labels):
        raise InputError(
            f"--policy is {argument!r}, which is an action and not a column. "
            f"To take it on every row, pass {CONSTANT_POLICY_PREFIX + argument!r}."
        )
    if not column_names:
        raise InputError(f"--policy is {argument!r}, but this log has no columns. {POLICY_HINT}")
    return argument
