"""Conversion of parsed options to output paths, estimators and constraints."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from balancing import constraints
from balancing.api.storage import validate_policy_suffix
from balancing.cli.logs import split_names
from balancing.errors import InputError, require_extra
from balancing.estimators import baselines
from balancing.estimators.base import Estimator
from balancing.estimators.fcb import FCB
from balancing.estimators.paper import CB
from balancing.io.discovery import find_files, reject_output_in_dataset
from balancing.io.output import validate_output_path
from balancing.io.write import validate_table_suffix
from balancing.qp.constraints import Constraint

BALANCERS: dict[str, Callable[..., Estimator]] = {
    "fcb": FCB,
    "fcb-blind": partial(FCB, reward_model=None),
    "fcb-paper": FCB.paper,
    "cb": CB,
}
BASELINES: dict[str, Callable[[], Estimator]] = {
    "ips": baselines.IPS,
    "snips": baselines.SNIPS,
    "dm": baselines.DM,
    "dr": baselines.DR,
    "sndr": baselines.SNDR,
    "switch-dr": baselines.SwitchDR,
    "shrinkage-dr": baselines.ShrinkageDR,
}


def validate_outputs(
    options: Namespace, *table_options: str, other_inputs: Sequence[Path] = ()
) -> list[Path]:
    """Validate the paths of --report and `table_options`, and return the log's input paths."""
    log_entries = (
        list(filter(None, [*options.log, options.action_features, vars(options).get("population")]))
        if "log" in options
        else []
    )
    input_paths = [Path(file.path) for file in find_files(log_entries)[0]] if log_entries else []
    input_paths += other_inputs
    output_paths = [path for name in (*table_options, "report") if (path := getattr(options, name))]
    if len({validate_output_path(path, input_paths) for path in output_paths}) < len(output_paths):
        raise InputError(f"Two outputs have the path {output_paths[0]}. Use distinct paths.")
    for path in output_paths:
        reject_output_in_dataset(path, log_entries)
    for name in table_options:
        validate_table_suffix(getattr(options, name) or "")
    if options.report:
        require_extra("report", "jinja2", "matplotlib", feature="The HTML report")
    return input_paths


def validate_save_path(options: Namespace, input_paths: list[Path]) -> None:
    validate_policy_suffix(options.save)
    others = [validate_output_path(path) for path in (options.output, options.report) if path]
    if validate_output_path(options.save, input_paths) in others:
        raise InputError(f"Two outputs have the path {options.save}. Use distinct paths.")
    reject_output_in_dataset(options.save, options.log)


def build_constraints(options: Namespace) -> list[Constraint]:
    limits = {
        constraints.MaxWeight: options.max_weight,
        constraints.MinWeight: options.min_weight,
        constraints.MinEffectiveSize: options.min_effective_size,
    }
    selected: list[Constraint] = [
        constraint_class(*limit) for constraint_class, limit in limits.items() if limit
    ]
    if options.exact_balance is not None:
        selected.append(constraints.ExactBalance(split_names(options.exact_balance) or None))
    if options.balance_within is not None:
        selected.append(constraints.BalanceWithin(options.balance_within))
    return selected


def build_estimators(names: Sequence[str], options: Namespace) -> list[Estimator]:
    arguments = {"lam": options.lam, "solver": options.solver, "moments": options.moments}
    arguments["constraints"] = build_constraints(options) or None
    settings: dict[str, Any] = {
        name: value for name, value in arguments.items() if value is not None
    }
    if settings and BALANCERS.keys().isdisjoint(names):
        raise InputError(
            f"{names[0]} is not a balancing estimator, so it has no {next(iter(settings))}. "
            "Omit that option, or use --estimator fcb."
        )
    estimators: list[Any] = [
        BALANCERS[name](**settings) if name in BALANCERS else BASELINES[name]() for name in names
    ]
    return [replace(estimator, random_state=options.seed) for estimator in estimators]
