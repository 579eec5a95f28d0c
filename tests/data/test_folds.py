from collections import Counter

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import balancing as bl
from balancing.data.evaluation import prepare_evaluation_data


def collect_assignments(frame, random_state):
    """Return the distinct (cluster, fold) pairs. The reward is the cluster id."""
    log = bl.Log(frame[["x"]], frame["action"], frame["user"], clusters=frame["user"])

    def list_pairs(block):
        return list(zip(block.rewards, block.assign_folds(3, random_state), strict=True))

    return set(prepare_evaluation_data(log, "uniform").blocks.sum(list_pairs))


@pytest.mark.parametrize("cluster_count", [2, 3, 10, 4096, 5000])
@pytest.mark.parametrize("random_state", [0, 1])
def test_folds_are_balanced_and_independent_of_partitioning(cluster_count, random_state):
    users = np.arange(3 * cluster_count) // 3
    frame = pd.DataFrame({"x": np.cos(users), "action": np.arange(len(users)) % 2, "user": users})
    pairs = collect_assignments(frame, random_state)
    assert len(pairs) == cluster_count
    assert pairs == collect_assignments(dd.from_pandas(frame, npartitions=4), random_state)
    counts = Counter(fold for _, fold in pairs)
    tolerance = 1 if cluster_count <= 4096 else 150
    assert np.ptp([counts[fold] for fold in range(3)]) <= tolerance
