import json
import os
import pickle
from functools import partial
from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import balancing as bl
from balancing import constraints as c
from balancing.io import parquet
from tests.logs import make_linear_case

FCB_WITHOUT_REWARD_MODEL = bl.FCB(reward_model=None)
CONTEXTS = ["x0", "x1", "x2", "x3", "shop"]


@pytest.fixture(scope="module")
def frame():
    """Return a sorted log, so that some partitions lack actions and levels."""
    rng, table = np.random.default_rng(0), make_linear_case(3000).to_frame()
    table["shop"], table["user"] = rng.choice([*"abc"], 3000), rng.integers(700, size=3000)
    table["x1"] = table["x1"].mask(rng.random(3000) < 0.01)
    return table.sort_values(["action", "shop"], ignore_index=True)


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as local:
        yield local


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


def write_partitions(frame, directory, boundaries=(0, 5, 5, 900, 2100, 3000), suffix="parquet"):
    for index, (start, end) in enumerate(pairwise(boundaries)):
        part, path = frame[start:end], directory / f"part{index}.{suffix}"
        part.to_parquet(path, row_group_size=250) if suffix == "parquet" else part.to_csv(path)
    return str(directory / f"*.{suffix}")


def evaluate_in_memory(frame, estimator, **roles):
    log = bl.Log(frame[CONTEXTS], frame["action"], frame["reward"], *map(frame.get, roles.values()))
    return bl.evaluate(log, frame.filter(like="pi_").to_numpy(), estimator)


def assert_same_estimates(lazy, expected):
    estimates = [(r.value, *r.interval, *r.gain.interval) for r in (lazy, expected)]
    assert lazy.log.lazy
    assert estimates[0] == pytest.approx(estimates[1], abs=1e-8, rel=0)


@pytest.mark.parametrize(
    ("boundaries", "suffix"),
    [
        ((0, 3000), "parquet"),
        ((0, 0, 1, 5, 5, 900, 2100, 3000), "parquet"),
        (range(0, 3001, 200), "parquet"),
        ((0, 0, 7, 1500, 1500, 3000), "csv"),
    ],
)
def test_distributed_result_matches_in_memory_for_any_partitioning(
    client, frame, tmp_path, boundaries, suffix
):
    roles = {"propensity": "p", "cluster": "user"}
    log = bl.read_log(write_partitions(frame, tmp_path, boundaries, suffix), CONTEXTS, **roles)
    lazy, expected = (
        bl.evaluate(log, "pi_*", FCB_WITHOUT_REWARD_MODEL),
        evaluate_in_memory(frame, FCB_WITHOUT_REWARD_MODEL, **roles),
    )
    assert_same_estimates(lazy, expected)
    assert lazy.diagnostics["certified"].all()
    assert lazy.weights.compute().to_numpy() == pytest.approx(expected.weights, abs=1e-9)


def test_dask_frame_with_empty_partitions_matches_in_memory(client, frame):
    table = dd.from_pandas(frame, npartitions=7)
    table, filtered = (each[~each.index.to_series().between(400, 900)] for each in (table, frame))
    log = bl.Log(table[CONTEXTS], table["action"], table["reward"])
    policy = table[["pi_0", "pi_1", "pi_2"]].rename(columns=lambda name: name[-1])
    assert_same_estimates(
        bl.evaluate(log, policy, FCB_WITHOUT_REWARD_MODEL),
        evaluate_in_memory(filtered, FCB_WITHOUT_REWARD_MODEL),
    )


def predict_and_exit_worker(counter_path, contexts):
    """Return uniform probabilities. The ninth call exits the worker, losing its partial sums."""
    with counter_path.open("a") as file:
        file.write(".")
        file.flush()
        if file.tell() == 9:
            os._exit(1)
    return np.full((len(contexts), 3), 1 / 3)


def test_worker_failure_does_not_change_the_result(client, frame, tmp_path):
    log = bl.read_log(write_partitions(frame, tmp_path), CONTEXTS)
    worker_pids = set(client.run(os.getpid).values())
    lazy = bl.evaluate(
        log, partial(predict_and_exit_worker, tmp_path / "calls"), FCB_WITHOUT_REWARD_MODEL
    )
    assert worker_pids - set(client.run(os.getpid).values())
    memory_log = bl.read_log(tmp_path / "*.parquet", CONTEXTS, lazy=False)
    assert_same_estimates(lazy, bl.evaluate(memory_log, "uniform", FCB_WITHOUT_REWARD_MODEL))


def test_invalid_row_error_names_the_file(client, frame, tmp_path):
    pattern = write_partitions(
        frame.assign(reward=frame["reward"].mask(frame.index == 1500)), tmp_path
    )
    for lazy in (True, False):
        with pytest.raises(bl.InputError, match=r"'reward' is missing.*row 600 of .*part3"):
            bl.evaluate(bl.read_log(pattern, CONTEXTS, lazy=lazy), "pi_*", FCB_WITHOUT_REWARD_MODEL)


def test_the_command_runs_on_a_scheduler_and_writes_weights(command, cluster, frame, tmp_path):
    arguments = (
        write_partitions(frame, tmp_path),
        "--contexts",
        *CONTEXTS,
        "--policy",
        "pi_*",
        "--json",
    )
    options = "--scheduler", cluster.scheduler_address, "--weights", tmp_path / "weights.pq"
    initial_task_count = cluster.scheduler.n_tasks
    record = json.loads(command("evaluate", *arguments, *options)[1])
    assert cluster.scheduler.n_tasks > initial_task_count
    weights = pd.read_parquet(tmp_path / "weights.pq")["weight"]
    assert record["value"] == pytest.approx(weights @ frame["reward"])
    assert record["value"] == pytest.approx(make_linear_case(3000).truth, abs=0.03)


