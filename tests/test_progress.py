import time

import dask.dataframe as dd
import pytest

import balancing as bl
from balancing import progress
from balancing.experiments.nonlinear import NonlinearSimulator


def wait_for_stderr(capsys, expected):
    deadline, stderr = time.monotonic() + 10, ""
    while expected not in stderr and time.monotonic() < deadline:
        time.sleep(0.05)
        captured = capsys.readouterr()
        stderr += captured.err
        assert captured.out == ""
    assert expected in stderr


def test_short_task_prints_nothing(capsys):
    with bl.show_progress("Reading"):
        pass
    assert capsys.readouterr() == ("", "")


def test_long_task_reports_elapsed_time_on_stderr(capsys, monkeypatch):
    monkeypatch.setattr(progress, "REDIRECTED_DELAY_SECONDS", 0.05)
    with bl.show_progress("Reading"):
        wait_for_stderr(capsys, "Reading... 00:")


def test_nested_blocks_share_one_line(capsys):
    with bl.show_progress("Outer", delay=0):
        with pytest.raises(KeyError), bl.show_progress("Inner"):
            wait_for_stderr(capsys, "Outer: Inner... ")
            raise KeyError
        wait_for_stderr(capsys, "Outer... ")


def test_line_names_the_stage_and_the_lazy_pass(capsys):
    table = dd.from_pandas(NonlinearSimulator(2, 3).sample_trial(200).to_frame(), npartitions=1)
    log = bl.Log(table[["x0", "x1"]], table["action"], table["reward"], table["propensity"])
    waited = []

    def select_actions(contexts):
        if not waited:
            waited.append(True)
            wait_for_stderr(capsys, "Running: encoding the log (pass 2 over the log)... ")
        return (contexts["x0"] > 0).astype(int)

    with bl.show_progress(delay=0):
        bl.evaluate(log, select_actions, bl.SNIPS())
    assert waited


def test_negative_delay_is_rejected():
    with pytest.raises(bl.InputError, match="delay"), bl.show_progress(delay=-1):
        pass
