"""`balancing compare`."""

from argparse import Namespace

from balancing.api.comparison import decide_by_estimator, deduplicate_names
from balancing.api.reporting import write_comparison_report
from balancing.api.tables import build_comparison_table
from balancing.cli.logs import open_metric_logs, read_population
from balancing.cli.options import build_estimators, validate_outputs
from balancing.cli.policies import list_policy_paths, parse_named_policies, resolve_policy_argument
from balancing.errors import InputError, suggest_name
from balancing.estimators.base import Estimator
from balancing.inference.confidence import Confidence
from balancing.progress import show_progress
from balancing.report.record import build_comparison_record, format_json
from balancing.report.summary import format_comparison


def _build_named_estimators(options: Namespace) -> dict[str, Estimator]:
    names, kinds = zip(*(options.estimator or [(None, "fcb")]), strict=True)
    estimators = build_estimators(kinds, options)
    labels = (name or estimator.name for name, estimator in zip(names, estimators, strict=True))
    return dict(zip(deduplicate_names(labels), estimators, strict=True))


def run_command(options: Namespace) -> None:
    arguments = parse_named_policies(options.policy)
    if options.baseline is not None and options.baseline not in arguments:
        hint = suggest_name(options.baseline, arguments)
        raise InputError(f"--baseline {options.baseline!r} is not one of the policies. {hint}")
    estimators = _build_named_estimators(options)
    validate_outputs(options, other_inputs=list_policy_paths(arguments.values()))
    with open_metric_logs(options) as logs, show_progress("Comparing"):
        policies = {
            name: resolve_policy_argument(logs[0], argument) for name, argument in arguments.items()
        }
        decisions = decide_by_estimator(
            logs,
            policies,
            estimators,
            Confidence(options.level, options.sequential),
            options.baseline,
            options.by,
            read_population(logs[0], options),
        )
        decision, table = next(iter(decisions.values())), build_comparison_table(decisions)
        if options.report:
            write_comparison_report(decisions, options.report)
        output = (
            format_json(build_comparison_record(decision, table))
            if options.json
            else format_comparison(decision, table)
        )
    print(output)
