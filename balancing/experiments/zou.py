"""The experiments of Zou et al. (2019). published.csv contains its Tables 1 and 2."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib.resources import files
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import ElasticNet, LogisticRegression

import balancing as bl
from balancing._arrays import Floats
from balancing.experiments.datasets import OPENML_IDS, load_classification_dataset
from balancing.experiments.trials import Trial, from_classification, from_paper
from balancing.nuisance.fitting import estimate_propensities

LAMS = (0.001, 0.01, 0.1, 1, 10, 100, 1000)  # the paper's λ grid
LAMS_BY_NAME = {f"FCB λ={lam:g}": lam for lam in LAMS}
ESTIMAND_ATTRIBUTES = {"population": "population_value", "logged contexts": "sample_value"}

type ProgressWrapper = Callable[[Sequence[tuple[str, int]]], Iterable[tuple[str, int]]]
type TrialFactories = dict[str, Callable[..., Trial]]


def _predict_elastic_net(trial: Trial, actions: Sequence[int]) -> Floats:
    """Fit the paper's reward model per action, with default parameters on the raw contexts."""
    masks = (trial.actions == action for action in actions)
    models = (ElasticNet().fit(trial.contexts[mask], trial.rewards[mask]) for mask in masks)
    return np.column_stack([model.predict(trial.contexts) for model in models])


def _compute_estimates(trial: Trial, only_grid: bool) -> dict[str, float]:
    """Return the estimates of the paper's baselines, `FCB()`, and the paper's FCB at each λ."""
    log = trial.log()
    estimators = {}
    if not only_grid:
        predicted_rewards = _predict_elastic_net(trial, log.labels)
        propensities = estimate_propensities(
            log, LogisticRegression(max_iter=500), folds=1, random_state=0
        )
        estimators = {
            "R-IPS": bl.IPS("rough"),
            "DM": bl.DM(predicted_rewards),
            "E-IPS": bl.IPS(propensities),
            "T-IPS": bl.IPS(trial.propensities),
            "SN-IPS": bl.SNIPS(propensities),
            "DR": bl.DR(predicted_rewards, propensities),
            "CB": bl.CB(solver="newton"),
            "default": bl.FCB(solver="newton"),
        }
    estimators |= {name: bl.FCB.paper(lam, solver="newton") for name, lam in LAMS_BY_NAME.items()}
    table = bl.compare(log, {"target": pd.DataFrame(trial.policy)}, estimators.values())
    return dict(zip(estimators, table["value"], strict=True))


def errors(
    settings: TrialFactories, reps: int, progress: ProgressWrapper, only_grid: bool = False
) -> pd.DataFrame:
    """Measure each estimator's error over replications of each setting.

    Parameters
    ----------
    settings : dict of str to callable
        Each callable takes `random_state` and returns a `Trial`.
    reps : int
        Replications per setting. One whose log does not support the target policy is skipped.
    progress : callable
        Wraps the list of (setting, seed) pairs, as `iter` and `tqdm` do.
    only_grid : bool, default=False
        Evaluate only the paper's FCB, at each λ in `LAMS`.

    Returns
    -------
    DataFrame
        One row per `setting`, estimand (`truth`) and `estimator`, with the absolute `bias`, `sd`,
        `mae`, `rmse` and the number of completed replications (`runs`).
    """
    records = []
    for setting, seed in progress(list(product(settings, range(reps)))):
        trial = settings[setting](random_state=seed)
        try:
            estimates = _compute_estimates(trial, only_grid)
        except bl.InputError:  # an action can be absent from a small log
            continue
        for estimand, attribute in ESTIMAND_ATTRIBUTES.items():
            for name, estimate in estimates.items():
                records.append((setting, estimand, name, estimate - getattr(trial, attribute)))
    frame = pd.DataFrame(records, columns=["setting", "truth", "estimator", "error"])
    return (
        frame.groupby(["setting", "truth", "estimator"], sort=False)["error"]
        .agg(
            bias=lambda error: abs(error.mean()),
            sd=lambda error: error.std(ddof=0),
            mae=lambda error: error.abs().mean(),
            rmse=lambda error: np.sqrt((error**2).mean()),
            runs="size",
        )
        .reset_index()
    )


def condensed(table: pd.DataFrame) -> pd.DataFrame:
    """Reduce the λ grid to λ = 1 and the oracle λ, which minimises the RMSE.

    Parameters
    ----------
    table : DataFrame
        Output of `errors`.

    Returns
    -------
    DataFrame
        For each setting and estimand: the baselines, λ = 1, the oracle λ, then `FCB()`.
    """
    selections = []
    for _, group in table.groupby(["setting", "truth"], sort=False):
        grid = group[group["estimator"].str.startswith("FCB λ")]
        oracle, is_default = grid.nsmallest(1, "rmse"), group["estimator"] == "default"
        oracle = oracle.assign(estimator=oracle["estimator"] + " (tuned against the truth)")
        baselines = group[~is_default].drop(grid.index)
        selections += [baselines, grid[grid["estimator"] == "FCB λ=1"], oracle, group[is_default]]
    return pd.concat(selections, ignore_index=True)


