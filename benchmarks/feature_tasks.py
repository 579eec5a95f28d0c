"""The tasks that `features.py` times: their inputs, their calls and their references."""

import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import peers
from causal import DATA, load_acic
from scipy import sparse
from scipy.special import expit

import balancing as bl
from balancing.experiments.nonlinear import NonlinearSimulator

SHAPES = {"small": (2_000, 10, 3), "large": (100_000, 20, 10)}  # rows, contexts, actions
OTHER_LARGE_SHAPES = (500_000, 10, 2), (30_000, 20, 80), (20_000, 300, 5)
ITEM_SHAPES = {"small": (2_000, 10, 40), "large": (30_000, 10, 200)}
COMPARED_POLICY_COUNT = 20


class Task(NamedTuple):
    label: str
    function: Callable[[], object]
    reference_name: str = ""
    reference: Callable[[], object] | None = None
    setup: Callable[[], object] | None = None  # runs once, untimed


@cache
def sample_trial(seed, row_count, context_count, action_count, binary_rewards=True):
    simulator = NonlinearSimulator(
        action_count, context_count, binary_rewards=binary_rewards, seed=seed
    )
    return simulator.sample_trial(row_count)


def format_shape(shape):
    return "{:,} × {} × {}".format(*shape)


def evaluate_trial(trial, estimator=None, policy=None, by=None, **overrides):
    """Build the trial's log, with `overrides` as further arguments, and evaluate a policy."""
    names = "contexts", "actions", "rewards", "propensities"
    log = bl.Log(**{name: getattr(trial, name) for name in names} | overrides)
    return bl.evaluate(log, trial.policy if policy is None else policy, estimator, by=by)


def generate_estimator_tasks(size, seed, _directory):
    """FCB with and without a reward model, against obp on the same contexts as a dense matrix."""

    def build_tasks(label, trial, contexts, dense_contexts):
        for name, estimator, reference_name in (
            ("default", bl.FCB(), "boosted"),
            ("no reward model", bl.FCB(reward_model=None), "logistic"),
        ):
            yield Task(
                f"{name}, {label}",
                partial(evaluate_trial, trial, estimator, contexts=contexts),
                f"obp, {reference_name}",
                partial(
                    peers.compute_obp_interval, trial, dense_contexts, boosted=name == "default"
                ),
            )

    for shape in (SHAPES[size], *(OTHER_LARGE_SHAPES if size == "large" else ())):
        trial = sample_trial(seed, *shape)
        yield from build_tasks(format_shape(shape), trial, trial.contexts, trial.contexts)
    if size == "small":
        return
    trial, rng = sample_trial(seed, 30_000, 5, 5), np.random.default_rng(seed)
    codes = pd.DataFrame({levels: rng.integers(levels, size=30_000) for levels in (5, 30, 300)})
    contexts = pd.DataFrame(trial.contexts).join(codes.astype(str).add_prefix("text"))
    one_hot = pd.get_dummies(contexts).to_numpy(float)
    yield from build_tasks("30,000 × 335 categorical levels × 5", trial, contexts, one_hot)
    sparse_columns = sparse.random_array((30_000, 1_000), density=0.005, rng=rng)
    contexts = sparse.hstack([trial.contexts, sparse_columns])
    yield from build_tasks("30,000 × 1,005 sparse × 5", trial, contexts, contexts.toarray())


def build_table(trial, seed):
    """Return the trial as a table, with a column for each optional part of a log."""
    rng, (row_count, action_count) = np.random.default_rng(seed), trial.policy.shape
    available = rng.random((row_count, action_count)) < 0.8
    available[np.arange(row_count), trial.actions] = True
    table = trial.to_frame().join(pd.DataFrame(available).add_prefix("can_"))
    counts = rng.geometric(0.3, row_count)
    click_probabilities = expit(trial.contexts[:, 0] + trial.actions / action_count)
    return table.assign(
        count=counts,
        click_rate=rng.binomial(counts, click_probabilities) / counts,
        weight=rng.lognormal(0, 0.5, row_count),
        logger=rng.integers(3, size=row_count),
        segment=rng.choice(list("abcde"), row_count),
        revenue=trial.rewards * rng.lognormal(size=row_count),
        latency=rng.exponential(size=row_count),
    )


