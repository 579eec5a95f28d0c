"""The file columns of each entry of the log's schema, and the columns of the contexts."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from balancing.data.columns import find_column, find_columns, is_pattern
from balancing.data.schema import LOG_COLUMNS
from balancing.errors import InputError, format_names

# For each schema column, its file columns, each with the name that it has in the log.
type Roles = dict[str, dict[str, str]]

OUTCOME_COLUMNS = ("actions", "rewards", "reward_variances")  # determined after the decision


def validate_requested_columns(arguments: Mapping[str, Any]) -> dict[str, list[str]]:
    """Map each schema column that is requested to a list of names or patterns.

    Parameters
    ----------
    arguments : mapping
        The arguments of `read_log`, by `LogColumn.name`.
    """
    requested = {}
    for column in LOG_COLUMNS:
        value = arguments[column.name]
        if value is None and not column.is_required:
            continue
        is_list = column.is_table and isinstance(value, Collection) and not isinstance(value, str)
        names: list[Any] = list(value) if is_list else [value]
        if not names or not all(isinstance(name, str) for name in names):
            expected = "a column name or a list of them" if column.is_table else "a column name"
            raise InputError(f"{column.option} is {value!r:.80}. Pass {expected}.")
        requested[column.name] = names
    return requested


def find_roles(requested: Mapping[str, list[str]], names: Sequence[str]) -> Roles:
    """Match the `requested` names and patterns against the file's column `names`."""
    options = {column.name: column.option for column in LOG_COLUMNS}
    roles: Roles = {}
    for role, patterns in requested.items():
        if role == "available":
            continue
        found = [find_column(pattern, names, options[role]) for pattern in patterns]
        if len(set(found)) < len(found):
            raise InputError(
                f"{options[role]} repeats a column in {format_names(found)}. Pass each once."
            )
        roles[role] = {name: name for name in found}
    if shared := roles["actions"].keys() & roles["rewards"].keys():
        raise InputError(
            f"action and reward are both {shared.pop()!r}. Pass two different columns."
        )
    if variances := roles.get("reward_variances"):
        if len(variances) != len(roles["rewards"]):
            raise InputError(
                f"reward_variances has {len(variances)} columns, but reward has "
                f"{len(roles['rewards'])}. Pass one for each reward, in the same order."
            )
        roles["reward_variances"] = dict(zip(variances, roles["rewards"], strict=True))
    masks = roles.get("observed", {})
    if len(masks) > 1 and not masks.keys() <= roles["rewards"].keys():
        if len(masks) != len(roles["rewards"]):
            raise InputError(
                f"observed has {len(masks)} columns, but reward has {len(roles['rewards'])}. Pass "
                "one for each reward, in the same order, or name the rewards that have gaps."
            )
        roles["observed"] = dict(zip(masks, roles["rewards"], strict=True))
    if "available" in requested:
        roles["available"] = find_availability_columns(requested["available"], names, roles)
    return roles


def find_availability_columns(
    patterns: list[str], names: Sequence[str], roles: Roles
) -> dict[str, str]:
    """Map each column to what a single pattern's wildcard captured, or else to its own name."""
    used = {name for columns in roles.values() for name in columns}
    unused = [name for name in names if name not in used]
    if len(patterns) == 1 and is_pattern(patterns[0]) and patterns[0] not in names:
        return find_columns(patterns[0], unused, "available")
    return {name: name for each in patterns for name in find_columns(each, unused, "available")}


def select_context_columns(
    patterns: Sequence[str], names: list[str], roles: Roles, index_names: Collection[str]
) -> list[str]:
    """Return the matching columns in file order, so that the order of `patterns` has no effect."""
    reserved = {
        name: column.option
        for column in LOG_COLUMNS
        if column.name in OUTCOME_COLUMNS
        for name in roles.get(column.name, ())
    }
    unselectable = set(index_names).union(*roles.values())
    selected: set[str] = set()
    for pattern in patterns:
        for name in find_columns(pattern, names, "context"):
            if is_pattern(pattern):
                if name in unselectable:
                    continue
            elif name in reserved:
                raise InputError(
                    f"{name!r} is the {reserved[name]}, so it cannot be a context. "
                    "Pass only columns that were observed before the action."
                )
            selected.add(name)
    if not selected:
        raise InputError(
            "contexts selects no column. Pass the columns that were observed before the action."
        )
    return [name for name in dict.fromkeys(names) if name in selected]