def beside_printed(table: pd.DataFrame, estimand: str) -> pd.DataFrame:
    """Join the published errors to the rows of one estimand.

    Parameters
    ----------
    table : DataFrame
        Output of `errors` or `condensed`.
    estimand : {"population", "logged contexts"}
        The value of `truth` under which the published errors are comparable.

    Returns
    -------
    DataFrame
        `table` with the columns `printed_*`, which are NaN on the other estimand's rows.
    """
    with files(__package__).joinpath("published.csv").open(encoding="utf-8") as file:
        published = pd.read_csv(file, index_col=["setting", "estimator"]).add_prefix("printed_")
    names = table["estimator"].str.replace(r" λ.*", "", regex=True)
    names = names.where(table["truth"] == estimand, "")
    aligned = published.reindex(pd.MultiIndex.from_arrays([table["setting"], names]))
    return table.join(aligned.reset_index(drop=True))


def synthetic(configurations: Iterable[tuple[str, str, int, int]]) -> TrialFactories:
    """Build the `settings` argument of `errors` for the simulation of section 5.2.1.

    Parameters
    ----------
    configurations : iterable of tuple
        (reward_function, logging_policy, row_count, context_count), as for `from_paper`.

    Returns
    -------
    dict of str to callable
    """
    return {
        f"{reward_function} {logging_policy} n={row_count} p={context_count}": partial(
            from_paper, row_count, context_count, logging_policy, reward_function
        )
        for reward_function, logging_policy, row_count, context_count in configurations
    }


def reproduce_table1(reps: int = 50, progress: ProgressWrapper = iter) -> pd.DataFrame:
    """Reproduce Table 1: errors in the 24 synthetic settings.

    Parameters
    ----------
    reps, progress
        As for `errors`.

    Returns
    -------
    DataFrame
        As for `beside_printed`.
    """
    grid = product(("linear", "nonlinear"), ("inv", "uni", "lin"), (5000, 10000), (50, 100))
    return beside_printed(condensed(errors(synthetic(grid), reps, progress)), "population")


def reproduce_table2(
    reps: int = 50, progress: ProgressWrapper = iter, data: Path | None = None
) -> pd.DataFrame:
    """Reproduce Table 2: errors against the accuracy on the logged half, in percentage points.

    Parameters
    ----------
    reps, progress
        As for `errors`.
    data : Path, optional
        Directory of the data sets. By default they are downloaded from OpenML.

    Returns
    -------
    DataFrame
        As for `beside_printed`.
    """
    settings: TrialFactories = {
        name: partial(
            from_classification,
            *load_classification_dataset(name, data),
            logging_policy="paper",
            max_rows=None,
        )
        for name in OPENML_IDS
    }
    table = errors(settings, reps, progress).query("truth == 'logged contexts'").copy()
    table[["bias", "sd", "mae", "rmse"]] *= 100
    return beside_printed(condensed(table), "logged contexts")


def reproduce_fig2(reps: int = 50, progress: ProgressWrapper = iter) -> pd.DataFrame:
    """Reproduce Figure 2: errors by sample size and by context dimension.

    Parameters
    ----------
    reps, progress
        As for `errors`.

    Returns
    -------
    DataFrame
        As for `beside_printed`, with each setting's `row_count` and `context_count`.
    """
    shapes = [(row_count, 50) for row_count in (2500, 5000, 10000, 20000)]
    shapes += [(5000, context_count) for context_count in (25, 75, 100)]
    settings = synthetic(("linear", "inv", *shape) for shape in shapes)
    table = beside_printed(condensed(errors(settings, reps, progress)), "population")
    sizes = pd.DataFrame(shapes, index=list(settings), columns=["row_count", "context_count"])
    return table.join(sizes, on="setting")


def reproduce_fig3(reps: int = 50, progress: ProgressWrapper = iter) -> pd.DataFrame:
    """Reproduce Figure 3: errors of the paper's FCB at each λ in `LAMS`.

    Parameters
    ----------
    reps, progress
        As for `errors`.

    Returns
    -------
    DataFrame
        As for `errors`, with each estimator's `lam`.
    """
    table = errors(synthetic([("linear", "inv", 5000, 50)]), reps, progress, only_grid=True)
    return table.assign(lam=table["estimator"].map(LAMS_BY_NAME))
