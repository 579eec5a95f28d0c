import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression

import balancing as bl

ROW_COUNT = 300
CODES = np.arange(ROW_COUNT) % 3
CONTEXTS = np.random.default_rng(0).normal(size=(ROW_COUNT, 2))
SIZES = ["low", "medium", "high"]
SNIPS = bl.SNIPS("rough")


def build_log(actions):
    """Return a log in which the reward of the k-th action is k."""
    return bl.Log(CONTEXTS, actions, CODES)


def estimate_value(log, policy, estimator=SNIPS):
    return bl.evaluate(log, policy, estimator).value


def build_columns(names, values):
    return {name: np.full(ROW_COUNT, value) for name, value in zip(names, values, strict=True)}


@pytest.mark.parametrize("build_table", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
@pytest.mark.parametrize("template", ["{}", "q_{}", "new_pi_{}", "P({})", "{}_score", "v2.p {}"])
@pytest.mark.parametrize("labels", [["a", "b", "c"], [1, 10, 11], ["x_a", "x_b", "x_c"]])
def test_columns_are_aligned_by_name(build_table, template, labels):
    log = build_log(np.array(labels)[CODES])
    table = build_table(build_columns(map(template.format, labels[::-1]), [0.7, 0.2, 0.1]))
    assert estimate_value(log, table) == pytest.approx(2 * 0.7 + 0.2)
    assert estimate_value(log, f"always:{labels[2]}", bl.DM(table)) == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["u", "v", "w"], "do not name the actions"),
        (["p10", "p11", "p12"], "do not name the actions"),
        (["q_1", "q_2", "q_3"], "no column for the action 0"),
        (["0", "1", "1.0"], "two columns for 1"),
    ],
)
def test_unmatched_prediction_columns_are_rejected(names, message):
    predictions = pl.DataFrame(build_columns(names, [0, 1, 2]))
    with pytest.raises(bl.InputError, match=message):
        estimate_value(build_log(CODES), "uniform", bl.DM(predictions))


@pytest.mark.parametrize("build_table", [pd.DataFrame, pl.DataFrame])
def test_default_column_names_are_positions(build_table):
    table = build_table(np.tile([0.1, 0.2, 0.7], (ROW_COUNT, 1)))
    assert estimate_value(build_log(np.array([*"abc"])[CODES]), table) == pytest.approx(1.6)


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, pd.DataFrame, pl.DataFrame])
def test_single_column_is_a_vector_of_actions(convert):
    assert estimate_value(build_log(CODES), convert(np.ones((ROW_COUNT, 1), int))) == 1


def test_single_column_named_for_an_action_is_its_probability():
    assert estimate_value(build_log(CODES), pd.DataFrame(build_columns(["pi_2"], [1]))) == 2


ARROW_SIZES = pa.DictionaryArray.from_arrays(CODES, SIZES, ordered=True)


@pytest.mark.parametrize(
    "actions",
    [
        pd.Categorical.from_codes(CODES, SIZES, ordered=True),
        pl.Series(np.array(SIZES)[CODES], dtype=pl.Enum(SIZES)),
        ARROW_SIZES,
        pd.Series(pd.arrays.ArrowExtensionArray(ARROW_SIZES)),
    ],
)
def test_ordered_categorical_keeps_its_order(actions):
    log = build_log(actions)
    assert log.labels == log.take(np.arange(ROW_COUNT) > 100).labels == SIZES
    assert estimate_value(log, np.tile([0, 0, 1], (ROW_COUNT, 1))) == pytest.approx(2)


def test_ordered_categorical_keeps_its_order_in_a_lazy_log():
    actions = pd.Categorical.from_codes(CODES, SIZES, ordered=True)
    frame = dd.from_pandas(pd.DataFrame({"x": CONTEXTS[:, 0], "action": actions}), npartitions=3)
    assert bl.Log(frame[["x"]], frame["action"], frame["x"]).labels == SIZES


def test_unused_category_may_have_a_column():
    log = build_log(pd.Categorical.from_codes(CODES + 1, ["none", *SIZES], ordered=True))
    assert estimate_value(log, np.tile([0, 0, 1, 0], (ROW_COUNT, 1))) == pytest.approx(1)
    assert estimate_value(log, "uniform") == pytest.approx(1)


def test_classifier_inputs_and_outputs_are_aligned_by_name():
    contexts = pd.DataFrame(CONTEXTS, columns=["u", "v"])
    log = bl.Log(contexts, pd.Categorical.from_codes(CODES, SIZES, ordered=True), CODES)
    targets = np.array(SIZES)[np.digitize(contexts["v"], [-1.5, -0.5])]
    model = LogisticRegression().fit(contexts[["v", "u"]], targets)
    expected = pd.DataFrame(model.predict_proba(contexts[["v", "u"]]), columns=model.classes_)
    for policy in (model, model.predict_proba):
        assert estimate_value(log, policy) == pytest.approx(estimate_value(log, expected))


def build_feedback(**changes):
    feedback = {"context": CONTEXTS, "action": CODES + 1, "reward": CODES, "n_actions": 5}
    return feedback | {"position": np.arange(ROW_COUNT) % 2} | changes


def test_obp_action_count_defines_uniform_and_the_columns():
    log = bl.Log.from_obp(build_feedback())
    with pytest.raises(bl.InputError, match=r"never logged \(40\.0% on all"):
        estimate_value(log, "uniform")
    assert estimate_value(log, np.tile([0, 0, 0, 1, 0], (ROW_COUNT, 1))) == pytest.approx(2)
    with pytest.raises(bl.InputError, match=r"action is 3 at row 2.*n_actions=3"):
        bl.Log.from_obp(build_feedback(n_actions=3))


def test_obp_arrays_are_indexed_by_position():
    def compute_action_dist(context):
        assert context is CONTEXTS
        return np.tile(np.eye(5)[:, [1, 3]], (len(context), 1, 1))

    predictions = np.tile(np.arange(10.0).reshape(5, 2), (ROW_COUNT, 1, 1))
    log = bl.Log.from_obp(build_feedback())
    assert estimate_value(log, compute_action_dist, bl.DM(predictions)) == pytest.approx(4.5)
