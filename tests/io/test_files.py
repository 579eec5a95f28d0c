import gzip
import json
import re
import zipfile
from compression import zstd

import numpy as np
import pandas as pd
import polars
import pyarrow.csv
import pytest

import balancing as bl
from tests.logs import get_shared_path, make_linear_case

CASE = make_linear_case(120, width=2)
TABLE = CASE.to_frame().round(6).assign(reward=(CASE.rewards > 1).astype(int))
TABLE.insert(0, "shop", np.random.default_rng(0).choice(["Zürich", "New York, NY", "Oslo"], 120))
CLEAN = TABLE.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines()
ESTIMATOR = bl.FCB(reward_model=None, solver="newton")
ARGUMENTS = "--contexts", "x*", "shop", "--propensity", "p", "--policy", "pi_*"


def join_lines(*parts):
    return "\n".join(parts) + "\n"


def format_with_columns(**columns):
    return TABLE.assign(**columns).to_csv(index=False)


def format_with_cell(column, row, text):
    return format_with_columns(**{column: TABLE[column].astype(str).mask(TABLE.index == row, text)})


def rename_actions(*names):
    table = TABLE.assign(action=np.array(names)[TABLE["action"]])
    return table.rename(columns={f"pi_{k}": f"pi_{name}" for k, name in enumerate(names)})


def write_macos_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("__MACOSX/export/._log.csv", b"\0\5\26\7")
        archive.writestr("export/", "")
        archive.writestr("export/.DS_Store", b"\0")
        archive.writestr("export/log.csv", CLEAN)


def format_with_notes(notes):
    """Return the clean file with a last column that has the unescaped `notes`, by row index."""
    return join_lines(
        f"{HEADER},note", *(f"{row},{notes.get(i, 'ok')}" for i, row in enumerate(LINES))
    )


