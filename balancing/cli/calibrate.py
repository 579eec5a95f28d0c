"""`balancing calibrate`."""

from argparse import Namespace
from pathlib import Path

import pandas as pd

from balancing.api.calibration import calibrate
from balancing.cli.logs import split_names
from balancing.cli.options import build_constraints, validate_outputs
from balancing.constraints import Entropy
from balancing.errors import InputError
from balancing.io.discovery import find_files, reject_output_in_dataset
from balancing.io.margins import read_margins
from balancing.io.new_rows import read_new_rows
from balancing.io.write import escape_formulas, write_table
from balancing.progress import show_progress
from balancing.report.record import format_json


def run_command(options: Namespace) -> None:
    files = [Path(file.path) for file in find_files(options.sample)[0]]
    input_paths = validate_outputs(options, "weights", other_inputs=[*files, Path(options.margins)])
    for path in filter(None, [options.weights, options.report]):
        reject_output_in_dataset(path, options.sample)
    if options.keep and not options.weights:
        raise InputError("--keep copies columns to the file of --weights. Pass that too.")
    with show_progress("Reading"):
        margins = read_margins(options.margins, split_names(options.columns), options.encoding)
        levels = {
            name: [level for level in target if pd.notna(level)]
            if isinstance(target, dict)
            else None
            for name, target in margins.items()
        }
        levels |= dict.fromkeys(filter(None, [options.base_weights]))
        rows = read_new_rows(
            options.sample, levels, split_names(options.keep), (), options.encoding, options.sheet
        )
    if "weight" in rows.kept:
        raise InputError("--keep selects 'weight', which the output also has. Omit or rename it.")
    with show_progress("Calibrating"):
        constraints = [*build_constraints(options), *[Entropy()] * options.raking]
        result = calibrate(
            rows.contexts, margins, options.base_weights, constraints, options.solver
        )
    if options.weights:
        table, _ = escape_formulas(rows.kept.assign(weight=result.weights), options.weights)
        write_table(table, options.weights, input_paths)
    if options.report:
        result.report(options.report)
    record = {
        "rows": len(result.weights),
        "effective_size": result.effective_size,
        "design_effect": result.design_effect,
        "binding": result.binding,
        "balance": result.balance.reset_index().to_dict("records"),
    }
    print(format_json(record) if options.json else result)