@pytest.mark.parametrize(
    "estimator",
    [
        bl.FCB(),
        bl.FCB.paper(),
        bl.CB(),
        bl.SNDR(),
        bl.FCB(0.01, "squares", None, [c.MaxWeight(2, relative=True), c.ExactBalance("shop")]),
        bl.FCB(reward_model=None, constraints=[c.Entropy()]),
    ],
    ids=["default", "paper", "cb", "sndr", "constrained", "entropy"],
)
def test_large_row_groups_are_streamed_for_every_estimator(frame, tmp_path, monkeypatch, estimator):
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 1)
    monkeypatch.setattr(parquet, "MIN_BLOCK_ROWS", 700)
    frame.to_parquet(tmp_path / "log.parquet", row_group_size=2000)
    log = bl.read_log(tmp_path / "log.parquet", CONTEXTS, lazy=True)
    lazy, expected = bl.evaluate(log, "pi_*", estimator), evaluate_in_memory(frame, estimator)
    assert lazy.value == pytest.approx(expected.value, abs=1e-7)
    assert lazy.interval == pytest.approx(expected.interval, abs=1e-6)


def test_policies_are_compared_and_reported_lazily(command, frame, tmp_path):
    arguments = (
        write_partitions(frame, tmp_path),
        "--contexts",
        "x*",
        "--estimator",
        "fcb-blind",
        "--json",
    )
    arguments += "--policy", "new=pi_*", "same=pi_*", "uniform", "--report", tmp_path / "out.html"
    lazy, expected = (
        json.loads(command("compare", *arguments, *m)[1]) for m in ([], ["--in-memory"])
    )
    no_lift = dict.fromkeys(["lift", "lift_low", "lift_high"])  # it would read the log again
    assert lazy["comparison"][0] == pytest.approx(expected["comparison"][0] | no_lift)
    assert "Sensitivity to λ" in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (bl.FCB(constraints=[c.Custom(lambda w: [])]), "Custom.*in memory"),
        (bl.FCB(constraints=[c.MinEffectiveSize(5)]), "MinEffectiveSize.*in memory"),
        (bl.FCB(solver="osqp"), "'osqp' needs all rows"),
        (bl.DM(np.zeros((3000, 3))), "must be a model"),
    ],
)
def test_unsupported_lazy_options_are_rejected_before_the_first_pass(
    frame, tmp_path, estimator, message
):
    log = bl.read_log(write_partitions(frame, tmp_path), CONTEXTS)
    with pytest.raises(bl.InputError, match=message):
        bl.evaluate(log, "pi_*", estimator)
    assert log.pass_count == 0


def test_infeasible_constraint_raises_on_a_lazy_log(frame, tmp_path):
    log = bl.read_log(
        write_partitions(frame.assign(x0=frame["action"]), tmp_path, (0, 3000)), CONTEXTS
    )
    with pytest.raises(bl.BalancingError, match="Loosen the constraints"):
        bl.evaluate(log, "pi_*", bl.FCB(reward_model=None, constraints=[c.ExactBalance()]))


@pytest.mark.parametrize("lazy", [True, False])
def test_hive_partition_keys_are_read_as_columns(frame, tmp_path, lazy):
    frame.to_parquet(tmp_path / "log", partition_cols=["action", "shop"])
    result = bl.evaluate(
        bl.read_log(tmp_path / "log", CONTEXTS, lazy=lazy), "pi_*", FCB_WITHOUT_REWARD_MODEL
    )
    assert result.interval == pytest.approx(
        evaluate_in_memory(frame, FCB_WITHOUT_REWARD_MODEL).interval, abs=1e-8
    )


def test_levels_and_cluster_ids_are_normalised_across_files(frame, tmp_path):
    frame = frame.assign(shop="shop " + frame["shop"])
    frame[::2].to_parquet(tmp_path / "1.parquet")
    other = frame[1::2].assign(shop=frame["shop"].str.upper(), user=frame["user"].astype(str))
    other.to_parquet(tmp_path / "2.parquet")
    lazy = bl.evaluate(
        bl.read_log(tmp_path, CONTEXTS, cluster="user"), "pi_*", FCB_WITHOUT_REWARD_MODEL
    )
    expected = bl.Log(frame[CONTEXTS], frame["action"], frame["reward"], clusters=frame["user"])
    assert_same_estimates(
        lazy, bl.evaluate(expected, frame.filter(like="pi_"), FCB_WITHOUT_REWARD_MODEL)
    )


@pytest.mark.parametrize("sort", [True, False])
def test_lazy_weights_keep_a_dask_frames_index(frame, sort):
    table = dd.from_pandas(frame.sample(frac=1, random_state=0), npartitions=3, sort=sort)
    table = table[table["x0"] > -1]
    result = bl.evaluate(
        bl.Log(table[CONTEXTS], table["action"], table["reward"]),
        "uniform",
        FCB_WITHOUT_REWARD_MODEL,
    )
    joined = table.assign(weight=result.weights).compute()
    assert joined["weight"] @ joined["reward"] == pytest.approx(result.value)


def test_lazy_result_round_trips_through_pickle(frame, tmp_path):
    log = bl.read_log(write_partitions(frame, tmp_path), "x*")
    result = bl.evaluate(log, "pi_*", bl.SNIPS())
    assert pickle.loads(pickle.dumps(result)).interval == result.interval
