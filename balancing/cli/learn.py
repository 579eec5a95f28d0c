"""`balancing learn`."""

import warnings
from argparse import Namespace
from typing import Any

import pandas as pd

from balancing._validation import validate_number
from balancing.api.learning import learn_on_split, synchronise_costs
from balancing.api.reporting import write_metrics_report
from balancing.api.storage import save
from balancing.cli.logs import load_metric_logs
from balancing.cli.options import validate_outputs, validate_save_path
from balancing.cli.policies import list_policy_paths, resolve_policy_argument
from balancing.errors import InputError
from balancing.io.write import write_table
from balancing.learning.base import PolicyLearner
from balancing.learning.holdout import split_log
from balancing.learning.poem import POEM, NormPOEM
from balancing.learning.tree.estimator import PolicyTree
from balancing.progress import show_progress
from balancing.report import text
from balancing.report.record import build_metrics_record, format_json
from balancing.report.sentences import format_leaves
from balancing.report.summary import format_metric_results
from balancing.result import Result

TREE_OPTIONS = ("max_depth", "min_samples_leaf", "budget")


def run_command(options: Namespace) -> None:
    learner = _build_learner(options)
    baseline_paths = list_policy_paths(filter(None, [options.baseline]))
    input_paths = validate_outputs(options, "output", other_inputs=baseline_paths)
    if options.save:
        validate_save_path(options, input_paths)
    log, *other_logs = load_metric_logs(options, lazy=False)
    with show_progress("Learning"):
        log, learner = synchronise_costs(log, learner)
        split = split_log(log, options.holdout, options.seed)
        baseline = options.baseline
        if baseline not in (None, "logging", "random"):
            baseline = resolve_policy_argument(log, baseline)
        policy, results = learn_on_split(
            [log, *other_logs], learner, split, baseline, options.level
        )
    if other_logs and split.held_out_counts is not None:
        warnings.warn(
            "The other metrics use the mean of each aggregated row, which includes its training "
            "decisions. One that is correlated with the primary metric shares some of its "
            "in-sample bias. Pass --cluster to hold out entire rows.",
            stacklevel=1,
        )
    if options.save:
        save(policy, options.save)
    if options.output:
        columns = [f"pi_{action}" for action in policy.classes_]
        table = pd.DataFrame(policy.predict_log_rows(log), columns=columns)
        write_table(table.assign(held_out=split.is_held_out), options.output, input_paths)
    if options.report:
        write_metrics_report(results, options.report)
    record = {"name": options.learner, "rows": split.training.row_count} | _describe_policy(
        policy, results[0]
    )
    if options.json:
        print(format_json(build_metrics_record(results) | {"learner": record}))
    else:
        print(format_metric_results(results), _format_policy(record, options), sep="\n\n")


def _build_learner(options: Namespace) -> PolicyLearner:
    validate_number("--seed", options.seed, minimum=0, maximum=2**31 - 1)
    validate_number("--level", options.level, minimum=0, maximum=1, exclusive=True)
    settings = {name: value for name in TREE_OPTIONS if (value := vars(options)[name]) is not None}
    if options.learner == "tree":
        if options.budget is not None and not options.cost:
            raise InputError("--budget limits the mean cost. Pass --cost ACTION=COST too.")
        return PolicyTree(**settings, random_state=options.seed)
    if settings:
        option = next(iter(settings)).replace("_", "-")
        raise InputError(f"--{option} applies to a tree. Omit it, or pass --learner tree.")
    return (POEM if options.learner == "poem" else NormPOEM)(random_state=options.seed)


def _describe_policy(policy: PolicyTree | POEM, result: Result) -> dict[str, Any]:
    if isinstance(policy, PolicyTree):
        assert result.leaves is not None
        leaves = result.leaves.to_dict("records")
        return {"rules": policy.format_rules(), "mean_cost": policy.mean_cost_, "leaves": leaves}
    return {name: vars(policy)[f"{name}_"] for name in ("s_hat", "clip", "variance_penalty")}


def _format_policy(record: dict[str, Any], options: Namespace) -> str:
    rows = f"{record['rows']:,} training rows"
    if "rules" in record:
        cost = f", where its mean cost is {record['mean_cost']:.3g}" if options.cost else ""
        lines = [f"The tree was learned on {rows}{cost}:"]
        rules = format_leaves(pd.DataFrame(record["leaves"]))
        lines += [f"  {text.escape_control_characters(rule)}" for rule in rules]
    else:
        name = "POEM" if options.learner == "poem" else "Norm-POEM"
        diagnostic = f"Ŝ = {record['s_hat']:.2f}, which should be near 1"
        summary = f"{name} learned the policy on {rows} ({diagnostic})."
        lines = [text.format_paragraphs(summary)]
    message = f"The policy is in {options.save}." if options.save else "Use --save to keep it."
    message += f" Its probabilities are in {options.output}." if options.output else ""
    return "\n".join([*lines, text.format_paragraphs(message)])
