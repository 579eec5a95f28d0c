"""`balancing apply`."""

import warnings
from argparse import Namespace
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from balancing.api.storage import load_policy
from balancing.cli.logs import split_names
from balancing.data.encoding import count_unseen_levels, describe_unseen_levels
from balancing.errors import InputError, format_names
from balancing.io.discovery import find_files, reject_output_in_dataset
from balancing.io.new_rows import NewRows, read_new_rows
from balancing.io.output import validate_output_path
from balancing.io.write import escape_formulas, validate_table_suffix, write_table
from balancing.learning.base import PolicyLearner
from balancing.learning.effect.estimator import EffectModel
from balancing.learning.poem import POEM
from balancing.progress import show_progress
from balancing.report import text

MAX_LISTED_ACTIONS = 10
MIN_SUMMED_ROWS = 5  # with fewer nonzero values, a row can equal their sum by chance


def run_command(options: Namespace) -> None:
    policy = load_policy(options.policy)
    input_paths = [Path(options.policy).expanduser()]
    input_paths += [Path(file.path) for file in find_files(options.rows)[0]]
    validate_output_path(options.output, input_paths)
    reject_output_in_dataset(options.output, options.rows)
    validate_table_suffix(options.output)
    levels = policy.get_context_levels()
    with show_progress("Applying"):
        columns = split_names(options.keep), split_names(options.available)
        rows = read_new_rows(options.rows, levels, *columns, options.encoding, options.sheet)
        decisions = _compute_decisions(policy, rows)
        if shared := [name for name in rows.kept if name in decisions]:
            raise InputError(
                f"--keep selects {format_names(shared)}, which the output also has. Omit or "
                "rename that column."
            )
        table, formula_count = escape_formulas(rows.kept.join(decisions), options.output)
        write_table(table, options.output, input_paths)
    for message in _describe_unknown_values(rows.contexts, levels):
        warnings.warn(message, stacklevel=1)
    if _ends_with_totals(rows.contexts):
        message = "The last row is the sum of the others. If it is a total, remove its decision."
        warnings.warn(message, stacklevel=1)
    if formula_count:
        warnings.warn(
            f"Cells that a spreadsheet would run as formulas got a leading apostrophe: "
            f"{formula_count:,}. Write .parquet to keep them unchanged.",
            stacklevel=1,
        )
    noun = "effects" if isinstance(policy, EffectModel) else "decisions"
    print(text.escape_control_characters(f"Wrote {len(table):,} {noun} to {options.output}."))
    counts = decisions.get("action", pd.Series()).value_counts()
    for action, count in counts.head(MAX_LISTED_ACTIONS).items():
        print(f"  {text.escape_control_characters(action)}: {count:,} ({count / len(table):.1%})")


def _compute_decisions(policy: PolicyLearner | EffectModel, rows: NewRows) -> pd.DataFrame:
    """Return each row's effect, or its most probable action and any probabilities."""
    contexts = rows.contexts.reindex(columns=policy.context_names_)  # the others are unused
    if isinstance(policy, EffectModel):
        if rows.available is not None:
            raise InputError("--available applies to a policy. Omit it for an EffectModel.")
        return pd.DataFrame({"effect": policy.predict(contexts)})
    probabilities = policy.predict_proba(contexts, rows.available)
    actions = pd.Series(policy.classes_[probabilities.argmax(axis=1)], name="action")
    actions = actions.astype(str) if actions.dtype == object else actions  # mixed types
    if not isinstance(policy, POEM):
        return actions.to_frame()
    table = pd.DataFrame(probabilities, columns=[f"pi_{label}" for label in policy.classes_])
    return table if policy.multilabel_ else pd.concat([actions, table], axis=1)


def _ends_with_totals(contexts: pd.DataFrame) -> bool:
    numbers = contexts.select_dtypes("number")
    numbers = numbers.loc[:, (numbers[:-1] > 0).sum() >= MIN_SUMMED_ROWS]
    numbers = numbers.loc[:, ~(numbers < 0).any()]  # mixed signs can cancel
    return bool(np.isclose(numbers[:-1].sum(), numbers.iloc[-1], rtol=1e-9).any())


def _describe_unknown_values(
    contexts: pd.DataFrame, levels: Mapping[str, list[Hashable] | None]
) -> Iterator[str]:
    for name, known in levels.items():
        column = contexts[name]
        if count := column.isna().sum():
            yield f"{name!r} is missing in {count:,} of {len(column):,} rows."
        if known is not None and (counts := count_unseen_levels(column, known)):
            yield describe_unseen_levels(name, counts, len(column))
