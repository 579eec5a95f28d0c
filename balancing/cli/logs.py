"""Conversion of parsed options to a log, and to a view of it for each metric."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from balancing.api.evaluation import prepare_metrics
from balancing.data.columns import canonicalise_name, match_columns
from balancing.data.log import Log
from balancing.data.metrics import Ratio, select_metric_logs
from balancing.errors import (
    InputError,
    format_names,
    raise_from_library,
    redact_urls,
    require_extra,
)
from balancing.io.discovery import find_files
from balancing.io.new_rows import read_new_rows
from balancing.io.read import read_log
from balancing.io.vw.read import is_vw_file, read_vw_log
from balancing.progress import show_progress

CONNECT_TIMEOUT_SECONDS = 10
MAX_INSPECTED_FILES = 3  # the first files of a directory may be empty
# Options that `read_log` takes under the same name, as they were parsed.
COLUMN_OPTIONS = (
    *("propensity", "cluster", "sample_weight", "counts", "reward_totals", "reward_variances"),
    *("action_features", "loggers", "observed", "sheet"),
)
TABLE_OPTIONS = ("contexts", "action", "reward", "guardrail", "available", *COLUMN_OPTIONS)


def split_names(arguments: list[str]) -> list[str]:
    """Return the names in `arguments`, each of which may be a comma-separated list."""
    return [name for argument in arguments for name in argument.split(",") if name.strip()]


def _is_vw_log(options: Namespace) -> bool:
    if options.format or options.contexts:  # DSJSON is also JSON Lines, whose fields are columns
        return options.format == "vw"
    return _has_vw_format(options)


def _load_vw_log(options: Namespace, lazy: bool | None) -> Log:
    if lazy:
        raise InputError("A Vowpal Wabbit log is read into memory. Omit --scheduler.")
    for name in TABLE_OPTIONS:
        if getattr(options, name):
            raise InputError(
                f"--{name.replace('_', '-')} applies to tables. Omit it for a Vowpal Wabbit log."
            )
    return read_vw_log(options.log, encoding=options.encoding)


def _load_table_log(options: Namespace, lazy: bool | None) -> Log:
    if not options.contexts:
        raise InputError(
            "--contexts is required. Pass the columns that were observed before the action, or "
            "--format vw for a Vowpal Wabbit log."
        )
    ratio = vars(options).get("ratio") or []
    names = [*ratio, *(options.reward or ([] if ratio else ["reward"])), *options.guardrail]
    metrics = {canonicalise_name(name): name for name in names}
    try:
        return read_log(
            options.log,
            split_names(options.contexts),
            options.action or "action",
            list(metrics.values()),
            available=split_names(options.available) if options.available else None,
            lazy=lazy,
            encoding=options.encoding,
            **{name: getattr(options, name) for name in COLUMN_OPTIONS},
        )
    except InputError as error:
        if options.format is None and _has_vw_format(options):
            raise InputError(f"{error} For a Vowpal Wabbit log, omit --contexts.") from error
        raise


def _has_vw_format(options: Namespace) -> bool:
    files, _ = find_files(options.log)
    return any(is_vw_file(file, options.encoding) for file in files[:MAX_INSPECTED_FILES])


def _find_metric(log: Log, name: str, option: str) -> str:
    """Return the log's spelling of the metric `name`."""
    if not (matches := match_columns(name, log.metric_names)):
        raise InputError(
            f"{option} {name!r} is not one of the metrics {format_names(log.metric_names)}. "
            "Pass it to --reward or --guardrail too."
        )
    return next(iter(matches))


def collect_costs(options: Namespace) -> dict[str, float | str]:
    """Return each --cost by action, or raise `InputError` if an action is repeated."""
    actions = [action for action, _ in options.cost]
    if len(set(actions)) < len(actions):
        raise InputError(f"--cost repeats an action in {format_names(actions)}. Pass each once.")
    return dict(options.cost)


def load_metric_logs(options: Namespace, lazy: bool | None = None) -> list[Log]:
    """Read the log, and return a view of it for each metric, the primary one first."""
    with show_progress("Reading"):
        log = (_load_vw_log if _is_vw_log(options) else _load_table_log)(options, lazy)
        metrics: list[Any] = log.metric_names
        if names := vars(options).get("ratio"):
            ratio = Ratio(*(_find_metric(log, name, "--ratio") for name in names))
            metrics = [ratio, *(_find_metric(log, name, "--reward") for name in options.reward)]
        minimize = [
            metrics[0] if name == str(metrics[0]) else _find_metric(log, name, "--minimize")
            for name in options.minimize
        ]
        guardrails = [_find_metric(log, name, "--guardrail") for name in options.guardrail]
        logs = select_metric_logs(
            log, metrics, collect_costs(options) or None, minimize, guardrails
        )
        return prepare_metrics(logs, vars(options).get("cap"))


def read_population(log: Log, options: Namespace) -> Any:
    """Return the log's contexts in the file of --population, if there is one."""
    if options.population is None:
        return None
    levels = log.encoding.get_levels_by_name(log.context_names)
    with show_progress("Reading"):
        return read_new_rows(options.population, levels, encoding=options.encoding).contexts


@contextmanager
def open_metric_logs(options: Namespace) -> Iterator[list[Log]]:
    """Yield `load_metric_logs`, connected to the Dask cluster at --scheduler if that is set."""
    if options.scheduler is None:
        yield load_metric_logs(options, False if options.in_memory else None)
        return
    require_extra("dask", "dask", "distributed", feature="--scheduler")
    with _connect_client(options.scheduler) as client, client.as_current():
        yield load_metric_logs(options, True)


def _connect_client(address: str) -> Any:
    from distributed import Client
    from distributed.comm import resolve_address

    try:
        # On a malformed address, a client is left half-started and prints a traceback at exit.
        resolve_address(address)
        # A client that fails to connect would remain Dask's default, and block later computations.
        return Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except Exception as error:  # each transport has its own exception types
        url = address if "://" in address else f"tcp://{address}"  # Dask's default scheme
        remedy = "Start one with `dask scheduler`, or omit --scheduler to run locally."
        problem = f"Cannot connect to a Dask scheduler at {url}"
        raise_from_library(problem, error, remedy, redact_urls(url) != url)
