"""`read_vw_log`: from Vowpal Wabbit's files to a `Log`."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from sklearn.feature_extraction import DictVectorizer

from balancing.data.blocks import BlockCollection
from balancing.data.locator import RowLocator
from balancing.data.log import BlockLog, Log
from balancing.data.log_block import validate_block
from balancing.errors import InputError, format_names
from balancing.io import parquet
from balancing.io.discovery import find_files
from balancing.io.formats import FORMATS_BY_SUFFIX
from balancing.io.read import validate_text_options
from balancing.io.storage import SourceFile, iterate_lines
from balancing.io.vw.actions import identify_actions
from balancing.io.vw.dsjson import parse_json_events
from balancing.io.vw.event import Event, LineError
from balancing.io.vw.text import parse_text_events

SUFFIXES = {".vw", ".dsjson", ".ldf"}
SIGNATURE = re.compile(
    r'\s*\{.*"(?:_label|_label_[cC]ost|_labelIndex|_label_ca|_multi|_outcomes)"\s*:'
    r"|(?:(?:ccb |slates )?shared |(?:\S+\s)*[^\s:|,]+:[-+.\de]+:[-+.\de]+ [^|]*)\|"
)
DETECTION_LINES = 20
MAX_DENSE_CONTEXTS = 1_000  # more features are stored as a sparse matrix, without names
POLICY_HINT = "Pass 'uniform', 'always:ACTION' or, in Python, an array aligned to log.labels."


@dataclass(frozen=True)
class _EventFiles:
    """The `SourceTable` of files that have no columns."""

    paths: list[Path | str]
    names: list[str] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)

    def read_columns(self, names: list[str], *, as_labels: bool = False) -> NoReturn:
        raise InputError(f"A Vowpal Wabbit log has no columns {format_names(names)}. {POLICY_HINT}")

    def read_context(self, name: str) -> NoReturn:
        self.read_columns([name])

    def read_policy_contexts(self, levels: Any) -> NoReturn:
        self.read_columns(list(levels))


def is_vw_file(file: SourceFile, encoding: str | None = None) -> bool:
    """Return whether `file` has one of Vowpal Wabbit's formats, by its suffix or first lines."""
    if parquet.has_magic_bytes(file):
        return False
    suffix = file.find_content_suffix()
    if suffix in SUFFIXES or FORMATS_BY_SUFFIX.get(suffix, "jsonl") != "jsonl":
        return suffix in SUFFIXES
    validate_text_options(encoding, None)
    lines = file.read_first_lines(encoding, DETECTION_LINES)[:DETECTION_LINES]
    return any(map(SIGNATURE.match, lines))


def read_vw_log(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]], *, encoding: str | None = None
) -> Log:
    """Read a Vowpal Wabbit contextual bandit log: DSJSON, `--json`, `--cb` or `--cb_adf`.

    Parameters
    ----------
    path : path-like or sequence of path-like
        Files, directories, glob patterns or URLs. Files may be compressed.
    encoding : str, optional
        By default, it is detected.

    Returns
    -------
    Log
        A log in memory. The contexts are the shared features, the reward is minus the cost, and
        the sample weight is 1/(1 - pdrop). Candidates are identified by their tag or else their
        features, which gives `available` and `action_features`.

    Raises
    ------
    InputError
        If a line is invalid, or has continuous actions or slates.

    Warns
    -----
    UserWarning
        If events are excluded because they have `_skipLearn` or no label.
    """
    validate_text_options(encoding, None)
    files, _ = find_files(path)
    events: list[Event] = []
    sources: list[SourceFile] = []
    excluded_count = 0
    for file in files:
        parsed = _parse_file(file, encoding)
        events += filter(None, parsed)
        sources += [file] * (len(events) - len(sources))
        excluded_count += sum(event is None for event in parsed)
    names = format_names(map(str, files), 3)
    if not events:
        raise InputError(
            f"The log {names} has no labelled event. Each needs a cost and a probability."
        )
    if excluded_count:
        warnings.warn(
            f"{excluded_count:,} of the {excluded_count + len(events):,} events in {names} are "
            "excluded, because they have _skipLearn or no label.",
            stacklevel=2,
        )
    locator = RowLocator(lambda row: f"line {events[row].line_number} of {sources[row]}")
    return _build_log(events, locator, _EventFiles([file.public_path for file in files]))


def _parse_file(file: SourceFile, encoding: str | None) -> list[Event | None]:
    lines = list(iterate_lines(file.read_utf8(encoding)))
    first_lines = islice(filter(None, map(str.strip, lines)), DETECTION_LINES)
    is_json = any(line.startswith(("{", "[")) for line in first_lines)
    try:
        return list((parse_json_events if is_json else parse_text_events)(lines))
    except LineError as error:
        raise InputError(
            f"The event at line {error.line_number} of {file} {error.problem}"
        ) from None


def _build_contexts(events: Sequence[Event]) -> Any:
    if not any(event.shared for event in events):
        return pd.DataFrame({"constant": np.ones(len(events))})
    vectorizer = DictVectorizer().set_output(transform="default")
    matrix = vectorizer.fit_transform(event.shared for event in events)
    if matrix.shape[1] > MAX_DENSE_CONTEXTS:
        return matrix
    return pd.DataFrame(matrix.toarray(), columns=vectorizer.feature_names_)


def _build_log(events: Sequence[Event], locator: RowLocator, table: _EventFiles) -> Log:
    for row, event in enumerate(events):
        if bool(event.candidates) != bool(events[0].candidates):
            raise InputError(
                f"The events at {locator.format_location(0)} and {locator.format_location(row)} "
                "mix numbered actions (--cb) with lists of actions (--cb_adf). Separate them."
            )
    actions = identify_actions(events)
    arguments: dict[str, Any] = {
        "actions": actions.chosen,
        "rewards": np.array([0.0 - event.cost for event in events]),
        "propensities": np.array([event.probability for event in events]),
    }
    if (drop_probabilities := np.array([event.drop_probability for event in events])).any():
        arguments["sample_weight"] = 1 / (1 - drop_probabilities)
    available = actions.available
    is_never_chosen = ~available.columns.isin(actions.chosen)
    if is_never_chosen.any() or not available.to_numpy().all():
        arguments["available"] = available
    block = validate_block(_build_contexts(events), arguments, locator)
    return BlockLog(
        BlockCollection(block), arguments, table=table, action_features=actions.features
    )
