"""Tables whose metadata lists their current files are never read as directories."""

import fsspec
import pytest

import balancing as bl

CONTENT = b"x,action,reward\n1,a,0\n2,b,1\n"
METADATA_FILES = [
    ("_delta_log/00000000000000000000.json", "Delta Lake"),
    (".hoodie/hoodie.properties", "Hudi"),
    ("_spark_metadata/0", "Spark stream"),
    ("metadata/v1.metadata.json", "Iceberg"),
    ("metadata/00001-5f2c-47d1.gz.metadata.json", "Iceberg"),
]
ENTRIES = ["", "t", "t/data", "t/data/day=1", "t/data/day=1/part.csv", "*/data/day=*", "**/*.csv"]


@pytest.fixture(params=["local", "memory"])
def root(request, tmp_path):
    """Yield a directory, as a path or a URL, that has one data file."""
    root = str(tmp_path) if request.param == "local" else "memory://warehouse"
    write_file(f"{root}/t/data/day=1/part.csv", CONTENT)
    yield root
    fsspec.url_to_fs(root)[0].rm(root, recursive=True)


def write_file(url, content=b"{}"):
    with fsspec.open(url, "wb", auto_mkdir=True) as file:
        file.write(content)


@pytest.mark.parametrize(("metadata_file", "kind"), METADATA_FILES)
def test_every_path_into_a_table_is_rejected(root, metadata_file, kind):
    write_file(f"{root}/t/{metadata_file}")
    for entry in ENTRIES:
        with pytest.raises(bl.InputError, match=f"{kind}.*export it"):
            bl.read_log(f"{root}/{entry}", "x")


def test_sibling_table_and_unrelated_metadata_are_ignored(root):
    write_file(f"{root}/other/_delta_log/0.json")
    write_file(f"{root}/t/metadata/columns.metadata.json")
    assert len(bl.read_log(f"{root}/t/data", "x")) == 2


def test_symlink_and_relative_path_into_a_table_are_rejected(tmp_path, monkeypatch):
    write_file(f"{tmp_path}/t/day=1/part.csv", CONTENT)
    write_file(f"{tmp_path}/t/_delta_log/0.json")
    (tmp_path / "link.csv").symlink_to(tmp_path / "t/day=1/part.csv")
    monkeypatch.chdir(tmp_path / "t/day=1")
    for path in (tmp_path / "link.csv", "part.csv", "."):
        with pytest.raises(bl.InputError, match="Delta Lake"):
            bl.read_log(path, "x")
