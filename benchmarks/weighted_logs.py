"""Coverage and RMSE on a click log: as it is, as counts, and with 10% of its negatives."""

import numpy as np
import pandas as pd
import scenarios
from scipy.special import expit, softmax
from timing import print_header, print_row

import balancing as bl

ROW_COUNT, KEPT_SHARE = 12_000, 0.1
CELLS = np.mgrid[-2:3, -2:3, :2].reshape(3, -1).T.astype(float)


def compute_policy(contexts):
    return softmax(np.asarray(contexts)[:, :1] * [0.5, 0, -0.5], axis=1)


def sample_decisions(random_state):
    """Return the decisions, and the population value of `compute_policy`."""
    rng = np.random.default_rng(random_state)
    basis = np.column_stack([CELLS, np.abs(CELLS[:, 0]), CELLS[:, 1] * CELLS[:, 2]])
    slopes = rng.normal(0, 0.25, (5, 3))
    means, logging_policy = expit(basis @ slopes - 3), softmax(basis @ slopes, axis=1)
    cells = rng.integers(len(CELLS), size=ROW_COUNT)
    actions = (rng.random((ROW_COUNT, 1)) > logging_policy[cells].cumsum(axis=1)).sum(axis=1)
    clicks = rng.random(ROW_COUNT) < means[cells, actions]
    frame = pd.DataFrame({"cell": cells, "action": actions, "click": 1.0 * clicks})
    frame["is_kept"] = clicks | (rng.random(ROW_COUNT) < KEPT_SHARE)
    return frame, np.vecdot(compute_policy(CELLS), means).mean()


def measure_forms(sampled):
    frame, truth = sampled
    groups = frame.groupby(["cell", "action"])["click"]
    cells = groups.agg(click="mean", count="size").reset_index()
    kept = frame[frame["is_kept"]]
    forms = {
        "expanded": (frame, {}),
        "counts": (cells, {"counts": cells["count"]}),
        "downsampled": (kept, {"sample_weight": np.where(kept["click"], 1, 1 / KEPT_SHARE)}),
    }
    records = []
    for form, (rows, columns) in forms.items():
        log = bl.Log(CELLS[rows["cell"]], rows["action"], rows["click"], **columns)
        result = bl.evaluate(log, compute_policy, bl.FCB(solver="newton"))
        (low, high), error = result.interval, result.value - truth
        records.append({"form": form, "error": error, "square": error**2, "length": high - low})
        records[-1] |= {"covered": low <= truth <= high, "supported": result.supported}
    return records


def main():
    options = scenarios.parse_arguments(__doc__, default_runs=100)
    ((_, records),) = scenarios.run_replications(measure_forms, {"": sample_decisions}, options)
    print_header("Log", "Bias × 100", "RMSE × 100", "Length × 100", "Coverage", "Supported")
    for form, row in records.groupby("form", sort=False).mean().iterrows():
        sizes = (
            f"{100 * each:.2f}" for each in (row["error"], row["square"] ** 0.5, row["length"])
        )
        print_row(form, *sizes, f"{row['covered']:.0%}", f"{row['supported']:.0%}")


if __name__ == "__main__":
    main()
