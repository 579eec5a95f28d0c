import math

import pytest

from balancing.report.text import DisplayTable, format_table, format_with_interval


@pytest.mark.parametrize(
    ("value", "interval", "sign", "expected"),
    [
        (0.5, (0.4, 0.6), "", "0.50 (0.40 to 0.60)"),
        (0.24, (0, 100), "", "0.2 (0.0 to 100.0)"),
        (0.125, (-0.25, 0.5), "+", "+0.12 (-0.25 to +0.50)"),
        (0.5, (math.nan, math.nan), "", "0.5000"),
    ],
)
def test_precision_follows_the_interval(value, interval, sign, expected):
    assert format_with_interval(value, interval, sign) == expected


def test_table_does_not_parse_labels_as_numbers():
    rows = [["007", "1.50"], ["1e3", "10.00"], ["1.10", "6e-25"]]
    lines = format_table(DisplayTable(["action", "value"], rows)).splitlines()
    assert [line.split() for line in lines[1:]] == rows
    assert len(set(map(len, lines))) == 1


def test_table_escapes_control_characters():
    lines = format_table(DisplayTable(["action", "n"], [["\x1b[2Ja\nb", "1"]])).splitlines()
    assert len(lines) == 2
    assert lines[1].startswith(r"\x1b[2Ja b")
