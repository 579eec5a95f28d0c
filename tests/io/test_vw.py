"""Vowpal Wabbit's formats."""

import gzip
import json
import warnings

import numpy as np
import pytest
import sklearn

import balancing as bl
from tests.logs import ORACLE, get_shared_path

EXPECTED = json.loads((ORACLE / "vw_estimators.json").read_text())
ADF_TEXT = """shared |User:2 age:3 city=Oslo
|Item id=tea price:2
0:-1:0.25 |Item id=soup price:5

shared |User age:1
0:0.5:0.5 |Item price:5 id=soup
|Item id=cake price:4

shared |User age:2
0:0:0.5 |Item id=tea price:2
|Item id=cake price:4
"""


def format_event(index=0, cost=-1, tags="ab", **fields):
    actions = [{"_tag": tag, "i": {"size": ord(tag), "stock": cost}} for tag in tags]
    label = {"_label_cost": cost, "_label_probability": 0.5, "_labelIndex": index}
    return json.dumps(label | {"c": {"u": {"x": cost, "_id": 7}, "_multi": actions}} | fields)


def read_text(tmp_path, text):
    (tmp_path / "log.txt").write_text(text)
    return bl.read_vw_log(tmp_path / "log.txt")


@pytest.mark.parametrize("name", EXPECTED)
def test_estimates_equal_those_of_vw_estimators(name):
    log = bl.read_vw_log(get_shared_path(f"data/vw/{name}"))
    for policy, expected in EXPECTED[name].items():
        for estimator in (bl.IPS(), bl.SNIPS()):
            result = bl.evaluate(log, log.actions if policy == "chosen" else policy, estimator)
            assert result.value == pytest.approx(expected[estimator.name], abs=1e-12)


@pytest.mark.parametrize(
    ("name", "row_count", "action_count"),
    [
        ("cb_adf_sm.data", 4, 2),
        ("cb_explore_cover.dat", 8, 2),
        ("cb_load.dat", 113, 7),
        ("cb_multi_cost.dat", 5, 4),
        ("cb_test256.json", 260, 2),
        ("cb_test_non_binary_costs.ldf", 10, 2),
        ("cb_test_with_empty_shared_feature.ldf", 2, 2),
        ("rcv1_raw_cb_small.vw", 1000, 2),
    ],
)
def test_public_samples_are_read(name, row_count, action_count):
    with warnings.catch_warnings(action="ignore"):
        log = bl.read_vw_log(get_shared_path(f"data/vw/{name}"))
    assert (len(log), len(log.labels)) == (row_count, action_count)


def test_multiline_actions_are_identified_by_features_not_position(tmp_path):
    log = read_text(tmp_path, ADF_TEXT)
    soup, tea = log.labels
    assert log.actions.tolist() == [soup, soup, tea]
    assert log.available.tolist() == [[True, True], [True, False], [False, True]]
    assert sorted(log.action_features["Item.price"]) == [2, 4, 5]
    assert log.contexts.to_dict("list") == {"User.age": [6, 1, 2], "User.city=Oslo": [2, 0, 0]}
    assert (log.rewards.tolist(), log.propensities.tolist()) == ([1, -0.5, 0], [0.25, 0.5, 0.5])


def test_single_line_labels_with_tags_and_action_lists(tmp_path):
    log = read_text(tmp_path, "1:2:0.5 id7| a b:2\r\n\r\n2:0:0.5 3 'id8 | a a\r\n3:1:0.5|n a\r\n")
    assert log.actions.tolist() == [1, 2, 3]
    assert log.contexts.to_dict("list") == {"a": [1, 2, 0], "b": [2, 0, 0], "n.a": [0, 0, 1]}
    assert log.available.tolist() == [[1, 1, 1], [0, 1, 1], [1, 1, 1]]


