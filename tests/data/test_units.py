import numpy as np
import pandas as pd
import pytest

import balancing as bl
from balancing.data.units import rank_units
from balancing.learning.inputs import build_training_data
from balancing.learning.training import _split_validation


@pytest.fixture
def copies():
    """Return the arguments of a log with five copies of each row, and each row's original."""
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(200, 4)), rng.integers(2, size=200), rng.normal(size=200)
    originals = rng.permutation(np.arange(1000) % 200)
    return [*(column[originals] for column in columns), np.full(1000, 0.5)], originals


@pytest.mark.parametrize("keywords", [{}, {"sample_weight": np.ones(1000)}])
def test_a_duplicate_set_is_one_unit(copies, keywords):
    columns, originals = copies
    units = rank_units(bl.Log(*columns, **keywords), 0)
    assert (pd.factorize(units)[0] == pd.factorize(originals)[0]).all()


def test_learn_splits_duplicates_as_it_splits_clusters(copies):
    columns, originals = copies
    implicit, explicit = (
        bl.learn(bl.Log(*columns, ids), bl.PolicyTree()) for ids in (None, originals)
    )
    assert (implicit.held_out == explicit.held_out).all()
    assert not np.intersect1d(originals[implicit.held_out], originals[~implicit.held_out]).size
    assert implicit.result.gain.standard_error == pytest.approx(
        explicit.result.gain.standard_error, rel=0.1
    )
    # The rewards are noise, so the gain is that of the held-out units' plain weighted mean.
    expected = bl.evaluate(implicit.result.log, implicit.policy, bl.SNIPS()).gain
    assert implicit.result.gain.value == pytest.approx(expected.value, abs=expected.standard_error)


def test_validation_split_keeps_units_together(copies):
    data = build_training_data(bl.Log(*copies[0]), copies[0][1], True, 0)
    training, validation = _split_validation(data, 0.25, np.random.default_rng(0))
    assert validation.row_count == 250
    assert not np.intersect1d(training.losses, validation.losses).size


def test_estimators_with_different_encodings_have_the_same_units(copies):
    log = bl.Log(*copies[0])
    first, second = (bl.evaluate(log, "always:1", each) for each in (bl.SNIPS(), bl.FCB.paper()))
    assert first.minus(second).value == pytest.approx(first.value - second.value)
