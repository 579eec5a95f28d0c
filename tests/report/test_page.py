import base64
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import balancing as bl
from tests.problems import make_tilted_problem
from tests.report.examples import POLICY_NAMES, REPORT_WRITERS

MARKUP_LABELS = [
    "<script>",
    "<img src=//example.invalid/x onerror=alert(1)>",
    r"$\frac$ {{7*7}} 中文",
]
FIND_OVERFLOWING_ELEMENTS = """[...document.querySelectorAll('header, section, table, td, dd')]
    .filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.outerHTML)"""
OFFLINE_BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def markup_result(case):
    contexts = pd.DataFrame(case.contexts, columns=[*MARKUP_LABELS, "=1+1"])
    log = case.to_log(contexts=contexts, actions=np.array(MARKUP_LABELS)[case.actions])
    return bl.evaluate(log, pd.DataFrame(case.policy, columns=MARKUP_LABELS))


@pytest.fixture(scope="module")
def browser():
    names = "chromium", "chromium-browser", "google-chrome"
    if not (executable := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE_BROWSER_FLAGS)


def open_page(browser, path, width):
    """Return the loaded page, and its requests, console messages and dialogs."""
    page, events = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("dialog", lambda dialog: events.append(dialog.dismiss()))
    page.goto(path.as_uri())
    return page, [event for event in events if not str(event).startswith("data:")]


def unfold_details(page):
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")


@pytest.fixture(scope="module")
def report_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reports")
    for name, write_report in REPORT_WRITERS.items():
        write_report(directory / f"{name}.html")
    return {name: directory / f"{name}.html" for name in REPORT_WRITERS}


