import json
import shlex
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import balancing as bl
from balancing.cli import options, parser
from balancing.io.output import write_atomically
from balancing.qp.solvers.auto import SOLVERS

COLUMN_OPTIONS = ["--contexts", "x*", "--action", "action", "--reward", "reward"]
ESTIMATORS_BY_OPTION = {
    "fcb": bl.FCB(),
    "fcb-blind": bl.FCB(reward_model=None),
    "fcb-paper": bl.FCB.paper(),
    "cb": bl.CB(),
    "ips": bl.IPS(),
    "snips": bl.SNIPS(),
    "dm": bl.DM(),
    "dr": bl.DR(),
    "sndr": bl.SNDR(),
    "switch-dr": bl.SwitchDR(),
    "shrinkage-dr": bl.ShrinkageDR(),
}


@pytest.fixture
def log_path(case, tmp_path):
    slopes = [
        np.linalg.lstsq(case.contexts[case.actions == k], case.rewards[case.actions == k] - 1)[0]
        for k in range(3)
    ]
    best_actions = (case.contexts @ np.transpose(slopes)).argmax(axis=1)
    case.to_frame().assign(best=best_actions).to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


def test_demo_estimate_is_close_to_the_true_value(command):
    status, stdout, _ = command("demo", "--json")
    record = json.loads(stdout)
    assert status == 0
    assert record["value"] == pytest.approx(record["truth"], abs=0.03)


def test_evaluate_matches_the_python_api(command, case, log_path):
    weights = log_path.with_name("weights.csv")
    status, stdout, stderr = command(
        "evaluate", log_path, *COLUMN_OPTIONS, "--policy", "pi_*", "--json", "--weights", weights
    )
    result = bl.evaluate(case.to_log(), case.policy)
    assert (status, stderr) == (0, "")
    assert json.loads(stdout)["value"] == pytest.approx(result.value)
    assert json.loads(stdout)["interval"] == pytest.approx(result.interval)
    assert np.allclose(pd.read_csv(weights)["weight"], result.weights)


def test_summary_starts_with_the_estimate_and_lists_each_action(command, log_path):
    stdout = command(
        "evaluate", log_path, *COLUMN_OPTIONS, "--policy", "pi_*", "--solver", "newton"
    )[1]
    assert stdout.startswith("The policy's estimated value is")
    assert "effective size imbalance before after solver" in " ".join(stdout.split())
    assert stdout.count("newton") == 3


@pytest.mark.parametrize("name", parser.ESTIMATORS)
def test_estimator_option_matches_the_python_api_in_strict_json(command, case, log_path, name):
    arguments = "--policy", "pi_*", "--propensity", "p", "--estimator", name, "--json"
    record = json.loads(
        command("evaluate", log_path, *COLUMN_OPTIONS, *arguments)[1], parse_constant=pytest.fail
    )
    log = bl.read_log(log_path, ["x*"], propensity="p")
    expected = bl.evaluate(log, "pi_*", ESTIMATORS_BY_OPTION[name])
    assert record["estimator"] == expected.estimator.name
    assert record["value"] == pytest.approx(expected.value, rel=1e-9)
    interval = np.array(record["interval"], dtype=float)  # null becomes NaN
    np.testing.assert_allclose(interval, expected.interval, rtol=1e-9)


def test_parser_lists_every_estimator_and_solver():
    assert set(parser.ESTIMATORS) == {*options.BALANCERS, *options.BASELINES}
    assert set(parser.SOLVERS) == set(SOLVERS)


