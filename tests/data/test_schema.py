import inspect

import dask.dataframe as dd
import numpy as np
import pytest

import balancing as bl
from balancing.data import log_block, schema
from balancing.data.blocks import BlockCollection
from balancing.data.lazy import build_lazy_blocks
from balancing.data.locator import RowLocator
from balancing.data.log import BlockLog
from balancing.data.validators import validate_finite


def test_log_and_read_log_take_the_schema_columns_in_order():
    log_parameters = list(inspect.signature(bl.Log).parameters)
    read_parameters = list(inspect.signature(bl.read_log).parameters)
    log_parameters.remove("action_features")
    assert log_parameters == ["contexts", *(column.name for column in schema.LOG_COLUMNS)]
    assert {column.option for column in schema.LOG_COLUMNS} <= set(read_parameters)


def test_a_required_column_cannot_be_none(case):
    with pytest.raises(bl.InputError, match="rewards has shape"):
        case.to_log(rewards=None)


def test_take_selects_every_column_and_keeps_the_encoding(case):
    log = case.to_log(propensities=case.propensities, clusters=np.arange(600) // 3)
    mask = np.arange(600) >= 300
    subset = log.take(mask)
    for name in ("contexts", "actions", "rewards", "propensities"):
        assert np.array_equal(getattr(subset, name), getattr(case, name)[mask])
    assert len(set(subset.clusters)) == 100
    assert subset.encoding is log.encoding
    assert subset.has_propensities
    assert not case.to_log().take(mask).has_propensities


def test_a_new_schema_entry_is_validated_selected_and_partitioned(case, monkeypatch):
    costs = schema.LogColumn("costs", "cost", validate_finite)
    monkeypatch.setattr(log_block, "LOG_COLUMNS", (*schema.LOG_COLUMNS, costs))
    frame = case.to_frame().assign(cost=np.arange(600.0))

    def get_arguments(table):
        return {"actions": table["action"], "rewards": table["reward"], "costs": table["cost"]}

    arguments = get_arguments(frame)
    block = log_block.validate_block(frame[["x0"]], arguments, RowLocator())
    subset = BlockLog(BlockCollection(block), arguments).take(np.arange(600) < 3)
    assert subset.block.get_values("costs").tolist() == [0, 1, 2]

    dask_frame = dd.from_pandas(frame, npartitions=3)
    blocks = build_lazy_blocks(dask_frame[["x0"]], get_arguments(dask_frame))
    assert blocks.sum(lambda block: block.get_values("costs").sum()) == frame["cost"].sum()

    with pytest.raises(bl.InputError, match=r"costs is missing.*row 0"):
        log_block.validate_block(
            frame[["x0"]], get_arguments(frame.assign(cost=np.nan)), RowLocator()
        )