def test_pdrop_weights_equal_repeating_the_kept_events(tmp_path):
    events = [format_event(0, -1), format_event(1, -3), format_event(1, -2)]
    log = read_text(tmp_path, "\n".join([*events, format_event(0, 0, pdrop=0.75)]))
    assert log.action_features.to_dict() == {"i.size": {"a": 97, "b": 98}}
    assert bl.evaluate(log, "always:a", bl.IPS()).value == pytest.approx(2 / 7)
    assert bl.evaluate(log, "always:a", bl.SNIPS()).value == pytest.approx(1 / 5)


def test_compressed_files_are_concatenated_and_exclusions_are_reported(tmp_path):
    lines = [format_event(0), format_event(1, _skipLearn=True), '{"c": {"_multi": [{}]}}']
    (tmp_path / "1.json.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    (tmp_path / "2.json").write_text(format_event(0, -2, tags="ba"))
    with pytest.warns(UserWarning, match="2 of the 4 events"):
        log = bl.read_vw_log(tmp_path)
    assert (log.actions.tolist(), log.rewards.tolist()) == (["a", "b"], [1, 2])
    assert bl.evaluate(log, np.eye(2), bl.IPS()).value == pytest.approx(3)


@pytest.mark.parametrize(
    ("first_line", "second_line", "message"),
    [
        (format_event(), format_event(pdrop=1), "pdrop 1"),
        (format_event(), format_event(2), "_labelIndex 2"),
        (format_event(), format_event()[:-9], "not a valid JSON object"),
        (format_event(), format_event(_label_probability=0), "propensities"),
        (format_event(), format_event(_label_cost=None), "_label_cost"),
        (format_event(), '{"_label_ca": {"cost": 1}, "c": {}}', "continuous actions"),
        (format_event(), '{"_outcomes": [], "c": {}}', "slates"),
        ("1:0:0.5 | a", "ca 185.1:0.6:0.01 | a", "continuous actions"),
        ("1:0:0.5 | a", "slates shared 0.8 | a", "slates"),
        ("1:0:0.5 | a", "2:1 | a", "action:cost:probability"),
        ("1:0:0.5 | a", "2:high:0.5 | a", "the cost"),
        ("1:0:0.5 | a", "2:1:0.5 | a:nan", "the feature 'a'"),
        ("shared | a", "shared | b", "misplaced shared line"),
    ],
)
def test_invalid_line_is_named(tmp_path, first_line, second_line, message):
    with pytest.raises(bl.InputError, match=message) as error:
        read_text(tmp_path, f"{first_line}\n{second_line}\n")
    assert "line 2 of" in str(error.value)


@pytest.mark.parametrize("text", [ADF_TEXT, "1:0:0.5 |n a\n2:1:0.5 | b\n", format_event()])
def test_command_detects_the_format(tmp_path, command, text):
    (path := tmp_path / "log").write_text(text)
    status, _, stderr = command("evaluate", path, "--policy", "pi_*")
    assert (status, "has no columns" in stderr) == (2, True)
    assert "applies to tables" in command("learn", path, "--counts", "n")[2]


def test_eval_label_starts_with_the_evaluated_action(tmp_path):
    log = read_text(tmp_path, "2 1:1:0.5 | a\n2 2:0:0.5 | b\n1 3:2:0.5 | b\n")
    assert (log.actions.tolist(), log.available) == ([1, 2, 3], None)
    with pytest.raises(bl.InputError, match=r"line 1 .*--eval"):
        read_text(tmp_path, "2 1:1:0.5 | a\n1 2:0:0.5 | b\n")


@pytest.mark.parametrize("line", ["1:1:0.5\t| a", "shared\t| a"])
def test_label_before_a_tab_is_rejected(tmp_path, line):
    with pytest.raises(bl.InputError, match=r"line 1 .*tab"):
        read_text(tmp_path, line)


def test_contexts_ignore_the_global_transform_output(tmp_path):
    with sklearn.config_context(transform_output="pandas"):
        assert read_text(tmp_path, "1:1:0.5 | x:3").contexts.to_dict("list") == {"x": [3]}