def test_compare_identifies_the_better_policy(command, log_path):
    arguments = "--policy", "new=best", "flat=pi_*", "--estimator", "fcb", "dm"
    stdout = command("compare", log_path, *COLUMN_OPTIONS, *arguments)[1]
    rows = json.loads(command("compare", log_path, *COLUMN_OPTIONS, *arguments, "--json")[1])[
        "comparison"
    ]
    assert stdout.startswith("new is better than flat")
    assert rows[0]["difference"] == pytest.approx(rows[0]["value"] - rows[2]["value"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--policy", "pi_*", "--reward", "rewrd"], "Did you mean 'reward'"),
        (["--policy", "q_*"], "No column matches the policy"),
        (["--policy", "pi_0"], "not an action"),
        (["--policy", "pi_*", "--level", "95"], "level is 95"),
        (["--policy", "pi_*", "--estimator", "ips", "--lam", "1"], "has no lam"),
        (["--policy", "pi_*", "--contexts", "reward"], "cannot be a context"),
        (["--policy", "pi_*", "--weights", "weights.xlsx"], "cannot be written as .xlsx"),
        ([], "--policy"),
    ],
)
def test_usage_error_exits_with_status_2(command, log_path, arguments, message):
    status, stdout, stderr = command("evaluate", log_path, *COLUMN_OPTIONS, *arguments)
    assert (status, stdout) == (2, "")
    assert message in stderr


def test_written_weights_satisfy_the_constraints(command, case, log_path):
    constraints = "--max-weight", "1.5x", "--min-effective-size", "20%", "--exact-balance", "x3"
    weights = log_path.with_name("weights.parquet")
    stdout = command(
        "evaluate",
        log_path,
        *COLUMN_OPTIONS,
        "--policy",
        "uniform",
        *constraints,
        "--weights",
        weights,
    )[1]
    assert "MaxWeight(1.5, relative=True) binds for 0, 1, 2" in stdout
    assert "MinEffectiveSize(0.2, relative=True) does not bind" in stdout
    for action, action_weights in pd.read_parquet(weights)["weight"].groupby(case.actions):
        assert action_weights.max() == pytest.approx(1.5 * action_weights.mean())
        weighted_mean = np.average(case.contexts[case.actions == action, 3], weights=action_weights)
        assert weighted_mean == pytest.approx(case.contexts[:, 3].mean())


def test_learn_evaluates_the_written_policy_on_held_out_rows(command, case, log_path):
    output = log_path.with_name("policy.csv")
    arguments = "learn", log_path, *COLUMN_OPTIONS, "--propensity", "p", "--output", output
    record, written = json.loads(command(*arguments, "--json")[1]), pd.read_csv(output)
    held_out = written.pop("held_out").to_numpy()
    log = bl.Log(
        *(c[held_out] for c in (case.contexts, case.actions, case.rewards, case.propensities))
    )
    assert written.columns.tolist() == ["pi_0", "pi_1", "pi_2"]
    assert record["rows"] + record["learner"]["rows"] == len(written) == 600
    assert record["value"] == pytest.approx(
        bl.evaluate(log, written.to_numpy()[held_out]).value, abs=0.01
    )
    assert record["gain"]["interval"][0] > 0
    assert "this policy is better" in command(*arguments)[1]


@pytest.mark.parametrize("option", ["--weights", "--report"])
def test_input_file_is_never_overwritten(command, log_path, option):
    original_bytes, link = log_path.read_bytes(), log_path.with_name("link.csv")
    link.symlink_to(log_path)
    for target in (log_path, link, log_path.parent / "absent" / "out.csv"):
        assert (
            command("evaluate", log_path, *COLUMN_OPTIONS, "--policy", "pi_*", option, target)[0]
            == 2
        )
    assert log_path.read_bytes() == original_bytes


def test_interrupted_write_preserves_the_existing_file(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "out.csv") as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["demo", "evaluate", "compare", "effect", "learn", "reproduce"])
def test_help_example_parses(command, name):
    example = command(name, "--help")[1].split("example:")[1].replace("\\\n", "")
    assert parser.build_parser().parse_args(shlex.split(example)[1:]).command == name


def test_import_and_help_load_no_numerical_library():
    for arguments in (["-c", "import balancing"], ["-m", "balancing", "--help"]):
        process = subprocess.run(
            [sys.executable, "-X", "importtime", *arguments],
            capture_output=True,
            text=True,
            check=True,
        )
        imported_modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
        assert "balancing" in imported_modules
        assert not imported_modules & {"cvxpy", "matplotlib", "dask", "sklearn", "numpy"}


def test_sigint_exits_without_a_traceback():
    arguments = [sys.executable, "-m", "balancing", "reproduce", "table1"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        process.stderr.read(8)  # the progress bar has started
        process.send_signal(signal.SIGINT)
        stderr = process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert "Traceback" not in stderr
