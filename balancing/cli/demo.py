"""`balancing demo`: scikit-learn's digits as a bandit log, with a known true policy value."""

from argparse import Namespace

from sklearn.datasets import load_digits

from balancing.api.evaluation import evaluate
from balancing.cli.options import validate_outputs
from balancing.estimators.fcb import FCB
from balancing.experiments.trials import from_classification
from balancing.io.write import write_table
from balancing.report import text
from balancing.report.record import build_metrics_record, format_json

INTRODUCTION = (
    "A logging policy classified {rows} digit images, with reward 1 for each correct label. This "
    "estimates a new classifier's value from the logged actions and rewards, without true labels."
)


def run_command(options: Namespace) -> None:
    validate_outputs(options, "save")
    digits = load_digits()
    trial = from_classification(digits.data, digits.target, "tree", random_state=options.seed)
    result = evaluate(trial.log(), trial.policy, FCB(random_state=options.seed), options.level)
    if options.save:
        write_table(trial.to_frame(), options.save)
    if options.report:
        result.report(options.report)
    if options.json:
        print(format_json(build_metrics_record([result]) | {"truth": trial.sample_value}))
        return
    print(text.format_paragraphs(INTRODUCTION.format(rows=len(trial.actions))), result, sep="\n\n")
    print(f"\nEstimate {result.value:.4f}; the true value is {trial.sample_value:.4f}.")
