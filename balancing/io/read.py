"""`read_log`: from files to a `Log`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import pandas as pd

from balancing.data.log import BlockLog, Log
from balancing.data.schema import LOG_COLUMNS
from balancing.errors import InputError
from balancing.io.roles import find_roles, select_context_columns, validate_requested_columns


def read_log(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    contexts: Sequence[str] | str,
    action: str = "action",
    reward: str | Sequence[str] = "reward",
    propensity: str | None = None,
    cluster: str | None = None,
    *,
    sample_weight: str | None = None,
    counts: str | None = None,
    reward_totals: bool = False,
    reward_variances: str | Sequence[str] | None = None,
    available: str | Sequence[str] | None = None,
    action_features: pd.DataFrame | str | os.PathLike[str] | None = None,
    loggers: str | None = None,
    observed: str | Sequence[str] | None = None,
    lazy: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Log:
    """Read a log from CSV, TSV, JSON Lines, Parquet or Excel files.

    Parameters
    ----------
    path : path-like or sequence of path-like
        Files, directories, glob patterns or URLs.
    contexts : str or sequence of str
        The names of the context columns, or patterns such as "x*".
    action : str, default "action"
        The column of action labels.
    reward : str or sequence of str, default "reward"
        The column of rewards, or a column for each metric. The first is the primary metric.
    propensity : str, optional
        The column of the logging policy's probability of the logged action.
    cluster : str, optional
        The column of ids shared by dependent rows.
    sample_weight : str, optional
        The column of the inverse probability that the row was kept.
    counts : str, optional
        The column of the number of decisions that the row stands for.
    reward_totals : bool, default False
        Whether the reward columns hold totals, such as clicks, which are divided by `counts`.
        By default they hold means.
    reward_variances : str or sequence of str, optional
        With `counts`, the column of the variance within the row, for each reward column.
    available : str or sequence of str, optional
        A column for each action, of whether it could be taken: a pattern such as "can_*", where
        the wildcard is the action, or a list. The values are 1/0, true/false or yes/no.
    action_features : DataFrame or path-like, optional
        A DataFrame indexed by action label, or a table in any supported format. Its labels are in
        the column named like `action`, or else in its first column.
    loggers : str, optional
        The column that identifies the logging policy of each row.
    observed : str or sequence of str, optional
        The reward columns in which an empty cell is a missing reward. Or columns of whether each
        reward was recorded: one for all metrics, or one for each.
    lazy : bool, optional
        Whether Dask reads the rows block by block in each pass. By default, true for a glob
        pattern, a directory, several files, or a Parquet file with over 10⁸ context values.
    encoding : str, optional
        The encoding of text files. By default, it is detected.
    sheet : str, optional
        The name of a workbook's sheet. By default, the only one with the requested columns.

    Returns
    -------
    Log

    Raises
    ------
    InputError
        If a file cannot be read, a column does not exist or a value is invalid.
    """
    # Deferred, because they import Arrow's readers.
    from balancing.io.action_features import read_action_features
    from balancing.io.discovery import find_files
    from balancing.io.reader import ReadOptions
    from balancing.io.table import Dataset, FileTable

    patterns = [contexts] if isinstance(contexts, str) else list(contexts)
    requested = validate_requested_columns(
        {
            "actions": action,
            "rewards": reward,
            "propensities": propensity,
            "clusters": cluster,
            "sample_weight": sample_weight,
            "counts": counts,
            "reward_variances": reward_variances,
            "available": available,
            "loggers": loggers,
            "observed": observed,
        }
    )
    if reward_totals and counts is None:
        raise InputError("reward_totals divides the rewards by counts. Pass the column of counts.")
    label_names = [n for c in LOG_COLUMNS if c.is_label for n in requested.get(c.name, ())]
    validate_text_options(encoding, sheet)
    options = ReadOptions([*chain(*requested.values()), *patterns], label_names, encoding, sheet)
    files, is_dataset = find_files(path)
    dataset = Dataset(files, options, keep_rows=not (is_dataset if lazy is None else lazy))
    roles = find_roles(requested, dataset.names)
    context_names = select_context_columns(patterns, dataset.names, roles, dataset.index_names)
    dataset.validate_columns([*chain(*roles.values()), *context_names])
    if lazy is None:
        lazy = is_dataset or dataset.exceeds_memory_limit(len(context_names))
    paths = [file.public_path for file in files]
    table = FileTable(paths, dataset.names, roles, dataset.build_blocks(lazy))
    (action_column,) = roles["actions"]
    candidates = dataset.select_version_candidates(context_names)
    table = table.inspect_texts(candidates, not dataset.has_declared_type(action_column))
    if action_features is not None and not isinstance(action_features, pd.DataFrame):
        action_features, feature_paths = read_action_features(
            action_features, action_column, table.action_labels, encoding
        )
        table = replace(table, paths=[*paths, *feature_paths])
    return BlockLog(
        table.read_log_blocks(context_names, reward_totals),
        roles,
        table=table,
        action_features=action_features,
        metric_names=list(roles["rewards"]),
    )


def validate_text_options(encoding: str | None, sheet: str | None) -> None:
    """Raise `InputError` unless `encoding` is known and `sheet` is a name."""
    if not isinstance(sheet, str | None):
        raise InputError(f"sheet is {sheet!r}. Pass the name of a sheet, as a string.")
    try:
        "".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"encoding {encoding!r} is unknown. Pass a name such as 'utf-8' or 'cp1251'."
        ) from error
