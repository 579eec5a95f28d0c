"""The identity of actions across events, whose candidates differ in number and in order."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from balancing.data.labels import infer_labels, to_label_array
from balancing.errors import InputError
from balancing.io.vw.event import Candidate, Event, Features

MAX_TABLE_CELLS = 100_000_000  # of `available` and of `action_features`, which are dense


class Actions(NamedTuple):
    """The arguments of `Log` that describe the actions."""

    chosen: np.ndarray
    available: pd.DataFrame
    features: pd.DataFrame | None


def identify_actions(events: Sequence[Event]) -> Actions:
    """Label the actions of `events`, which all have candidates or all lack them."""
    features: list[Features] = []
    if events[0].candidates:
        names, offered, features = _index_candidates(events)
        chosen = [codes[int(event.action)] for event, codes in zip(events, offered, strict=True)]
    else:
        names, offered, chosen = _index_numbered_actions(events)
    labels_by_name = infer_labels(names)
    labels = to_label_array([labels_by_name[name] for name in names])
    if len(set(labels)) < len(names):  # such as the tags "1" and "1.0"
        labels = to_label_array(names)
    return Actions(
        labels[chosen], _build_availability(offered, labels), _build_feature_table(features, labels)
    )


def _index_numbered_actions(
    events: Sequence[Event],
) -> tuple[list[str], list[list[int]], list[int]]:
    """Return the names of `--cb` actions, and each event's offered and chosen indices."""
    names = sorted({str(name) for e in events for name in (e.action, *e.listed_actions)})
    codes = {name: code for code, name in enumerate(names)}
    all_codes = list(codes.values())
    listed = ([codes[name] for name in event.listed_actions] for event in events)
    offered = [each if len(each) > 1 else all_codes for each in listed]
    return names, offered, [codes[str(event.action)] for event in events]


def _index_candidates(events: Sequence[Event]) -> tuple[list[str], list[list[int]], list[Features]]:
    """Return the distinct candidates' names, each event's indices into them, and their features.

    A candidate is identified by its tag, or else by its features. Of a tagged action's features,
    only those that are equal in all its events describe the action itself.
    """
    codes: dict[tuple[Hashable, int], int] = {}
    distinct: list[Candidate] = []
    offered = []
    for event in events:
        occurrences, event_codes = Counter[Hashable](), []
        # A tag that several candidates share identifies the event, not an action.
        tag_counts = Counter(candidate.tag for candidate in event.candidates)
        for features, given_tag in event.candidates:
            tag = given_tag if tag_counts[given_tag] == 1 else None
            key = tag or frozenset(features.items())
            occurrences[key] += 1
            code = codes.setdefault((key, occurrences[key]), len(codes))
            if code == len(distinct):
                distinct.append(Candidate(features, tag))
            elif tag and (known := distinct[code].features) != features:
                distinct[code] = Candidate(
                    {k: v for k, v in known.items() if features.get(k) == v}, tag
                )
            event_codes.append(code)
        offered.append(event_codes)
    return _name_candidates(distinct), offered, [candidate.features for candidate in distinct]


def _name_candidates(candidates: Sequence[Candidate]) -> list[str]:
    """Name each candidate by its tag, or else by the features that not all candidates share."""
    common = set.intersection(*(set(candidate.features.items()) for candidate in candidates))
    descriptions = [
        [
            name if value == 1 else f"{name}:{value:g}"
            for name, value in candidate.features.items()
            if (name, value) not in common
        ]
        for candidate in candidates
    ]
    # If one categorical feature distinguishes the actions, its values are their names.
    prefixes = {word[: word.find("=") + 1] for words in descriptions for word in words}
    prefix = prefixes.pop() if len(prefixes) == 1 else ""
    names, occurrences = [], Counter[str]()
    for position, (candidate, words) in enumerate(zip(candidates, descriptions, strict=True), 1):
        name = (
            candidate.tag or " ".join(word.removeprefix(prefix) for word in words) or str(position)
        )
        occurrences[name] += 1
        names.append(name if occurrences[name] == 1 else f"{name} #{occurrences[name]}")
    return names


def _validate_table_size(row_count: int, column_count: int, action_count: int) -> None:
    if row_count * column_count > MAX_TABLE_CELLS:
        raise InputError(
            f"With {action_count:,} distinct actions, the log needs a table of {row_count:,} by "
            f"{column_count:,} entries. If an action's features vary by event, identify it with a "
            "tag (_tag in JSON). Otherwise read fewer events."
        )


def _build_availability(offered: list[list[int]], labels: np.ndarray) -> pd.DataFrame:
    _validate_table_size(len(offered), len(labels), len(labels))
    mask = np.zeros((len(offered), len(labels)), bool)
    for row, codes in enumerate(offered):
        mask[row, codes] = True
    return pd.DataFrame(mask, columns=labels)


def _build_feature_table(features: list[Features], labels: np.ndarray) -> pd.DataFrame | None:
    """Return the features that vary across actions, if there are any."""
    _validate_table_size(len(features), len(set().union(*features)), len(labels))
    if not any(features):
        return None
    table = pd.DataFrame(features, index=labels).fillna(0.0)
    table = table.loc[:, table.min() < table.max()]
    return None if table.empty else table
