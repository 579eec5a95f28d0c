"""`balancing reproduce`: the papers' experiments, compared with the published results."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from balancing.errors import InputError
from balancing.experiments import swaminathan, zou
from balancing.io.output import validate_output_path, write_atomically
from balancing.report import text
from balancing.report.record import format_json

SYNTHETIC_DEVIATIONS = (
    "Deviations from the paper: its rewards' 1/2 and 1/10 are read as i/2 and i/10, the noise "
    "has SD 3, logging probabilities are clipped to [0.01, 0.99], and the weights are exact "
    "where it used gradient descent. Its stated estimand is the sample value (Eq. 10), but its "
    "errors match those against the population value in magnitude, so they are shown there. "
    "Errors against different estimands are not comparable."
)
PROTOCOL_DEVIATIONS = {
    "table1": SYNTHETIC_DEVIATIONS,
    "fig2": f"{SYNTHETIC_DEVIATIONS} The sizes between Table 1's are not from the paper.",
    "fig3": f"{SYNTHETIC_DEVIATIONS} The paper reports no numbers for this figure.",
    "table2": (
        "Errors are in percentage points. Deviations from the paper: MAGIC replaces its "
        '"particle" set, an unconfirmed match; it does not say which feature its logging policy '
        "uses, so the one whose class means differ most is used; its similarity needs positive "
        "values, so on Glass and MAGIC, where that feature has zeros, 0.1% of the range is added; "
        "and the weights are exact. A run whose log lacks an action is excluded."
    ),
    "poem": (
        "Expected Hamming loss on the test rows. Deviations from the poster: the learners fit "
        "an intercept, start from a convex fit and not from zero, and choose the clip on held-out "
        "rows. TMC-500 has 500 features, not 30,438, so it is not comparable with the poster's "
        "TMC. LYRL is not reproduced."
    ),
}
EXPERIMENTS: dict[str, Callable[..., pd.DataFrame]] = {
    "table1": zou.reproduce_table1,
    "table2": zou.reproduce_table2,
    "fig2": zou.reproduce_fig2,
    "fig3": zou.reproduce_fig3,
    "poem": swaminathan.reproduce_poem,
}
ERROR_METRICS = ["bias", "sd", "mae", "rmse"]
PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def _format_numbers(row: pd.Series, columns: list[str]) -> list[str]:
    values = (row[name] for name in columns)
    return ["" if pd.isna(value) else f"{value:.3f}" for value in values]


def _print_error_tables(table: pd.DataFrame) -> None:
    for (setting, truth), group in table.groupby(["setting", "truth"], sort=False):
        print(f"\n{setting}, against the value on the {truth} ({group['runs'].iloc[0]} runs)")
        header = ["estimator", "Bias", "SD", "MAE", "RMSE"]
        columns = ERROR_METRICS
        if "printed_rmse" in group and group["printed_rmse"].notna().any():
            header = [*header, "published: Bias", *header[2:]]
            columns = [*columns, *(f"printed_{name}" for name in columns)]
        rows = [[row["estimator"], *_format_numbers(row, columns)] for _, row in group.iterrows()]
        print(text.format_table(text.DisplayTable(header, rows)))


def _print_loss_table(table: pd.DataFrame) -> None:
    columns = ["loss", "sd", "s_hat", "printed"]
    rows = [
        [row["data"], row["learner"], *_format_numbers(row, columns)] for _, row in table.iterrows()
    ]
    header = ["data", "learner", "loss", "SD", "Ŝ", "published"]
    print("\n" + text.format_table(text.DisplayTable(header, rows, label_column_count=2)))


def _prepare_plot_writer(experiment: str, path: Path) -> Callable[[pd.DataFrame], None]:
    """Validate --plot before the experiment runs, and return the function that writes the file."""
    from balancing.report.paper_figures import FIGURES

    if experiment not in FIGURES:
        raise InputError(f"{experiment} has no figure. Use --plot with {' or '.join(FIGURES)}.")
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise InputError(f"--plot is {path}. Use one of the suffixes {', '.join(PLOT_SUFFIXES)}.")
    validate_output_path(path)

    def write_plot(table: pd.DataFrame) -> None:
        with write_atomically(path) as temporary_path:
            FIGURES[experiment](table).savefig(temporary_path, dpi=150, format=path.suffix[1:])

    return write_plot


def run_command(options: Namespace) -> None:
    write_plot = options.plot and _prepare_plot_writer(options.experiment, options.plot)
    name, progress = options.experiment, partial(tqdm, desc=options.experiment, leave=False)
    if options.data and name not in ("table2", "poem"):
        raise InputError(f"{name} simulates its data. Omit --data.")
    arguments = {"data": options.data} if options.data else {}
    arguments |= {"reps": options.reps} if options.reps else {}
    table = EXPERIMENTS[name](progress=progress, **arguments)
    if options.json:
        rows = table.to_dict("records")
        print(format_json({"experiment": name, "note": PROTOCOL_DEVIATIONS[name], "rows": rows}))
    else:
        print(text.format_paragraphs(PROTOCOL_DEVIATIONS[name]))
        (_print_loss_table if name == "poem" else _print_error_tables)(table)
    if write_plot:
        write_plot(table)
