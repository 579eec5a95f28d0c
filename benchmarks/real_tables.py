"""Public tables with a real outcome, for benchmarks that assign their own actions."""

from functools import cache

import pandas as pd
from scenarios import DATA_DIRECTORY

NHEFS_CONTEXTS = [
    "sex",
    "race",
    "age",
    "education",
    "smokeintensity",
    "smokeyrs",
    "exercise",
    "active",
    "wt71",
]
# The file, the outcome, and the columns that are not contexts (None: only NHEFS_CONTEXTS are).
REAL_TABLES = {
    "CPS": ("causal/cps_controls.csv.gz", "re78", ["data_id", "treat"]),
    "NMES": ("causal/nmes.csv.gz", "TOTALEXP", ["HSQACCWT"]),
    "NHEFS": ("causal/nhefs_complete.csv.gz", "wt82_71", None),
    "Hillstrom": ("experiments/hillstrom.csv.gz", "visit", ["segment", "conversion", "spend"]),
    "MAGIC": ("paper/magic.csv.gz", "label", []),
    "Page Blocks": ("paper/page_blocks.csv.gz", "label", []),
}


@cache
def load_real_table(name):
    """Return the contexts and the outcome. A class label becomes "not the most frequent class"."""
    path, outcome_name, excluded = REAL_TABLES[name]
    frame = pd.read_csv(DATA_DIRECTORY / path)
    outcome = frame.pop(outcome_name)
    if outcome_name == "label":
        outcome = outcome != outcome.mode()[0]
    contexts = frame[NHEFS_CONTEXTS] if excluded is None else frame.drop(columns=excluded)
    return contexts, outcome.to_numpy(float)
