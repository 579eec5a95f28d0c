"""The JSON formats. DSJSON has the features under "c", and `--json` at the top level."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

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
from balancing.io.vw.text import list_actions, parse_observed_label

UNSUPPORTED_KEYS = {"_label_ca": CONTINUOUS_ACTIONS, "_outcomes": SLATES, "_slots": SLATES}
LABEL_PREFIX = "_label_"


class _Object(list[tuple[str, Any]]):
    """The members of a JSON object, whose keys may be repeated."""


def _collect_features(value: Any, namespace: str, name: str, features: Features, line: int) -> None:
    """Add the member `name` of `namespace`. An object or an array opens a namespace."""
    if isinstance(value, _Object):
        for key, member in value:
            if key == "_text" and isinstance(member, str):
                for word in member.split():
                    add_feature(features, name, word, 1.0)
            elif not key.startswith("_"):
                _collect_features(member, name, key, features, line)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            item_name = name if isinstance(item, list) else str(index)
            _collect_features(item, name, item_name, features, line)
    elif isinstance(value, str):
        add_feature(features, namespace, f"{name}={value}", 1.0)
    elif value is not None:
        add_feature(features, namespace, name, parse_finite(value, f"the feature {name!r}", line))


def _parse_example(example: Any, line_number: int) -> Candidate:
    if not isinstance(example, _Object):
        raise LineError(line_number, "has an entry of _multi that is not an object. Correct it.")
    features: Features = {}
    _collect_features(example, "", "", features, line_number)
    tag = dict(example).get("_tag")
    return Candidate(features, None if tag in (None, "") else str(tag))


def _find_label(fields: dict[str, Any], line_number: int) -> dict[str, Any]:
    """Return the label's fields by lowercase name, from "_label" and the "_label_*" members."""
    nested, label = fields.get("_label"), {}
    if isinstance(nested, _Object):
        label = {key.lower(): value for key, value in nested}
    elif isinstance(nested, str) and (parsed := parse_observed_label(nested.split(), line_number)):
        label = parsed._asdict() | {"listed_actions": list_actions(nested.split())}
    return label | {
        key.removeprefix(LABEL_PREFIX).lower(): value
        for key, value in fields.items()
        if key.startswith(LABEL_PREFIX)
    }


def _get_first(fields: dict[str, Any], key: str) -> Any:
    """Return the chosen action's entry of the array "a" or "p", if DSJSON has that array."""
    values = fields.get(key)
    return values[0] if type(values) is list and values else None


def _find_chosen_index(
    fields: dict[str, Any], label: dict[str, Any], candidate_count: int, line_number: int
) -> int:
    if fields.get("_labelIndex") is not None:
        name, value, first = "_labelIndex", fields["_labelIndex"], 0
    else:
        name, value, first = "_label_Action", label.get("action", _get_first(fields, "a")), 1
    index = parse_finite(value, name, line_number) - first
    if not (index.is_integer() and 0 <= index < candidate_count):
        raise LineError(
            line_number,
            f"has {name} {value!r}, but _multi has {candidate_count} actions. "
            f"Write an integer from {first} to {candidate_count - 1 + first}.",
        )
    return int(index)


def _parse_drop_probability(fields: dict[str, Any], line_number: int) -> float:
    value = parse_finite(fields.get("pdrop") or 0, "pdrop", line_number)
    if not 0 <= value < 1:
        raise LineError(
            line_number,
            f"has pdrop {value:g}, so it has no sample weight 1/(1 - pdrop). "
            "Write a value in [0, 1).",
        )
    return value


def _decode_object(text: str, line_number: int) -> _Object:
    try:
        members = json.loads(text, object_pairs_hook=_Object)
        if not isinstance(members, _Object):
            raise ValueError("it is another JSON value")
    except (ValueError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else error
        raise LineError(
            line_number, f"is not a valid JSON object ({cause}). Write one event on each line."
        ) from error
    return members


def _is_dsjson(fields: dict[str, Any]) -> bool:
    """Return whether "c" is DSJSON's context. In `--json`, it is a namespace like any other."""
    if not isinstance(fields.get("c"), _Object) or "_multi" in fields:
        return False
    has_ranking = _get_first(fields, "a") is not None and _get_first(fields, "p") is not None
    has_actions = any(key in ("_multi", "_slots") for key, _ in fields["c"])
    return has_actions or has_ranking or "EventId" in fields


def _parse_event(text: str, line_number: int) -> Event | None:
    members = _decode_object(text, line_number)
    fields = dict(members)
    is_dsjson = _is_dsjson(fields)
    context = fields["c"] if is_dsjson else members
    context_fields = dict(context)
    for key, kind in UNSUPPORTED_KEYS.items():
        if key in fields or key in context_fields:
            raise build_unsupported_error(line_number, f"{key}, for {kind}")
    if fields.get("_skipLearn") is True:
        return None
    examples = context_fields.get("_multi") or []
    if type(examples) is not list:
        raise LineError(line_number, "has a _multi that is not an array. Correct it.")
    candidates = [_parse_example(example, line_number) for example in examples]
    label = _find_label(fields, line_number)
    for index, example in enumerate(examples):  # `--json` may label the chosen action itself
        if not label and (label := _find_label(dict(example), line_number)):
            fields["_labelIndex"] = index
    if not label:
        return None
    action: int | str
    if candidates:
        action = _find_chosen_index(fields, label, len(candidates), line_number)
    elif "listed_actions" in label:  # a text label, whose action may be a name
        action = str(label["action"])
    else:
        action = f"{parse_finite(label.get('action'), '_label_Action', line_number):.15g}"
    probability = label.get("probability", _get_first(fields, "p") if is_dsjson else None)
    return Event(
        line_number,
        _parse_example(context, line_number).features,
        candidates,
        action,
        parse_finite(label.get("cost"), "_label_cost", line_number),
        parse_finite(probability, "_label_probability", line_number),
        _parse_drop_probability(fields, line_number) if is_dsjson else 0.0,
        label.get("listed_actions", ()),
    )


def parse_json_events(lines: Sequence[str]) -> Iterator[Event | None]:
    """Yield the event on each line, or None for one that has `_skipLearn` or no label."""
    return (_parse_event(text, number) for number, text in enumerate(lines, 1) if text.strip())
