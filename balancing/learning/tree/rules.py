"""A fitted tree as one line of text for each leaf."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from balancing.learning.tree.nodes import LevelTest, Node, ThresholdTest, iterate_leaves


def format_tree_rules(root: Node, names: Sequence[str], labels: Sequence[Any]) -> list[str]:
    """Return each leaf's conditions, action and share. Conditions on one column are combined."""
    lines = []
    for leaf, path in iterate_leaves(root):
        steps: dict[int, list[Any]] = {}
        for split, is_left in path:
            steps.setdefault(split.column, []).append((split.test, is_left))
        conditions = [
            _format_levels(names[column], tests)
            if isinstance(tests[0][0], LevelTest)
            else _format_interval(names[column], tests)
            for column, tests in steps.items()
        ]
        subject = f"if {' and '.join(conditions)}" if conditions else "always"
        actions = ", else ".join(str(labels[k]) for k in leaf.ranking[: leaf.used_count])
        lines.append(f"{subject}: {actions} ({leaf.share:.1%} of rows)")
    return lines


def _format_number(value: float) -> str:
    return repr(value).removesuffix(".0")


def _format_interval(name: str, tests: list[tuple[ThresholdTest, bool]]) -> str:
    low = max((test.threshold for test, is_left in tests if not is_left), default=-math.inf)
    high = min((test.threshold for test, is_left in tests if is_left), default=math.inf)
    if low >= high:
        return f"{name} is missing"
    if low == -math.inf:
        text = f"{name} is not missing" if high == math.inf else f"{name} <= {_format_number(high)}"
    elif high == math.inf:
        text = f"{name} > {_format_number(low)}"
    else:
        text = f"{_format_number(low)} < {name} <= {_format_number(high)}"
    has_missing = all(t.has_missing and t.is_missing_left == is_left for t, is_left in tests)
    return f"({text} or missing)" if has_missing else text


def _format_levels(name: str, tests: list[tuple[LevelTest, bool]]) -> str:
    excluded = dict.fromkeys(each for test, is_left in tests if not is_left for each in test.levels)
    required = [test.levels for test, is_left in tests if is_left]
    levels: list[Hashable] = list(excluded)
    if required:
        allowed = set(required[0]).intersection(*required).difference(excluded)
        levels = [level for level in required[0] if level in allowed]
    texts = ["missing" if level is None else repr(level) for level in levels]
    if len(texts) == 1:
        return f"{name} {'is' if required else 'is not'} {texts[0]}"
    return f"{name} {'in' if required else 'not in'} {{{', '.join(texts)}}}"
