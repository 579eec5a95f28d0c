"""The text formats: `--cb` has an event on each line, and `--cb_adf` one in each paragraph."""

import re
from collections.abc import Iterator, Sequence
from itertools import count, groupby
from typing import NamedTuple

from balancing.io.vw.event import (
    CONTINUOUS_ACTIONS,
    SLATES,
    Candidate,
    Event,
    Features,
    LineError,
    add_feature,
    build_unsupported_error,
    parse_finite,
)

NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|inf(?:inity)?)", re.IGNORECASE)
UNSUPPORTED_LABELS = {"ca": CONTINUOUS_ACTIONS, "ccb": SLATES, "slates": SLATES}


class Label(NamedTuple):
    """An observed `action:cost:probability`."""

    action: str
    cost: float
    probability: float


class _Line(NamedTuple):
    number: int
    features: Features
    label: Label | None
    tag: str | None
    is_pooled: bool
    words: list[str]  # of the label


def parse_features(segment: str, features: Features, line_number: int, namespace: str = "") -> None:
    """Add the features of `segment`, the text after one "|", to `features`."""
    tokens, scale = segment.split(), 1.0
    if segment[:1].strip():  # a namespace directly follows the "|"
        namespace, separator, value = tokens.pop(0).partition(":")
        if separator:
            scale = parse_finite(value, f"the scale of namespace {namespace!r}", line_number)
    anonymous_indices = count()
    for token in tokens:
        name, separator, value = token.partition(":")
        if value and not NUMBER.fullmatch(value):  # a categorical feature, which has no scale
            add_feature(features, namespace, f"{name}={value}", 1.0)
            continue
        number = parse_finite(value, f"the feature {name!r}", line_number) if separator else 1.0
        add_feature(features, namespace, name or str(next(anonymous_indices)), scale * number)


def list_actions(words: Sequence[str]) -> list[str]:
    """Return the action of each entry of a label. A number's leading zeros are not significant."""
    return [re.sub(r"^0+(?=\d+$)", "", word.partition(":")[0]) for word in words]


def parse_observed_label(words: Sequence[str], line_number: int) -> Label | None:
    """Return the entry that has a probability. Others only list actions, or their known costs."""
    entries = [word.split(":") for word in words]
    observed = [entry for entry in entries if len(entry) >= 3]
    if not observed and all(len(entry) == 1 for entry in entries):
        return None
    if len(observed) != 1 or len(observed[0]) != 3 or not observed[0][0]:
        raise LineError(
            line_number,
            f"has the label {' '.join(words)!r:.80}. Write exactly one action:cost:probability.",
        )
    _, cost, probability = observed[0]
    return Label(
        list_actions(words)[entries.index(observed[0])],
        parse_finite(cost, "the cost", line_number),
        parse_finite(probability, "the probability", line_number),
    )


def _parse_line(number: int, text: str) -> _Line:
    head, *segments = text.split("|")
    if "\t" in head:  # Vowpal Wabbit discards the text up to the first tab
        prefix, _, head = head.partition("\t")
        if prefix.strip() == "shared" or (":" in prefix and ":" not in head):
            raise LineError(
                number, "has a tab after its label, which discards it. Replace it with a space."
            )
    words, tag = head.split(), None
    if words and words[0] in UNSUPPORTED_LABELS:
        raise build_unsupported_error(number, UNSUPPORTED_LABELS[words[0]])
    # The last word is a tag if it starts with a quote or touches the "|".
    is_adjacent = bool(segments and head[-1:].strip())
    if words and (words[-1].startswith("'") or (is_adjacent and _may_be_tag(words[-1]))):
        tag = words.pop().removeprefix("'")
    is_pooled = words[:1] == ["shared"]
    label = None if is_pooled else parse_observed_label(words, number)
    if not segments and label is None and not is_pooled:
        raise LineError(
            number, "has no '|'. Write 'action:cost:probability | features', or remove the line."
        )
    features: Features = {}
    for segment in segments:
        parse_features(segment, features, number)
    return _Line(number, features, label, tag, is_pooled, words)


def _may_be_tag(word: str) -> bool:
    return word != "shared" and word.count(":") != 2


def _has_action_lines(paragraphs: list[list[_Line]]) -> bool:
    """Return whether the file is `--cb_adf`, whose paragraphs have at most one label each."""
    if any(line.is_pooled for paragraph in paragraphs for line in paragraph):
        return True
    label_counts = [sum(line.label is not None for line in each) for each in paragraphs]
    is_multiline = [
        len(each) > 1 and n == 1 for each, n in zip(paragraphs, label_counts, strict=True)
    ]
    return sum(is_multiline) > sum(n > 1 for n in label_counts)


def _build_multiline_event(lines: list[_Line]) -> Event | None:
    shared = lines[0].features if lines[0].is_pooled else {}
    actions = lines[1:] if lines[0].is_pooled else lines
    labelled = [(i, line.number, line.label) for i, line in enumerate(actions) if line.label]
    extra = [line.number for line in actions if line.is_pooled] + [n for _, n, _ in labelled[1:]]
    if extra:
        raise LineError(
            min(extra),
            f"is a second label or a misplaced shared line in the event at line {lines[0].number}. "
            "Separate events with an empty line, and start each with its shared line.",
        )
    if not labelled:
        return None
    ((index, line_number, label),) = labelled
    candidates = [Candidate(line.features, line.tag) for line in actions]
    return Event(line_number, shared, candidates, index, label.cost, label.probability)


def _has_eval_labels(lines: list[_Line]) -> bool:
    """Return whether each label starts with the evaluated policy's action, as for `--eval`."""
    labelled = [line for line in lines if line.label]
    if not labelled or any(":" in line.words[0] for line in labelled):
        return False
    if any(first in others for first, *others in (list_actions(e.words) for e in labelled)):
        return True  # a list of available actions has no duplicates
    if all(len(line.words) == 2 for line in labelled):
        raise LineError(
            labelled[0].number,
            f"starts with {labelled[0].words[0]!r}, which may be the policy's action of --eval or "
            "an available action. Remove it, or write available actions after the logged one.",
        )
    return False


def _build_single_line_event(line: _Line, is_eval: bool) -> Event | None:
    if line.label is None:
        return None
    listed = list_actions(line.words[1:] if is_eval else line.words)
    return Event(line.number, line.features, [], *line.label, listed_actions=listed)


def parse_text_events(lines: Sequence[str]) -> Iterator[Event | None]:
    """Yield each event of a `--cb` or `--cb_adf` file, or None for one without a label."""
    paragraphs = [
        [_parse_line(number, text.rstrip()) for number, text in group]
        for is_filled, group in groupby(enumerate(lines, 1), lambda pair: bool(pair[1].strip()))
        if is_filled
    ]
    if _has_action_lines(paragraphs):
        return map(_build_multiline_event, paragraphs)
    parsed = [line for paragraph in paragraphs for line in paragraph]
    is_eval = _has_eval_labels(parsed)
    return (_build_single_line_event(line, is_eval) for line in parsed)
