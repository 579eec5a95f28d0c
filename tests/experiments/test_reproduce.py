import json

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from balancing.experiments import datasets, zou
from balancing.experiments.swaminathan import MultilabelTask
from balancing.experiments.trials import (
    compute_paper_population_value,
    from_classification,
    from_paper,
)
from balancing.report.paper_figures import draw_errors_by_size
from tests.logs import get_shared_path


@pytest.mark.parametrize("reward_function", ["linear", "nonlinear"])
def test_exact_population_value_matches_monte_carlo_estimate(reward_function):
    sample_value = from_paper(200_000, 22, "uni", reward_function).sample_value
    assert compute_paper_population_value(22, reward_function) == pytest.approx(
        sample_value, abs=0.12
    )


def test_table_1_setting_reproduces_published_ranking():
    table = zou.errors(zou.synthetic([("linear", "inv", 5000, 50)]), 3, iter)
    table = zou.beside_printed(zou.condensed(table), "population").set_index(["truth", "estimator"])
    sample_rmse = table.loc["logged contexts", "rmse"]
    assert sample_rmse["FCB λ=1"] < 0.2 < sample_rmse["CB"] < sample_rmse["R-IPS"]
    assert table.loc["logged contexts", "printed_rmse"].isna().all()
    assert table.loc[("population", "R-IPS"), "printed_rmse"] == 7.486


def test_error_summary_matches_numpy_implementation_of_ips():
    table = zou.errors(zou.synthetic([("linear", "inv", 300, 6)]), 3, iter)
    table = table.set_index(["truth", "estimator"])
    trials = [from_paper(300, 6, "inv", "linear", random_state=seed) for seed in range(3)]
    estimates = [
        np.mean(trial.policy[np.arange(300), trial.actions] / trial.propensities * trial.rewards)
        for trial in trials
    ]
    true_values = {
        "population": [trial.population_value for trial in trials],
        "logged contexts": [trial.sample_value for trial in trials],
    }
    for estimand, values in true_values.items():
        errors = np.subtract(estimates, values)
        expected = {
            "bias": abs(errors.mean()),
            "sd": errors.std(),
            "mae": np.abs(errors).mean(),
            "rmse": np.sqrt(np.mean(errors**2)),
            "runs": 3,
        }
        actual = table.loc[(estimand, "T-IPS"), list(expected)].to_dict()
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_multilabel_logging_policy_minimises_penalised_log_loss(to_matrix):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(900, 3))
    labels = (features[:, :1] + rng.normal(size=(900, 1)) > 1).astype(float)
    task = MultilabelTask(to_matrix(features), labels, np.arange(900) < 800)
    subset = np.random.default_rng(0).permutation(800)[:40]
    design = np.column_stack([features, np.ones(900)])

    def compute_objective(coefficients):
        margins = (2 * labels[subset, 0] - 1) * (design[subset] @ coefficients)
        return 0.1 * np.logaddexp(0, -margins).sum() + coefficients @ coefficients / 2

    expected = expit(design[800:] @ minimize(compute_objective, np.zeros(4)).x)
    assert task.simulate_log(0)[1][:, 0] == pytest.approx(expected, abs=1e-5)


def test_command_prints_both_estimands(command):
    status, stdout, _ = command("reproduce", "fig3", "--reps", 1)
    assert status == 0
    assert "population" in stdout
    assert "logged contexts" in stdout
    assert stdout.count("FCB λ=1000") == 2


def test_table_2_reads_data_directory(command):
    stdout = command(
        "reproduce", "table2", "--reps", 1, "--data", get_shared_path("data"), "--json"
    )[1]
    rows = [row for row in json.loads(stdout)["rows"] if row["setting"] == "wilt"]
    assert len(rows) == 10
    assert "tuned against the truth" in rows[-2]["estimator"]
    assert rows[-1]["rmse"] < 1
    assert all(row["printed_rmse"] for row in rows[:-1])


def test_missing_data_error_names_data_option(command, tmp_path, monkeypatch):
    def raise_network_error(**_):
        raise OSError("no route")

    monkeypatch.setattr(datasets, "fetch_openml", raise_network_error)
    for arguments in ([], ["--data", tmp_path]):
        status, _, stderr = command("reproduce", "table2", *arguments)
        assert status == 2
        assert "--data" in stderr


@pytest.mark.parametrize(("minimum", "shift"), [(5.0, 0.0), (0.0, 0.004), (-3.0, 3.004)])
def test_similarity_policy_shifts_only_a_feature_that_is_not_positive(minimum, shift):
    labels = np.arange(60) % 2
    feature = minimum + 2 * labels + np.arange(60) % 3  # its range is 4
    noise = np.random.default_rng(0).normal(size=60)  # negative, but not the selected feature
    trial = from_classification(np.column_stack([noise, feature]), labels, "paper")
    means = [minimum + 1 + shift, minimum + 3 + shift]
    for value, action, propensity in zip(
        trial.contexts[:, 1] + shift, trial.actions, trial.propensities, strict=True
    ):
        similarities = [min(value, mean) / max(value, mean) for mean in means]
        assert propensity == pytest.approx(similarities[action] / sum(similarities))


def test_figure_2_has_a_curve_for_each_estimator(monkeypatch):
    def compute_estimates(trial, only_grid):
        row_count, context_count = trial.contexts.shape
        errors = {"DM": context_count, "FCB λ=1": 9e4, f"FCB λ={row_count}": row_count}
        return {name: trial.sample_value + error for name, error in errors.items()}

    monkeypatch.setattr(zou, "_compute_estimates", compute_estimates)
    *_, by_rows, by_contexts = draw_errors_by_size(zou.reproduce_fig2(1)).axes
    assert [line.get_label() for line in by_rows.lines] == ["DM", "FCB λ=1", "FCB oracle λ"]
    for line, expected in (
        (by_rows.lines[2], [2500, 5000, 10000, 20000]),
        (by_contexts.lines[0], [25, 50, 75, 100]),
    ):
        assert list(line.get_xdata()) == expected
        assert list(line.get_ydata()) == pytest.approx(expected)


def test_plot_option_writes_figure_3(command, tmp_path):
    path = tmp_path / "figure.svg"
    status, stdout, _ = command("reproduce", "fig3", "--reps", 1, "--json", "--plot", path)
    assert status == 0
    assert [row["lam"] for row in json.loads(stdout)["rows"]] == [*zou.LAMS] * 2
    assert "value on the logged contexts" in path.read_text()


@pytest.mark.parametrize(
    ("experiment", "name", "message"),
    [("table1", "a.png", "no figure"), ("fig2", "a.txt", ".png"), ("fig2", "x/a.png", "exist")],
)
def test_invalid_plot_option_fails_before_the_experiment(
    command, tmp_path, experiment, name, message
):
    status, stdout, stderr = command("reproduce", experiment, "--plot", tmp_path / name)
    assert (status, stdout) == (2, "")
    assert message in " ".join(stderr.split())