@pytest.mark.parametrize("width", [1280, 375])
@pytest.mark.parametrize(
    ("name", "headline"),
    [
        ("one_policy", "always:email is better than the logging policy on spend"),
        ("many_policies", "is better than current on spend"),
        ("tree", "The new policy is better than the logging policy on spend"),
        ("unsupported", "The log has insufficient support"),
        ("effect", "email is better than none on spend"),
    ],
)
def test_page_leads_with_the_decision_and_clips_nothing(
    browser, report_paths, name, headline, width
):
    page = open_page(browser, report_paths[name], width)[0]
    assert headline in page.inner_text("h1")
    assert not page.locator("#actions").is_visible()
    unfold_details(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(FIND_OVERFLOWING_ELEMENTS) == []
    assert "True of" not in page.inner_text("body")
    assert not re.search(r"\bnan\b", page.inner_text("body"))


def test_every_candidate_is_ranked_and_plotted(browser, report_paths):
    page = open_page(browser, report_paths["many_policies"], 1280)[0]
    ranking = page.locator(".verdicts").first
    assert ranking.locator("tbody tr").count() == ranking.locator(".point").count() == 20
    cells = ranking.locator("[data-verdict=better] [data-label=difference] .estimate")
    differences = list(map(float, cells.all_inner_texts()))
    assert len(differences) > 1
    assert differences == sorted(differences, reverse=True)
    svg = base64.b64decode(page.locator("img").first.get_attribute("src").split(",")[1])
    assert {*POLICY_NAMES, "current"} <= set(ElementTree.fromstring(svg).itertext())


def test_rules_are_shown_beside_the_best_single_action(browser, report_paths):
    page = open_page(browser, report_paths["tree"], 1280)[0]
    assert "activity" in page.inner_text("#rules")
    assert "always choosing email: better" in page.inner_text("#single-action")


def test_segments_and_robustness_are_shown(browser, report_paths):
    page = open_page(browser, report_paths["one_policy"], 1280)[0]
    assert page.locator(".segments .name").all_inner_texts() == ["east", "north", "south"]
    assert "only if the logged propensities are wrong" in page.inner_text("#robustness")
    assert "1 of 1" in page.text_content("#actions")


@pytest.mark.parametrize("width", [1280, 360])
def test_page_loads_offline_and_escapes_labels(browser, markup_result, tmp_path, width):
    markup_result.report(path := tmp_path / "report.html")
    page, events = open_page(browser, path, width)
    assert events == [path.as_uri()]
    unfold_details(page)
    assert page.locator("script").count() == 0
    assert all(name in page.inner_text("body") for name in MARKUP_LABELS)
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 5
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_header_shows_each_statistic_under_its_label(browser, case, tmp_path):
    result = bl.evaluate(case.to_log(), case.policy)
    result.report(path := tmp_path / "report.html")
    page = open_page(browser, path, 1280)[0]
    expected_by_label = {
        "With the new policy": [result.value, *result.interval],
        "Difference": [result.gain.value, *result.gain.interval],
        "With the logging policy": [case.rewards.mean()],
    }
    for label, expected in expected_by_label.items():
        cells = page.locator(f"header dt:text-is('{label}') ~ dd span").all_inner_texts()
        displayed = [number for cell in cells for number in cell.split(" to ")]
        digits = len(displayed[0].partition(".")[2])
        assert digits >= 2
        assert list(map(float, displayed)) == [round(number, digits) for number in expected], label


def test_page_height_is_bounded_with_80_actions_and_500_contexts(browser, tmp_path):
    rng = np.random.default_rng(0)
    log = bl.Log(rng.normal(size=(1600, 500)), np.arange(1600) % 80, rng.random(1600))
    bl.evaluate(log, "uniform", bl.SNIPS()).report(path := tmp_path / "report.html")
    page = open_page(browser, path, 1280)[0]
    assert page.evaluate("document.documentElement.scrollHeight") < 2500
    assert page.locator("#actions tbody tr").count() == 80


def test_labels_are_escaped_in_svg_images_and_notebook_html(markup_result, tmp_path):
    markup_result.report(path := tmp_path / "report.html")
    images = re.findall(r'base64,([^"]+)', path.read_text(encoding="utf-8"))
    svg_text = set(ElementTree.fromstring(base64.b64decode(images[1])).itertext())
    assert {MARKUP_LABELS[0], MARKUP_LABELS[2]} <= svg_text
    assert "&lt;script&gt;" in markup_result._repr_html_()
    assert "<img" not in markup_result._repr_html_()


@pytest.mark.parametrize("estimator", [bl.DM(), bl.IPS("rough"), bl.FCB.paper()], ids=str)
@pytest.mark.parametrize("row_count", [1, 600])
def test_report_renders_for_constant_rewards(case, tmp_path, estimator, row_count):
    log = bl.Log(case.contexts[:row_count], case.actions[:row_count], np.zeros(row_count))
    bl.evaluate(log, "uniform", estimator).report(tmp_path / "report.html")
    assert f"{estimator.name}(" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_each_plot_draws_its_input_data(case):
    result, problem = bl.evaluate(case.to_log(), case.policy), make_tilted_problem()
    plotted_imbalances = bl.plots.balance(result).collections[1].get_offsets()[:, 0]
    assert sorted(plotted_imbalances) == sorted(result.balance["after"])
    assert bl.plots.weights(result).patches[0].get_data().values.sum() == (result.weights > 0).sum()
    bar_widths = [bar.get_width() for bar in bl.plots.effective_sizes(result).patches[3:]]
    assert sorted(bar_widths) == sorted(result.diagnostics["effective_size"])
    path = bl.solve_path(problem, [1, 10])
    assert bl.plots.path(path).lines[0].get_ydata().tolist() == path.table["imbalance"].tolist()
    certificates = bl.certify(problem, [solution.weights for solution in path.solutions])
    assert bl.plots.convergence(certificates).lines[0].get_ydata()[1] == certificates[1].distance
    table = bl.compare(case.to_log(), {"new": case.policy, "uniform": "uniform"})
    intervals, points = bl.plots.estimates(table).collections
    assert points.get_offsets()[:, 0].tolist() == table["value"].tolist()
    endpoints = [segment[:, 0].tolist() for segment in intervals.get_segments()]
    assert endpoints == table[["low", "high"]].to_numpy().tolist()
