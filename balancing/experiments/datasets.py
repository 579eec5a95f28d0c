"""Loaders for the papers' public data sets, from a directory or from OpenML."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_openml

from balancing._arrays import Floats
from balancing.errors import InputError

OPENML_IDS = {"glass": 41, "wilt": 40983, "page_blocks": 30, "magic": 1120}
MULTILABEL_DATASETS = ("scene", "yeast", "tmc2007_500")


def _read_dataset(directory: Path, name: str, required_column: str) -> pd.DataFrame:
    """Read NAME.csv, optionally compressed, from `directory` or a direct subdirectory."""
    paths = [*sorted(directory.glob(f"{name}.csv*")), *sorted(directory.glob(f"*/{name}.csv*"))]
    if not paths:
        raise InputError(f"There is no {name}.csv or {name}.csv.gz in {directory}. Check --data.")
    try:
        table = pd.read_csv(paths[0])
    except ValueError as error:
        raise InputError(f"{paths[0]} cannot be parsed as CSV: {error}") from error
    if required_column not in table or table.isna().any(axis=None):
        raise InputError(f"{paths[0]} must have a column {required_column!r} and no null values.")
    return table


def load_classification_dataset(name: str, directory: Path | None) -> tuple[Floats, np.ndarray]:
    """Load a multi-class data set.

    Parameters
    ----------
    name : str
        File name without its suffix. A key of `OPENML_IDS` if `directory` is None.
    directory : Path or None
        Contains NAME.csv, with numeric features and a column `label`. None downloads from OpenML.

    Returns
    -------
    features : ndarray of shape (n_rows, n_features)
    labels : ndarray of str, of shape (n_rows,)

    Raises
    ------
    InputError
        If the file is missing or invalid, or the download fails.
    """
    if directory is not None:
        table = _read_dataset(directory, name, "label")
        return table.drop(columns="label").to_numpy(float), table["label"].to_numpy(str)
    try:
        dataset = fetch_openml(data_id=OPENML_IDS[name], as_frame=True, n_retries=1)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name} could not be downloaded from OpenML ({error}). Pass --data with a directory "
            f"that contains {name}.csv."
        ) from error
    return dataset.data.to_numpy(float), dataset.target.to_numpy(str)


def load_multilabel_dataset(name: str, directory: Path | None) -> tuple[Floats, Floats, np.ndarray]:
    """Load a multi-label data set with its train/test split.

    Parameters
    ----------
    name : str
        File name without its suffix.
    directory : Path or None
        Contains NAME.csv, with feature columns x*, label columns y* and a column `split`.

    Returns
    -------
    features : ndarray of shape (n_rows, n_features)
    labels : ndarray of shape (n_rows, n_labels)
        Binary indicators.
    train_mask : ndarray of bool, of shape (n_rows,)

    Raises
    ------
    InputError
        If `directory` is None, or the file is missing or invalid.
    """
    if directory is None:
        raise InputError(
            "The Mulan data sets are required. Pass --data with a directory that contains "
            f"{name}.csv: features x0, x1, ..., labels y0, y1, ... and a column `split` with the "
            "values train and test."
        )
    table = _read_dataset(directory, name, "split")
    features, labels = (table.filter(regex=f"^{prefix}").to_numpy(float) for prefix in "xy")
    return features, labels, (table["split"] == "train").to_numpy()
