"""Each column is parsed by its role, in every format."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import balancing as bl
from balancing.data.labels import find_label_indices

ESTIMATOR = bl.FCB(reward_model=None)
ROW_COUNT = 60


def write_rewards(directory, rewards, delimiter=";", context="1"):
    rows = [delimiter.join([context, "ab"[i % 2], f'"{text}"']) for i, text in enumerate(rewards)]
    header = delimiter.join(["x", "action", "reward"])
    (directory / "log.csv").write_text("\n".join([header, *rows]), "utf-8")
    return directory / "log.csv"


def write_parquet(directory, **columns):
    """Write a log whose reward is 1 in every second row, with `columns` added or replaced."""
    index = np.arange(ROW_COUNT)
    defaults = {"x": index % 7 / 2, "action": index % 2, "reward": index % 2}
    pyarrow.parquet.write_table(pa.table(defaults | columns), directory / "log.parquet")
    return directory / "log.parquet"


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["$9.50", "($1,200.25)", "-$3", "$-4", "$ -"], [9.5, -1200.25, -3, -4, 0]),
        (["1.234,5 €", "-2,5 €", "3 €"], [1234.5, -2.5, 3]),
        (["$1,200", "$950"], [1200, 950]),
        (["1.200", "1,5"], [1200, 1.5]),
        (["1\u202f234,5", "12,5-", "−3"], [1234.5, -12.5, -3]),
        (["CHF 1'234.50", "CHF 2"], [1234.5, 2]),
        (["12,34,567.5", "１２"], [1234567.5, 12]),
        (["12.5%", "(5%)", "1e2 %"], [0.125, -0.05, 1]),
    ],
)
def test_formatted_numbers(tmp_path, texts, expected):
    assert bl.read_log(write_rewards(tmp_path, texts), "x").rewards.tolist() == expected


@pytest.mark.parametrize(
    ("text", "delimiter", "context", "expected"),
    [
        ("1.200", ",", "1", 1.2),
        ("1.200", ";", "1.5", 1.2),
        ("1.200", ";", "1,5", 1200),
        ("1.200", ";", "1", None),
        ("1.200", "\t", "1,5", None),
        ("1,200", ",", "1.5", 1200),
        ("1,200", ";", "1", 1.2),
        ("1,200", ",", "1", None),
    ],
)
def test_other_columns_resolve_an_ambiguous_separator(tmp_path, text, delimiter, context, expected):
    path = write_rewards(tmp_path, [text, "950"], delimiter, context)
    if expected is None:
        with pytest.raises(bl.InputError, match=r"line 2 .*decimals or thousands"):
            bl.read_log(path, "x")
    else:
        assert bl.read_log(path, "x").rewards.tolist() == [expected, 950]


@pytest.mark.parametrize("text", ["0x1F", "1_000", "(-5)", "1,2,3", "#DIV/0!", "5 5"])
def test_invalid_number_is_rejected(tmp_path, text):
    with pytest.raises(bl.InputError, match=r"'reward' has .* at line 3"):
        bl.read_log(write_rewards(tmp_path, ["1", text]), "x")


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (("1.1", "1.10"), ["1.1", "1.10"]),
        (("007", "7"), ["007", "7"]),
        (("1_12", "11_2"), ["11_2", "1_12"]),
        (("1000", "1e3"), ["1000", "1e3"]),
        (("NA", "none"), ["NA", "none"]),
        (("none", "10"), ["10", "none"]),
        (("9.50", "12.00"), [9.5, 12]),
        (("1", "2.0"), [1, 2]),
        (("FALSE", "true"), [False, True]),
        (("9007199254740992", "9007199254740993"), [2**53, 2**53 + 1]),
    ],
)
def test_labels_in_separate_files_stay_distinct(tmp_path, texts, expected, lazy):
    for reward, text in enumerate(texts):
        rows = "".join(f"{i % 7},{text},{reward},{texts[1]}\n" for i in range(ROW_COUNT))
        (tmp_path / f"{reward}.csv").write_text("x,action,reward,new\n" + rows)
    log = bl.read_log(tmp_path, "x", lazy=lazy)
    assert log.labels == expected
    for policy in ("new", f"always:{texts[1]}"):
        assert bl.evaluate(log, policy, ESTIMATOR).value == pytest.approx(1)


def test_json_numbers_keep_their_spelling_as_labels(tmp_path):
    line = '{{"x": 1, "action": {}, "reward": 1, "user": {}}}\n'.format
    (tmp_path / "log.jsonl").write_text(line("1.1", 2**70) + line("1.10", 2**70 + 1))
    log = bl.read_log(tmp_path / "log.jsonl", "x", cluster="user")
    assert (log.labels, len(set(log.clusters))) == (["1.1", "1.10"], 2)


def test_cluster_ids_merge_only_integer_spellings(tmp_path):
    ids = ["1", "1.0", "01", "1.1", "1.10", "NA", "none"]
    rows = "".join(f"1,a,1,{each}\n" for each in ids)
    (tmp_path / "log.csv").write_text("x,action,reward,user\n" + rows)
    clusters = bl.read_log(tmp_path / "log.csv", "x", cluster="user").clusters
    assert pd.factorize(clusters)[0].tolist() == [0, 0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("convert", [np.float32, Decimal, float])
def test_constant_policy_matches_any_numeric_type(tmp_path, convert):
    actions = pa.array([convert("4.99"), convert("9.99")] * (ROW_COUNT // 2))
    path = write_parquet(tmp_path, action=actions)
    frame = pd.read_parquet(path)
    for log in (bl.read_log(path, "x"), bl.Log(frame[["x"]], frame["action"], frame["reward"])):
        assert log.labels == [4.99, 9.99]
        assert bl.evaluate(log, "always:9.99", ESTIMATOR).value == pytest.approx(1)


@pytest.mark.parametrize(
    ("queries", "labels", "expected"),
    [
        (["9.50", "1.0", float(np.float32(9.99))], [1, 9.5, 9.99], [1, 0, 2]),
        (["1.10"], ["1.1", "1.2"], [-1]),
        (["1.1", "1.10"], [1.1], [0, -1]),
        (["1_12"], [112], [-1]),
    ],
)
def test_label_matching(queries, labels, expected):
    assert find_label_indices(queries, labels) == expected


def test_parquet_strings_bytes_and_structs(tmp_path):
    half = ROW_COUNT // 2
    path = write_parquet(
        tmp_path,
        x=["1.5", "2.25"] * half,
        code=["10", "20"] * half,
        action=[b"a", b"b"] * half,
        reward=["$1.50", "(2)"] * half,
        user=[{"age": 30, "city": b"Oslo", "id": bytes([255, i])} for i in range(ROW_COUNT)],
    )
    for lazy in (True, False):
        log = bl.read_log(
            path, ["x", "code", "user.age", "user.city"], cluster="user.id", lazy=lazy
        )
        assert log.labels == ["a", "b"]
    assert log.rewards[:2].tolist() == [1.5, -2]
    assert log.contexts.iloc[1].tolist() == [2.25, "20", 30, "Oslo"]
    assert len(set(log.clusters)) == ROW_COUNT


def test_parquet_categoricals_and_stored_index(tmp_path):
    frame = pd.read_parquet(write_parquet(tmp_path))
    frame["store"] = pd.Categorical(np.arange(ROW_COUNT) % 3 * 10)
    frame["action"] = pd.Categorical.from_codes(frame["action"], ["low", "high"], ordered=True)
    frame.set_axis(pd.Index(np.arange(ROW_COUNT) ** 2, name="key")).to_parquet(tmp_path / "a.pq")
    log = bl.read_log(tmp_path / "a.pq", "*")
    assert log.encoding.get_names(False) == ["x", "store=0", "store=10", "store=20"]
    assert log.labels == bl.Log(frame[["x"]], frame["action"], frame["reward"]).labels


@pytest.mark.parametrize(
    "label", ["Besançon", "größe", "Ærø", "Œuvre", "€5", "£", "São Paulo", "naïve – x"]
)
@pytest.mark.parametrize("ascii_row_count", [1, 50_000])
def test_windows_1252_is_detected(tmp_path, label, ascii_row_count):
    text = "x,action,reward\n" + "1,a,1\n" * ascii_row_count + f"2,{label},0\n"
    (tmp_path / "log.csv").write_text(text, "cp1252")
    assert bl.read_log(tmp_path / "log.csv", "x").actions[-1] == label


def test_encoding_overrides_detection(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("x,action,reward\n1,Москва,1\n", "cp1251")
    assert bl.read_log(path, "x", encoding="cp1251").labels == ["Москва"]
    for encoding, message in (("utf-8", "cannot be decoded"), ("utf-9", "'utf-9' is unknown")):
        with pytest.raises(bl.InputError, match=message):
            bl.read_log(path, "x", encoding=encoding)


def test_sheet_selection(tmp_path, command):
    frame, path = pd.read_parquet(write_parquet(tmp_path)), tmp_path / "log.xlsx"
    with pd.ExcelWriter(path, engine="xlsxwriter") as writer:
        pd.DataFrame({"Notes": ["Exported in May"]}).to_excel(writer, sheet_name="Notes")
        frame.assign(y=1).to_excel(writer, sheet_name="May")
        frame[:20].to_excel(writer, sheet_name="June")
    assert len(bl.read_log(path, "y")) == ROW_COUNT
    assert len(bl.read_log(path, "x", sheet="June")) == 20
    arguments = "evaluate", path, "--contexts", "x", "--policy", "uniform"
    assert "several sheets ('May', 'June')" in command(*arguments)[2]
    assert "Did you mean 'June'" in command(*arguments, "--sheet", "Jun")[2]


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "csv.xz", "csv.zip", "xlsx", "parquet"])
def test_truncated_or_corrupt_file_raises_only_input_error(tmp_path, suffix):
    frame, path = pd.read_parquet(write_parquet(tmp_path)), tmp_path / f"damaged.{suffix}"
    if suffix == "parquet":
        frame.to_parquet(path, write_page_checksum=True)
    else:
        frame.to_excel(path, engine="xlsxwriter") if suffix == "xlsx" else frame.to_csv(path)
    content = path.read_bytes()
    for offset in range(1, len(content), len(content) // 40):
        flipped = content[:offset] + bytes([content[offset] ^ 255]) + content[offset + 1 :]
        for damaged in (content[:offset], flipped):
            path.write_bytes(damaged)
            try:
                log = bl.read_log(path, "x")
            except bl.InputError:
                continue
            assert log.rewards.tolist() == frame["reward"].tolist()


@pytest.mark.filterwarnings("ignore:The encoding")
@pytest.mark.parametrize("ascii_row_count", [0, 50_000])
@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1251", ["скидка", "контроль"]),
        ("cp1250", ["Wrocław", "Kraków"]),
        ("cp1250", ["Plzeň", "Přerov"]),
        ("cp1252", ["Genève", "Nîmes"]),
        ("cp1253", ["Αθήνα", "Πάτρα"]),
        ("cp932", ["東京", "大阪"]),
        ("utf-16-be", ["Łódź", "Омск"]),
        ("utf-8", ["é", "+AGE-"]),
    ],
)
def test_encoding_is_detected(tmp_path, encoding, labels, ascii_row_count):
    rows = "1,a,1\n" * ascii_row_count + "".join(f"2,{label},0\n" for label in labels)
    (tmp_path / "log.csv").write_text("x,action,reward\n" + rows, encoding)
    assert bl.read_log(tmp_path / "log.csv", "x").actions[-2:].tolist() == labels


def test_ambiguous_encoding_warns_with_the_decoded_text(tmp_path):
    (tmp_path / "log.csv").write_text("x,action,reward\n1,Győr,0\n", "cp1250")
    with pytest.warns(UserWarning, match=r"cp1252, which gives 'Gyõr'.*--encoding"):
        bl.read_log(tmp_path / "log.csv", "x")


def test_json_fields_may_change_between_batches(tmp_path):
    first = '{"action": "a", "reward": true, "user": {"age": NaN}, "tags": null}\n'
    last = '{"action": 1, "reward": "2", "user": {"age": 30}, "late": 1.5, "tags": [1]}\n'
    (path := tmp_path / "log.jsonl").write_text(first * 1500 + last)
    log = bl.read_log(path, ["user.age", "late"])
    assert log.contexts.dropna(how="all").to_dict("list") == {"user.age": [30], "late": [1.5]}
    assert log.rewards[-2:].tolist() == [1, 2]
    with pytest.raises(bl.InputError, match=r"'tags' has a list .* line 1501"):
        bl.read_log(path, "tags")


def test_json_object_may_be_null_or_flattened(tmp_path):
    fields = ['"user": null'] * 1000 + ['"user": {"age": 30}', '"user.age": 40']
    lines = (f'{{"action": "a", "reward": 1, {field}}}\n' for field in fields)
    (path := tmp_path / "log.jsonl").write_text("".join(lines))
    assert bl.read_log(path, "*").contexts.dropna().to_dict("list") == {"user.age": [30, 40]}


@pytest.mark.parametrize(
    "value", ['"\\ud800"', '{"a":' * 3000 + "1" + "}" * 3000], ids=["surrogate", "depth"]
)
def test_unrepresentable_json_value_raises_input_error(tmp_path, value):
    (path := tmp_path / "log.jsonl").write_text(f'{{"action": 1, "reward": 1, "x": {value}}}')
    with pytest.raises(bl.InputError, match=r"log\.jsonl"):
        bl.read_log(path, "x")
