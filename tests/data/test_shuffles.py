from contextlib import nullcontext

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.neighbors import KNeighborsRegressor

import balancing as bl

ROW_COUNT = 600
RNG = np.random.default_rng(0)
DECISIONS = pd.DataFrame(
    {"id": RNG.permutation(ROW_COUNT), "x": RNG.normal(size=ROW_COUNT), "action": [0, 1] * 300}
)
OUTCOMES = DECISIONS[["id"]].assign(reward=DECISIONS["action"] + RNG.normal(size=ROW_COUNT), p=0.5)


@pytest.fixture(params=["disk", "p2p"])
def merged(request):
    is_local = request.param == "disk"
    with nullcontext() if is_local else Client(processes=False, dashboard_address=None):
        left, right = (dd.from_pandas(each, npartitions=3) for each in (DECISIONS, OUTCOMES))
        yield left.merge(right, on="id", broadcast=False)


def permute_rows(partition):
    """Reorder the rows in every computation, as a shuffle does only in some."""
    return partition.sample(frac=1)


def build_log(frame):
    return bl.Log(frame[["x"]], frame["action"], frame["reward"], frame["p"])


def test_folds_do_not_depend_on_the_row_order(merged):
    """If a row changed folds, its nearest neighbour would be itself, with a residual of 0."""
    frame = merged.map_partitions(permute_rows, meta=merged).reset_index(drop=True)
    result = bl.evaluate(build_log(frame), frame["action"], bl.DR(KNeighborsRegressor(1)))

    def count_exact_predictions(block, predictions):
        return np.sum(block.select_logged(predictions.rewards) == block.rewards)

    assert (
        result.data.blocks.sum(count_exact_predictions, result.weightings[0].predictions.blocks)
        == 0
    )
    assert result.data.target_shares == pytest.approx([0.5, 0.5])


def test_columns_of_separate_shuffles_are_rejected(merged):
    with pytest.raises(bl.InputError, match=r"rewards and contexts .* separate.*persist"):
        bl.Log(merged[["x"]], merged["action"], merged["reward"].to_dask_array())
    with pytest.raises(bl.InputError, match="policy and contexts"):
        bl.evaluate(build_log(merged), merged["action"].optimize())


def test_partitions_whose_rows_change_are_rejected(merged):
    frame = merged.map_partitions(permute_rows, meta=merged).repartition(npartitions=6)
    with pytest.raises(bl.InputError, match="different rows in each computation"):
        bl.evaluate(build_log(frame), "uniform", bl.IPS())


def test_weights_require_a_persisted_frame_or_a_unique_index(merged):
    expected = OUTCOMES["reward"][DECISIONS["action"] == 1].mean()
    result = bl.evaluate(build_log(merged), "always:1", bl.IPS())
    assert result.value == pytest.approx(expected)
    with pytest.raises(bl.InputError, match=r"cannot be paired.*persist"):
        _ = result.weights
    frame = merged.persist()
    weights = bl.evaluate(build_log(frame), "always:1", bl.IPS()).weights.compute()
    assert weights.to_numpy() @ frame["reward"].compute() == pytest.approx(expected)
    weights = bl.evaluate(build_log(merged.set_index("id")), "always:1", bl.IPS()).weights.compute()
    assert weights @ OUTCOMES.set_index("id")["reward"] == pytest.approx(expected)
