"""The text formats: `--cb` has an event on each line, and `--cb_adf` one in each paragraph."""

from collections.abc import Iterator, Sequence
from itertools import groupby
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
    listed_actions: list[str]


def parse_features(segment: str, features: Features, line_number: int, namespace: str = "") -> None:
    """Add the features of `segment`, the text after one "|", to `features`."""
    tokens, scale = segment.split(), 1.0
    if segment[:1].strip():  # a namespace directly follows the "|"
        namespace, separator, value = tokens.pop(0).partition(":")
        if separator:
            scale = parse_finite(value, f"the scale of namespace {namespace!r}", line_number)
    for position, token in enumerate(tokens):
        name, separator, value = token.partition(":")
        try:
            float(value or 1)
        except ValueError:  # "name:text" is a categorical feature
            name, separator = f"{name}={value}", ""
        number = parse_finite(value, f"the feature {name!r}", line_number) if separator else 1.0
        add_feature(features, namespace, name or str(position), scale * number)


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
    action, cost, probability = observed[0]
    return Label(
        action,
        parse_finite(cost, "the cost", line_number),
        parse_finite(probability, "the probability", line_number),
    )


def _parse_line(number: int, text: str) -> _Line:
    head, *segments = text.split("|")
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
    listed_actions = [word.partition(":")[0] for word in words]
    return _Line(number, features, label, tag, is_pooled, listed_actions)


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
    return sum(is_multiline) > sum(count > 1 for count in label_counts)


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


def _build_single_line_event(line: _Line) -> Event | None:
    if line.label is None:
        return None
    action, cost, probability = line.label
    listed = line.listed_actions if len(line.listed_actions) > 1 else []
    return Event(line.number, line.features, [], action, cost, probability, listed_actions=listed)


def parse_text_events(lines: Sequence[str]) -> Iterator[Event | None]:
    """Yield each event of a `--cb` or `--cb_adf` file, or None for one without a label."""
    paragraphs = [
        [_parse_line(number, text.rstrip()) for number, text in group]
        for is_filled, group in groupby(enumerate(lines, 1), lambda pair: bool(pair[1].strip()))
        if is_filled
    ]
    if _has_action_lines(paragraphs):
        return map(_build_multiline_event, paragraphs)
    return (_build_single_line_event(line) for paragraph in paragraphs for line in paragraph)
