import numpy as np
import pytest
from scipy.special import softmax

import balancing as bl
from balancing.nuisance.default import models


def test_policies_share_the_models_and_keep_the_values_of_evaluate(monkeypatch):
    rng = np.random.default_rng(0)
    contexts, actions = rng.normal(size=(900, 3)), rng.integers(3, size=900)
    labels = (3 * np.sin(5 * contexts[:, 0]) % 3).astype(int)
    log = bl.Log(contexts, actions, actions == labels)
    policies = {"a": softmax(contexts, axis=1), "oracle": 0.1 + 0.7 * np.eye(3)[labels]}
    policies |= {"b": "uniform", "c": "always:1"}
    expected = [bl.evaluate(log, policy).value for policy in policies.values()]
    calls, train = [], models.train_network
    monkeypatch.setattr(models, "train_network", lambda *a: calls.append(a) or train(*a))
    assert bl.compare(log, policies)["value"].tolist() == pytest.approx(expected, abs=1e-12)
    assert len(calls) == 2  # the shared network, and the oracle's own
