"""The public logs of docs/logs.md, against direct calculations."""

import json

import pandas as pd
import pytest

import balancing as bl
from tests.logs import get_shared_path


def test_aggregated_turnout_matches_its_rows(command, tmp_path):
    rows = pd.read_csv(get_shared_path("data/experiments/social.csv.gz"))
    contexts = ["sex", "yearofbirth", "primary2004", "hhsize"]
    groups = rows.groupby([*contexts, "messages"])["primary2006"]
    groups.agg(voters="size", votes="sum").to_csv(path := tmp_path / "turnout.csv")
    arguments = "--action messages --reward votes --counts voters --reward-totals --json"
    arguments += " --policy always:Neighbors --estimator fcb-blind"
    record = json.loads(command("evaluate", path, "--contexts", *contexts, *arguments.split())[1])
    log = bl.Log(rows[contexts], rows["messages"], rows["primary2006"])
    expected = bl.evaluate(log, "always:Neighbors", bl.FCB(reward_model=None))
    assert len(rows) == 305_866
    assert record["value"] == pytest.approx(expected.value, abs=1e-8)
    assert record["standard_error"] == pytest.approx(expected.standard_error, rel=0.02)