JSON = TABLE.to_json(orient="records", lines=True)
TOTAL = TABLE["reward"].sum()
EQUIVALENT_FILES = {
    "semicolons and decimal commas.csv": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas.csv": TABLE.to_csv(index=False, decimal=","),
    "tabs.tsv": TABLE.to_csv(index=False, sep="\t"),
    "pipes.txt": TABLE.to_csv(index=False, sep="|"),
    "byte-order mark.csv": "\ufeff" + CLEAN,
    "windows-1252.csv": CLEAN.encode("cp1252"),
    "utf-16.csv": CLEAN.encode("utf-16"),
    "utf-16 without a mark.csv": CLEAN.encode("utf-16-le"),
    "utf-16.jsonl": JSON.encode("utf-16"),
    "log.xlsx": lambda path: TABLE.to_excel(path, startrow=2, startcol=1, engine="xlsxwriter"),
    "newline in the header.csv": CLEAN.replace("x1", '"x1\n(cm)"', 1),
    "padded delimiters.csv": TABLE.to_csv(index=False, quoting=1).replace('","', '", "'),
    "trailing delimiters.csv": join_lines(HEADER, *(f"{line}," for line in LINES)),
    "multi-line notes.csv": format_with_columns(note='Good, "very" good,\nthanks'),
    "inch marks.csv": join_lines(f"{HEADER},note", *(f'{line},5"' for line in LINES)),
    "log.csv.zst": lambda path: path.write_bytes(zstd.compress(CLEAN.encode())),
    "log.parquet.gz": lambda path: TABLE.to_parquet(path, compression="gzip"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "title.csv": join_lines("Action and reward, March", "", HEADER, *LINES),
    "padded title.csv": join_lines("Export,,,,,,,,", ",,,,,,,,", HEADER, *LINES),
    "separator hint.csv": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "empty rows.csv": join_lines("", HEADER, "", *LINES[:9], ",,,,,,,,", "  ", *LINES[9:], "", ""),
    "index column.csv": TABLE.to_csv(),
    "case and spaces in names.csv": join_lines(HEADER.upper().replace(",", " , "), *LINES),
    "true and false.csv": format_with_columns(reward=TABLE["reward"] == 1),
    "yes and no.csv": format_with_columns(reward=np.where(TABLE["reward"], "Yes", "NO")),
    "1 and 1.0.csv": format_with_columns(
        action=[f"{a}{'.0' * (i % 2)}" for i, a in enumerate(CASE.actions)]
    ),
    "levels in other spellings.csv": CLEAN.replace("Oslo", "OSLO", 2).replace("Oslo", " Ｏslo.", 1),
    "accents.csv": rename_actions("café", "thé", "größe").to_csv(index=False),
    "percentages.csv": format_with_columns(p=(100 * TABLE["p"]).map("{:.4f}%".format)),
    "all quoted.csv": TABLE.to_csv(index=False, quoting=1),
    "log.csv.gz": gzip.compress(CLEAN.encode()),
    "log.tsv.bz2": lambda path: TABLE.to_csv(path, index=False, sep="\t"),
    "log.csv.xz": lambda path: TABLE.to_csv(path, index=False),
    "log.zip": write_macos_zip,
    "log.parquet": TABLE.to_parquet,
    "categories.parquet": rename_actions(*"abc")
    .astype({"action": "category", "shop": "category"})
    .to_parquet,
    "log.jsonl": JSON,
    "log.jsonl.gz": gzip.compress(JSON.encode()),
    "mark, crlf and empty rows.jsonl": "\ufeff" + JSON.replace("\n", "\r\n\r\n"),
    "mixed types.jsonl": JSON.replace('"action":1,', '"action":"1",', 5).replace(
        'd":1', 'd":true', 5
    ),
    "1 and 1.0.jsonl": JSON.replace('"action":1,', '"action":1.0,', 5),
    "true and false.jsonl": JSON.replace('"reward":1', '"reward":true').replace(
        '"reward":0', '"reward":false'
    ),
}
INVALID_FILES = {
    "missing reward.csv": (format_with_cell("reward", 3, ""), "'reward' is missing.*line 5"),
    "below a title.csv": ("Title\n\n" + format_with_cell("reward", 3, "n/a"), "'reward'.*line 7"),
    "word for a reward.csv": (format_with_cell("reward", 3, "lots"), "'reward'.*'lots'.*line 5"),
    "slip in a context.csv": (format_with_cell("x0", 8, "1.2.3"), "'x0' has '1.2.3' at line 10"),
    "missing action.csv": (format_with_cell("action", 0, ""), "'action' is missing.*line 2"),
    "short row.csv": (join_lines(HEADER, *LINES[:6], "1,2,3", *LINES[6:]), "line 8.*3 fields"),
    "long row.csv": (join_lines(HEADER, LINES[0] + ",9", *LINES[1:]), "line 2.*10 fields"),
    "mistyped.csv": (CLEAN.replace("reward", "rewards"), "Did you mean 'rewards'"),
    "two rewards.csv": (CLEAN.replace("x1", "reward", 1), "two columns named 'reward'"),
    "two spellings.csv": (
        rename_actions(*"abc").to_csv().replace(",a,", ",A,", 1),
        "'a'.*letter case",
    ),
    "unclosed quote.csv": (format_with_notes({9: '"Great'}), "line 11 .*unclosed quote"),
    "last quote.csv": (format_with_notes({119: '"Great'}), "line 121 .*unclosed quote"),
    "two opening quotes.csv": (format_with_notes({9: '"A', 50: '"B'}), "line 11 .*unclosed"),
    "paired stray quotes.csv": (format_with_notes({9: '"A', 10: '5"'}), "line 11 .*unclosed"),
    "header quote.csv": (CLEAN.replace("x1", '"x1', 1), "line 1 .*unclosed quote"),
    "total.csv": (CLEAN + f"Oslo,0,0,Total,{TOTAL},1,1,0,0\n", "122 .*total"),
    "unlabelled total.csv": (CLEAN + f",0,0,150,{TOTAL},1,1,0,0\n", "line 122 .*total"),
    "subtotal.csv": (
        join_lines(HEADER, *LINES[:9], ",,,Subtotal,4,1,1,0,0", *LINES[9:]),
        "11 .*total",
    ),
    "data above the header.csv": (
        join_lines(LINES[0], HEADER, *LINES[1:]),
        "above the header.*line 1",
    ),
    "two currencies.csv": (
        format_with_columns(reward=["$1", "€2"] * 60),
        "'€2' at line 3.*currency",
    ),
    "mixed decimal marks.csv": (format_with_cell("x0", 3, "1,5"), "'1,5' at line 5.*decimal mark"),
    "trailing period.csv": (rename_actions(*"abc").to_csv().replace(",a,", ",a.,", 1), "'a\\.'"),
    "not really.xlsx": (CLEAN, "cannot be read"),
    "binary.csv": (bytes(range(32)) * 9, "binary"),
    "empty.csv": ("", "empty"),
    "header alone.csv": (HEADER + "\n", "empty"),
    "cut short.csv.gz": (gzip.compress(CLEAN.encode())[:-99], "truncated"),
    "identifier.csv": (
        format_with_columns(shop=[f"u{i}" for i in range(120)]),
        "'shop'.*identifier",
    ),
    "timestamp.csv": (
        format_with_columns(shop=pd.date_range("2020", periods=120, freq="h")),
        "'shop'.*dates",
    ),
    "broken.jsonl": (join_lines(*JSON.splitlines()[:4], "{oops", *JSON.splitlines()[4:]), "line 5"),
    "missing reward.jsonl": ("\n" + JSON.replace('"reward":', '"other":', 1), "'reward'.*line 2"),
    "not really.parquet": (CLEAN, "cannot be read"),
}


def write_file(directory, name, content):
    if callable(content):
        content(directory / name)
    else:
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / name


@pytest.fixture(scope="module")
def clean():
    log = bl.Log(TABLE[["shop", "x0", "x1"]], TABLE["action"], TABLE["reward"], TABLE["p"])
    return bl.evaluate(log, TABLE.filter(like="pi_").to_numpy(), ESTIMATOR)


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, clean, name):
    log = bl.read_log(
        write_file(tmp_path, name, EQUIVALENT_FILES[name]), ["x*", "shop"], propensity="p"
    )
    assert bl.evaluate(log, "pi_*", ESTIMATOR).weights == pytest.approx(clean.weights, abs=1e-9)
    assert np.array_equal(log.rewards, TABLE["reward"])