def generate_log_tasks(size, seed, _directory):
    """Optional parts of a log. obp has only item features, so it evaluates the plain log."""
    shape = SHAPES[size]
    trial = sample_trial(seed, *shape)
    table, reference = build_table(trial, seed), partial(peers.compute_obp_interval, trial)
    for name, arguments in {
        "counts": {"counts": table["count"], "rewards": table["click_rate"]},
        "sample weights": {"sample_weight": table["weight"]},
        "availability": {"available": table.filter(like="can_").to_numpy(), "policy": "uniform"},
        "3 loggers": {"loggers": table["logger"]},
        "5 segments": {"by": table["segment"]},
    }.items():
        function = partial(evaluate_trial, trial, **arguments)
        yield Task(f"{name}, {format_shape(shape)}", function, "obp, plain log", reference)
    metrics = table[["reward", "revenue", "latency"]]
    log = bl.Log(trial.contexts, trial.actions, metrics, trial.propensities)
    function = partial(bl.compare, log, {"new": trial.policy})
    yield Task(f"3 metrics, {format_shape(shape)}", function, "obp, one metric", reference)
    trial = sample_trial(seed, *ITEM_SHAPES[size])
    features = sample_item_features(trial, seed)
    yield Task(
        f"item features, {format_shape(ITEM_SHAPES[size])}",
        partial(evaluate_trial, trial, action_features=features),
        "obp, boosted",
        partial(peers.compute_obp_interval, trial, action_features=features.to_numpy()),
    )


def sample_item_features(trial, seed):
    values = np.random.default_rng(seed).normal(size=(trial.policy.shape[1], 6))
    return pd.DataFrame(values).add_prefix("item").rename_axis("action")


def generate_comparison_tasks(size, seed, _directory):
    shape = SHAPES[size] if size == "small" else (20_000, 10, 5)
    trial, rng = sample_trial(seed, *shape), np.random.default_rng(seed)
    policies = {}
    for index in range(COMPARED_POLICY_COUNT):
        odds = np.exp(trial.contexts @ rng.normal(0, 0.3, shape[1:]))
        policies[index] = odds / odds.sum(axis=1, keepdims=True)

    def compare_policies(has_propensities):
        return bl.compare(trial.log(propensities=has_propensities), policies)

    for name, propensities in (("logged", trial.propensities), ("unknown", None)):
        yield Task(
            f"compare {len(policies)} policies, {name} propensities, {format_shape(shape)}",
            partial(compare_policies, propensities is not None),
            "one evaluation",
            partial(evaluate_trial, trial, policy=policies[0], propensities=propensities),
        )


def generate_effect_tasks(size, seed, _directory):
    """An effect with its interval and its sensitivity bounds, without propensities."""
    if size == "large":
        trial = sample_trial(seed, 500_000, 10, 2, binary_rewards=False)
        label, contexts, columns = "500,000 × 10", trial.contexts, (trial.actions, trial.rewards)
        encoded = contexts
    elif (DATA / "acic2016").exists():
        contexts, instances = load_acic()
        rows = list(instances.values())[seed % len(instances)]
        label, columns = "one ACIC instance", rows[["z", "y"]].to_numpy(float).T
        encoded = pd.get_dummies(contexts)
    else:
        return

    def estimate_effect():
        return bl.estimate_effect(bl.Log(contexts, *columns), 1, 0)

    reference = partial(peers.compute_doubleml_interval, encoded, *columns)
    yield Task(f"effect, {label}", estimate_effect, "DoubleML, LightGBM", reference)
    get_result = cache(estimate_effect)
    get_model = cache(partial(peers.fit_doubleml, encoded, *columns))
    yield Task(
        f"sensitivity, {label}",
        lambda: get_result().compute_sensitivity(),
        "DoubleML",
        lambda: get_model().sensitivity_analysis(),
        lambda: (get_result(), get_model()),
    )


def generate_learning_tasks(size, seed, _directory):
    shape = SHAPES[size]
    trial, label = sample_trial(seed, *shape), format_shape(shape)
    log = trial.log(propensities=True)
    yield Task(f"learn Norm-POEM, {label}", partial(bl.learn, log))
    yield Task(f"learn a tree, {label}", partial(bl.learn, log, bl.PolicyTree()))
    yield Task(f"evaluate_learner, {label}", partial(bl.evaluate_learner, log, bl.PolicyTree()))
    curve = partial(bl.compute_budget_curve, log, trial.policy, control=0)
    yield Task(f"budget curve, {label}", curve, "one evaluation", partial(evaluate_trial, trial))
    get_tree = cache(partial(bl.PolicyTree().fit_log, log))
    yield Task(f"apply a tree, {label}", lambda: get_tree().predict(trial.contexts), setup=get_tree)


