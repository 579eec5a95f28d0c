"""The examples and notebooks run, and the reference matches the code."""

import ast
import inspect
import re
import shlex
from annotationlib import Format
from operator import attrgetter

import nbformat
import pytest
from nbclient import NotebookClient

import balancing as bl
from tests.logs import ROOT, get_shared_path

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE_PATTERN = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PUBLIC_DATA = "../shared/data"
REFERENCE = (ROOT / "docs" / "reference.md").read_text("utf-8")
# These table entries are calls with a non-default argument, not signatures.
EXAMPLE_CALLS = {"FCB(reward_model=None)"}


def find_documented_signatures():
    """Return each `name(parameters)` in the first column of the reference's tables."""
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", REFERENCE, re.MULTILINE))
    return [s for s in re.findall(r"`([\w.]+\(.*?\))`", first_cells) if s not in EXAMPLE_CALLS]


def format_parameter(parameter):
    """Return "name", "name=default", or either after "*" if `parameter` is keyword-only."""
    prefix = "*" if parameter.kind is parameter.KEYWORD_ONLY else ""
    suffix = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
    return f"{prefix}{parameter.name}{suffix};"


def matches_signature(documented_parameters, function):
    """Compare names, order, defaults and keyword-only markers.

    "..." matches any parameters. Trailing parameters that have defaults may be undocumented.
    """
    pattern, prefix = "", ""
    for entry in filter(None, documented_parameters.split(", ")):
        name, _, default = entry.partition("=")
        if name == "*":
            prefix = "*"
        elif name == "...":
            pattern += "(?:[^;]*;)*"
        else:
            suffix = f"={ast.literal_eval(default)!r}" if default else ""
            pattern += re.escape(f"{prefix}{name}{suffix};")
    signature = inspect.signature(function, annotation_format=Format.STRING)
    actual = "".join(format_parameter(p) for p in signature.parameters.values() if p.name != "self")
    return re.fullmatch(f"{pattern}(?:[^;]*=[^;]*;)*", actual) is not None


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE_PATTERN.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
@pytest.mark.usefixtures("short_training")
def test_page_examples_run_in_order(page, command, tmp_path, monkeypatch):
    if any(PUBLIC_DATA in code for _, code in EXAMPLE_PATTERN.findall(page.read_text("utf-8"))):
        (tmp_path / "shared").symlink_to(get_shared_path("data").parent)
    (working_directory := tmp_path / "examples").mkdir()
    monkeypatch.chdir(working_directory)
    namespace = {}
    for language, code in EXAMPLE_PATTERN.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if program == "balancing":
                status, _, stderr = command(*arguments)
                assert status == 0, stderr
            else:  # installation and test commands, which would recurse into this suite
                assert program in ("uv", "python")


def test_relative_links_resolve():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"


def test_reference_lists_every_public_name():
    assert [name for name in dir(bl) if not re.search(rf"`{name}\b", REFERENCE)] == []


@pytest.mark.parametrize("documented", find_documented_signatures())
def test_documented_signature_matches_the_code(documented):
    name, _, parameters = documented[:-1].partition("(")
    function = attrgetter(name)(bl if name.split(".")[0] in dir(bl) else bl.Result)
    assert matches_signature(parameters, function), inspect.signature(function)


@pytest.mark.parametrize(
    ("documented", "expected"),
    [
        ("log, level=0.95, *, lazy=None", True),
        ("log, ...", True),
        ("log", True),
        ("", False),
        ("data, level=0.95", False),
        ("log, level=0.9", False),
        ("log, level", False),
        ("log, level=0.95, lazy=None", False),
        ("log, *, lazy=None", False),
    ],
)
def test_signature_check_detects_mismatches(documented, expected):
    assert matches_signature(documented, lambda log, level=0.95, *, lazy=None: None) == expected


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem)
def test_notebook_runs_and_renders_plots(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, as_version=4)
    if any(PUBLIC_DATA in cell.source for cell in notebook.cells):
        (tmp_path / "shared").symlink_to(get_shared_path("data").parent)
    (working_directory := tmp_path / "project" / "notebooks").mkdir(parents=True)
    resources = {"metadata": {"path": working_directory}}
    NotebookClient(notebook, timeout=300, resources=resources).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
