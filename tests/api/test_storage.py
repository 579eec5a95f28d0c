"""Policy files."""

import json
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import balancing as bl
from tests.learning.logs import build_log, get_contexts, make_frame, make_noise_arrays

FIXTURES = Path(__file__).parent / "policies"


@pytest.mark.parametrize("learner", [bl.PolicyTree(), bl.NormPOEM(), bl.POEM(1, np.inf)], ids=type)
def test_loaded_policy_predicts_identically(learner, tmp_path):
    bl.save(policy := learner.fit_log(build_log(make_frame())), tmp_path / "policy.json")
    loaded, rows = bl.load(tmp_path / "policy.json"), make_frame(200, 1).replace("01", "unseen")
    available = pd.DataFrame({"none": True, "email": rows.index % 3 > 0})
    assert (type(loaded), loaded.get_params()) == (type(policy), policy.get_params())
    np.testing.assert_array_equal(
        loaded.predict_proba(rows, available), policy.predict_proba(rows, available)
    )


@pytest.mark.parametrize("learner", [bl.PolicyTree, bl.NormPOEM])
@pytest.mark.parametrize(
    "labels",
    [[False, True], ["007", "7"], [1, "a"], [0.5, 2], [(1, "a"), (2, "b")], [date.min, date.max]],
    ids=str,
)
def test_labels_keep_their_types(learner, labels, tmp_path):
    contexts, actions, _, propensities = make_noise_arrays(0, 60)
    rewards = actions == (contexts[:, 0] > 0)
    policy = learner().fit(contexts, pd.Series(labels).to_numpy()[actions], rewards, propensities)
    bl.save(policy, tmp_path / "policy")
    assert repr(bl.load(tmp_path / "policy").predict(contexts)) == repr(policy.predict(contexts))


def test_multilabel_policy_is_restored(tmp_path):
    contexts, _, rewards, propensities = make_noise_arrays(0, 100)
    policy = bl.NormPOEM().fit(contexts, contexts[::-1] > 0, rewards, propensities / 4)
    bl.save(policy, tmp_path / "policy.json")
    assert (bl.load(tmp_path / "policy.json").predict(contexts) == policy.predict(contexts)).all()


@pytest.mark.parametrize("name", ["tree", "norm_poem"])
def test_version_1_files_keep_their_decisions_and_training_rows(name):
    """The files were fitted to `make_frame(200)`. They must never be regenerated."""
    policy = bl.load(FIXTURES / f"{name}_v1.json")
    rows = pd.DataFrame({"age": [25, 58, 58], "spend": [20, None, 20], "zone": ["01", "01", "007"]})
    assert policy.predict(rows).tolist() == ["none", "email", "none"]
    expected = pd.read_csv(FIXTURES / "probabilities_v1.csv")[name].to_numpy()
    assert policy.predict_proba(get_contexts(make_frame(30, 1)))[:, 0] == pytest.approx(expected)
    assert not bl.evaluate(build_log(make_frame(200)), policy, bl.IPS()).supported
    assert bl.evaluate(build_log(make_frame(400, 1)), policy, bl.IPS()).supported


@pytest.mark.parametrize("name", ["tree", "norm_poem"])
def test_malformed_files_are_refused(name, tmp_path):
    text, path = (FIXTURES / f"{name}_v1.json").read_text(), tmp_path / "policy.json"
    record = json.loads(text)
    cases = [(text[:-50], "not valid JSON"), ("[]", "not a policy file"), ("", "not valid JSON")]
    cases += [(json.dumps(record | {"format_version": 2}), "version 2.*Upgrade")]
    for key in ("learner", "actions", "contexts", "model", "training_rows"):
        cases += [(json.dumps(record | {key: x}), "malformed") for x in (None, "os", [1], {})]
    for content, message in cases:
        path.write_text(content)
        with pytest.raises(bl.InputError, match=message):
            bl.load(path)


def test_failed_save_keeps_the_existing_file(tmp_path):
    (path := tmp_path / "policy.json").write_text("previous")
    for content, message in [(bl.PolicyTree(), "not fitted"), (len, "fitted policy")]:
        with pytest.raises(bl.InputError, match=message):
            bl.save(content, path)
    assert path.read_text() == "previous"