def write_vw_log(trial, path):
    """Write the trial in Vowpal Wabbit's `--cb` format."""
    with path.open("w") as file:
        for contexts, action, reward, propensity in zip(
            trial.contexts, trial.actions, trial.rewards, trial.propensities, strict=True
        ):
            features = " ".join(f"x{j}:{value:.6g}" for j, value in enumerate(contexts))
            file.write(f"{action + 1}:{-reward:g}:{propensity:.6g} | {features}\n")


def generate_file_tasks(size, seed, directory):
    trial, label = sample_trial(seed, *SHAPES[size]), format_shape(SHAPES[size])
    frame = trial.to_frame()
    for suffix, write, read in (
        ("csv", partial(frame.to_csv, index=False), pd.read_csv),
        ("parquet", frame.to_parquet, pd.read_parquet),
        (
            "jsonl",
            partial(frame.to_json, orient="records", lines=True),
            partial(pd.read_json, lines=True),
        ),
    ):
        path = directory / f"log.{suffix}"
        calls = partial(bl.read_log, path, "x*"), "pandas, read", partial(read, path)
        yield Task(f"read and validate {suffix}, {label}", *calls, partial(write, path))
    path = directory / "log.vw"
    function, setup = partial(bl.read_vw_log, path), partial(write_vw_log, trial, path)
    yield Task(f"read Vowpal Wabbit, {label}", function, setup=setup)
    get_result = cache(partial(evaluate_trial, trial))
    report_path = directory / "report.html"
    yield Task(f"report, {label}", lambda: get_result().report(report_path), setup=get_result)


def run_python(directory, *arguments):
    subprocess.run([sys.executable, *arguments], check=True, cwd=directory, stdout=subprocess.PIPE)


def generate_command_tasks(size, seed, directory):
    trial, item_trial = (sample_trial(seed, *shapes[size]) for shapes in (SHAPES, ITEM_SHAPES))

    @cache
    def write_inputs():
        build_table(trial, seed).to_csv(directory / "table.csv", index=False)
        item_trial.to_frame().to_parquet(directory / "items.parquet")
        sample_item_features(item_trial, seed).to_csv(directory / "item_features.csv")
        write_vw_log(trial, directory / "log.vw")
        log = bl.read_log(directory / "table.csv", "x*", propensity="propensity")
        bl.save(bl.PolicyTree().fit_log(log), directory / "tree.json")

    columns = "--contexts x* --propensity propensity"
    log = f"table.csv {columns}"
    evaluate = f"evaluate {log} --policy pi_*"
    commands = {
        "evaluate": evaluate,
        "evaluate --estimator fcb-blind": f"{evaluate} --estimator fcb-blind",
        "evaluate --report --by": f"{evaluate} --report report.html --by segment",
        "evaluate --counts": f"{evaluate} --counts count --reward click_rate",
        "evaluate --sample-weight": f"{evaluate} --sample-weight weight",
        "evaluate --available": f"evaluate {log} --policy uniform --available can_*",
        "evaluate --loggers": f"{evaluate} --loggers logger",
        "evaluate, 3 metrics": f"{evaluate} --reward reward revenue latency",
        "evaluate --action-features": f"evaluate items.parquet {columns} --policy pi_* "
        "--action-features item_features.csv",
        "evaluate, Vowpal Wabbit": "evaluate log.vw --policy uniform",
        "compare": f"compare {log} --policy pi_* uniform",
        "effect": f"effect {log} --treatment 1 --control 0",
        "learn": f"learn {log} --output policy.csv",
        "learn --learner tree": f"learn {log} --learner tree",
        "budget": f"budget {log} --scores pi_* --control 0",
        "apply": "apply tree.json table.csv --output actions.csv",
    }
    run_command = partial(run_python, directory, "-m", "balancing")
    for name, command in commands.items():
        shape = (ITEM_SHAPES if "items.parquet" in command else SHAPES)[size]
        function = partial(run_command, *command.split())
        yield Task(f"`{name}`, {format_shape(shape)}", function, setup=write_inputs)
    if size == "small":
        reference = partial(run_python, directory, "-c", "import sklearn")
        yield Task("`--help`", partial(run_command, "--help"), "import sklearn", reference)


TASK_GROUPS = {
    "estimators": generate_estimator_tasks,
    "logs": generate_log_tasks,
    "compare": generate_comparison_tasks,
    "effects": generate_effect_tasks,
    "learning": generate_learning_tasks,
    "files": generate_file_tasks,
    "commands": generate_command_tasks,
}