@pytest.mark.parametrize("name", INVALID_FILES)
def test_a_broken_file_exits_with_its_cause(tmp_path, command, name):
    content, cause = INVALID_FILES[name]
    status, out, err = command("evaluate", write_file(tmp_path, name, content), *ARGUMENTS)
    assert (status, out) == (2, "")
    assert re.search(cause, err), err


def test_a_polars_frame_gives_the_clean_result(clean):
    frame = polars.from_pandas(TABLE)
    log = bl.Log(frame["shop", "x0", "x1"], frame["action"], frame["reward"], frame["p"])
    policy = frame["pi_0", "pi_1", "pi_2"].rename(lambda name: name[-1])
    assert bl.evaluate(log, policy, ESTIMATOR).value == pytest.approx(clean.value)


def test_a_missing_context_is_balanced_as_its_own_indicator(tmp_path):
    log = bl.read_log(
        write_file(tmp_path, "log.csv", format_with_cell("x0", 3, "NA")), ["x0", "shop"]
    )
    names = bl.evaluate(log, "uniform", ESTIMATOR).balance.index.tolist()
    assert names == ["x0", "x0=(missing)", "shop=New York, NY", "shop=Oslo", "shop=Zürich"]


@pytest.mark.parametrize(("logger", "campaign"), [("bts", "all"), ("random", "men")])
def test_open_bandit_logs_run_as_they_are(command, logger, campaign):
    path = get_shared_path(f"data/obd/{logger}/{campaign}/{campaign}.csv.gz")
    columns = "--action", "item_id", "--reward", "click", "--propensity", "propensity_score"
    arguments = "--contexts", "user_feature_*", "position", "--policy", "uniform", "--json"
    low, high = json.loads(command("evaluate", path, *columns, *arguments)[1])["interval"]
    assert low < {"all": 0.0038, "men": 0.0046}[campaign] < high < 0.012  # the on-policy rates


def test_threaded_parser_has_no_python_callback(tmp_path, monkeypatch):
    """An Arrow thread that releases a Python object can deadlock the interpreter's exit."""
    read_csv, calls = pyarrow.csv.read_csv, []

    def record_call(source, read_options, parse_options, convert_options):
        calls.append((read_options.use_threads, parse_options.invalid_row_handler is not None))
        return read_csv(source, read_options, parse_options, convert_options)

    monkeypatch.setattr(pyarrow.csv, "read_csv", record_call)
    path = tmp_path / "log.csv"
    path.write_text(join_lines(HEADER, *LINES[:50], " ", *LINES[50:]), encoding="utf-8")
    assert len(bl.read_log(path, "x*")) == len(LINES)
    assert calls == [(True, False)]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(("cell", "expected"), [('"a,b"', "a,b"), ("Zürich", "Zürich")])
def test_quote_or_non_ascii_text_in_last_block(tmp_path, encoding, cell, expected):
    path = tmp_path / "log.csv"
    rows = ["Oslo,0,0.5", "Lima,1,1.5"] * 60_000
    path.write_text(join_lines("shop,action,reward", *rows, f"{cell},0,0.5"), encoding=encoding)
    assert bl.read_log(path, "shop").contexts["shop"].iloc[-1] == expected
