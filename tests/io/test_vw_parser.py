"""Comparison with the parser in the `vowpalwabbit` wheel."""

import json

import numpy as np
import pytest

import balancing as bl

vowpalwabbit = pytest.importorskip("vowpalwabbit")

LABELS = [
    "{}:1:0.5 ",
    "0{}:-2.5e-1:.25 ",
    "{}:1:0.5 4 ",
    "4:3 {}:0:0.5 ",
    "{}:1:0.5 4 'tag ",
    "{}:1:0.5 tag",
    "event 7\t{}:1:0.5 ",
    "12:30:45\t{}:1:0.5 4 ",
]
FEATURES = ["| a b:2 a", "|n:2 a:3 city:Oslo |m a:0.5", "|n a :4 b :5", "|c x:1\ty:-2 z:0"]
JSON_EVENTS = [
    {"_label": "1:1:0.5 4", "a": {"x": 2}, "c": {"z": 3}},
    {"_label": "4:3 2:-1:0.25", "c": {"z": True, "y": False}, "_tag": "t", "x": 2},
    {"_label": {"Action": 3, "Cost": 2, "Probability": 0.5}, "c": {"z": 1}, "v": [1, 2]},
    {"_label_Action": 4, "_label_Cost": 1, "_label_Probability": 0.5, "c": {"n": {"z": 5}}},
]


def hash_feature(workspace, name):
    namespace, _, feature = name.rpartition(".")
    index = workspace.hash_space(namespace) if namespace else 0
    return workspace.hash_feature(feature, index) % 2**18


def assert_equal_to_wheel(tmp_path, lines, options=""):
    (tmp_path / "log").write_text("\n".join(lines))
    log = bl.read_vw_log(tmp_path / "log")
    workspace = vowpalwabbit.Workspace(f"--cb 4 --quiet --noconstant {options}")
    available = np.ones((len(lines), 4), bool) if log.available is None else log.available
    assert (len(log), log.labels) == (len(lines), [1, 2, 3, 4])
    for row, line in enumerate(lines):
        example = workspace.parse(line)
        (example,) = example if isinstance(example, list) else [example]
        entries = example.get_label().costs
        (observed,) = (entry for entry in entries if entry.probability > 0)
        actual = log.actions[row], -log.rewards[row], log.propensities[row]
        assert actual == (observed.action, observed.cost, observed.probability)
        listed = {entry.action for entry in entries} if len(entries) > 1 else {1, 2, 3, 4}
        assert set(np.flatnonzero(available[row]) + 1) == listed
        expected = {}
        for index, value in example.iter_features():
            expected[index % 2**18] = expected.get(index % 2**18, 0) + value
        features = {name: value for name, value in log.contexts.iloc[row].items() if value}
        assert sorted(features.values()) == sorted(expected.values())
        for name, value in features.items():
            if "=" not in name:  # the wheel has no function for the hash of a categorical feature
                assert expected[hash_feature(workspace, name)] == value


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("label", LABELS)
def test_text_format(tmp_path, label, features):
    lines = [label.format(action) + features for action in (1, 2, 3)]
    assert_equal_to_wheel(tmp_path, [*lines, "4:0:1 | a"])


def test_json_format(tmp_path):
    assert_equal_to_wheel(tmp_path, list(map(json.dumps, JSON_EVENTS)), "--json")
