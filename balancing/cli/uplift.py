"""`balancing uplift`."""

from argparse import Namespace
from typing import Any

import pandas as pd

from balancing.api.storage import load_policy, save
from balancing.api.uplift import evaluate_scores
from balancing.cli.logs import load_metric_logs, split_names
from balancing.cli.options import validate_outputs, validate_save_path
from balancing.cli.policies import list_policy_paths
from balancing.data.columns import find_columns, match_columns
from balancing.data.log import Log
from balancing.errors import InputError
from balancing.estimators.baselines import SNDR
from balancing.io.write import write_table
from balancing.learning.effect.estimator import EffectModel
from balancing.progress import show_progress
from balancing.report.record import format_json
from balancing.report.uplift import format_scores

MODEL_NAME = "the fitted model"


def run_command(options: Namespace) -> None:
    names = split_names(options.scores or [])
    input_paths = validate_outputs(options, "output", other_inputs=list_policy_paths(names))
    if options.save:
        validate_save_path(options, input_paths)
    log, *other_logs = load_metric_logs(options, lazy=False)
    if other_logs:
        raise InputError("uplift takes one metric. Pass one --reward and no --guardrail.")
    scores = {
        name: each for argument in names for name, each in _read_scores(log, argument).items()
    }
    actions = options.treatment, options.control
    model = EffectModel(
        *(log.labels[k] for k in log.action_space.find_pair(*actions)), random_state=options.seed
    )
    if not scores or options.save or options.output:
        with show_progress("Fitting"):
            scores = {MODEL_NAME: model.fit_log(log).held_out_effects_} | scores
    with show_progress("Evaluating"):
        estimator = SNDR(random_state=options.seed)
        table = evaluate_scores(
            log, scores, *actions, estimator=estimator, level=options.level, report=options.report
        )
    if options.save:
        save(model, options.save)
    if options.output:
        write_table(pd.DataFrame({"effect": model.held_out_effects_}), options.output, input_paths)
    record = table.attrs | {"scores": table.to_dict("records")}
    print(format_json(record) if options.json else format_scores(table))


def _read_scores(log: Log, argument: str) -> dict[str, Any]:
    """Return the columns that match `argument`, or else the model in that file."""
    names = [] if log.table is None else log.table.names
    if not match_columns(argument, names) and list_policy_paths([argument]):
        if not isinstance(model := load_policy(argument), EffectModel):
            raise InputError(f"{argument} has a policy, not an EffectModel. Pass it to evaluate.")
        return {argument: model}
    if log.table is None or not names:
        raise InputError("--scores names columns, but this log has none. Pass a table.")
    frame, _ = log.table.read_columns(list(find_columns(argument, names, "scores"))).block
    return {str(name): column.to_numpy() for name, column in frame.items()}
