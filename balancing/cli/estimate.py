"""`balancing evaluate` and `balancing effect`: one estimand on each metric."""

from argparse import Namespace
from functools import partial

import pandas as pd

from balancing.api.evaluation import estimate_effect, evaluate
from balancing.api.reporting import write_metrics_report
from balancing.cli.logs import open_metric_logs, read_population
from balancing.cli.options import build_estimators, validate_outputs
from balancing.cli.policies import list_policy_paths, resolve_policy_argument
from balancing.errors import InputError
from balancing.io.write import write_table
from balancing.progress import show_progress
from balancing.report.record import build_metrics_record, format_json
from balancing.report.summary import format_metric_results


def run_command(options: Namespace) -> None:
    (estimator,) = build_estimators([options.estimator], options)
    policy_paths = list_policy_paths([options.policy] if "policy" in options else [])
    input_paths = validate_outputs(options, "weights", other_inputs=policy_paths)
    with open_metric_logs(options) as logs:
        population = read_population(logs[0], options)
        if "policy" in options:
            policy = resolve_policy_argument(logs[0], options.policy)
            estimate = partial(evaluate, policy=policy, population=population)
        else:
            arguments = {name: vars(options)[name] for name in ("treatment", "control", "scale")}
            if population is not None and options.target != "all":
                raise InputError("--population replaces --target. Pass only one.")
            target = options.target if population is None else population
            estimate = partial(estimate_effect, target=target, **arguments)
        with show_progress("Evaluating"):
            results = [
                estimate(
                    log,
                    estimator=estimator,
                    level=options.level,
                    by=options.by,
                    sequential=options.sequential,
                )
                for log in logs
            ]
        with show_progress("Writing"):
            if options.weights:
                weights = results[0].weights if logs[0].lazy else pd.Series(results[0].weights)
                write_table(weights.to_frame("weight"), options.weights, input_paths)
            if options.report:
                write_metrics_report(results, options.report)
        print(
            format_json(build_metrics_record(results))
            if options.json
            else format_metric_results(results)
        )
