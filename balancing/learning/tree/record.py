"""A fitted tree as JSON values, with columns and actions by name."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from balancing._validation import validate_number
from balancing.data.labels import to_python_scalar
from balancing.errors import InputError, format_names
from balancing.learning.records import decode_value, encode_value
from balancing.learning.tree.nodes import Leaf, LevelTest, Node, Split, ThresholdTest


def get_field(record: Any, name: str, expected_type: type = object) -> Any:
    """Return `record[name]`. Raise `InputError` if it is absent or not of `expected_type`."""
    if not isinstance(record, dict) or name not in record:
        raise _build_error(f"an object lacks {name!r}")
    if not isinstance(record[name], expected_type):
        raise _build_error(f"{name!r} is {record[name]!r}, not a {expected_type.__name__}")
    return record[name]


def get_number(record: Any, name: str, **bounds: Any) -> Any:
    """Return `record[name]`, which `validate_number` checks against `bounds`."""
    validate_number(f"The tree's {name!r}", value := get_field(record, name), **bounds)
    return value


def _build_error(problem: str) -> InputError:
    return InputError(f"The tree's record is malformed: {problem}. Save the fitted tree again.")


@dataclass(frozen=True)
class TreeCodec:
    """Converts nodes to and from JSON values."""

    names: list[str]  # of the contexts
    labels: list[Hashable]  # of the actions

    def encode_node(self, node: Node) -> dict[str, Any]:
        """Return the record of `node` and its descendants."""
        if isinstance(node, Leaf):
            ranking = [encode_value(to_python_scalar(self.labels[k])) for k in node.ranking]
            actions, fallbacks = ranking[: node.used_count], ranking[node.used_count :]
            return {"actions": actions, "fallbacks": fallbacks, "share": node.share}
        record: dict[str, Any] = {"column": self.names[node.column]}
        if isinstance(test := node.test, LevelTest):
            record |= {
                "levels": encode_value(list(test.levels)),
                "other_levels": encode_value(list(test.other_levels)),
            }
        else:
            record |= {
                "at_most": test.threshold if math.isfinite(test.threshold) else None,
                "or_missing": test.is_missing_left,
                "has_missing": test.has_missing,
            }
        return record | {"then": self.encode_node(node.left), "else": self.encode_node(node.right)}

    def decode_node(self, record: Any, max_depth: int) -> Node:
        """Validate the record of a tree of at most `max_depth` levels, and return its root."""
        if not isinstance(record, dict) or "column" not in record:
            return self._decode_leaf(record)
        if max_depth == 0:
            raise _build_error("the tree exceeds the maximum depth")
        if (name := record["column"]) not in self.names:
            raise _build_error(f"the column {name!r} is not among {format_names(self.names)}")
        left, right = (
            self.decode_node(get_field(record, key), max_depth - 1) for key in ("then", "else")
        )
        return Split(self.names.index(name), _decode_test(record), left, right)

    def _decode_leaf(self, record: Any) -> Leaf:
        actions = _get_labels(record, "actions")
        ranking = actions + _get_labels(record, "fallbacks")
        if not actions or len(ranking) != len(self.labels) or set(ranking) != set(self.labels):
            raise _build_error(
                f"a leaf ranks {format_names(ranking)}, not each of {format_names(self.labels)}"
            )
        share = get_number(record, "share", minimum=0, maximum=1)
        return Leaf(tuple(map(self.labels.index, ranking)), share, len(actions))


def _get_labels(record: Any, name: str) -> tuple[Hashable, ...]:
    labels = decode_value(get_field(record, name, list))
    if not all(isinstance(label, Hashable) for label in labels):
        raise _build_error(f"{name!r} has a value that is not a string or a number")
    return tuple(labels)


def _decode_test(record: dict[str, Any]) -> ThresholdTest | LevelTest:
    if "levels" in record:
        test = LevelTest(_get_labels(record, "levels"), _get_labels(record, "other_levels"))
        if len(set(levels := test.levels + test.other_levels)) < len(levels):
            raise _build_error(f"a level of {record['column']!r} is listed twice")
        return test
    threshold = get_number(record, "at_most", allow_none=True)
    return ThresholdTest(
        math.inf if threshold is None else float(threshold),
        get_field(record, "or_missing", bool),
        get_field(record, "has_missing", bool),
    )
