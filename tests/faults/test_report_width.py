"""Every table of a report is whole in MLflow's artifact viewer, in a window of 1,280 × 800."""

import shutil

import pytest
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright

from grokops.reports.report import joint_report_files, report_files
from tests.faults import processes as p
from tests.reports.made_up import NEVER, spread, study

pytestmark = pytest.mark.slow
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
VIEWER = 749  # pixels; a headless browser gets a few more, so the test narrows the frame to this
MEASURE = """page => ({
    page: page.clientWidth,
    content: page.scrollWidth,
    tables: [...page.querySelectorAll("table")].map(table => ({
        columns: table.rows[0].cells.length,
        right: table.getBoundingClientRect().right,
        cut: [...table.querySelectorAll("th, td")].some(c => c.scrollWidth > c.clientWidth),
    })),
})"""


def slow(spec):
    """Return steps of six digits, with a run that does not grok, for the widest cells."""
    return NEVER if spec.seed == 0 and not spec.regularizer else 30_000 * spread(spec)


def five_long_settings(document):
    document["across"]["a_fifth_setting_whose_name_is_one_long_word"] = {"model": {"kind": "mlp"}}
    for number, setting in enumerate(document["across"].values()):
        setting["steps"] = 500_000
        setting["task"] = {"name": "add", "modulus": (41, 43, 47, 53, 59)[number]}
    document["stages"] = [stage | {"trials": 1} for stage in document["stages"]]
    document["stages"][1]["label"] = "M" * 100
    document["confirm"]["seeds"] = [3, 4, 5]


def widest_pages():
    for name in ("collapse", "mlp-add", "width-mlp", "methods"):
        yield report_files(study(name, slow, lambda spec: 100_000, confirm=True), {})
    yield joint_report_files(study("league", slow, edit=five_long_settings, confirm=True), {})


def test_every_table_is_whole_in_the_viewer(finished, tmp_path, monkeypatch):
    assert CHROMIUM, "this test needs Chromium on the PATH"
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)  # only the tables matter here
    (record,) = finished.glob("artifacts/tiny-summary/*/artifacts/study.json")
    pages = [files["report.html"].decode() for files in widest_pages()]
    for number, text in enumerate(pages):
        record.with_name(f"{number}.html").write_text(text.replace("renamed", f"Report {number}"))

    with p.grokops_ui(finished, tmp_path / "log") as links, sync_playwright() as playwright:
        address, _ = p.address_and_token(links)
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(120_000)
        page.route(lambda url: url.startswith("http") and address not in url, lambda r: r.abort())
        page.goto(links["The study's page"].replace("?workflowType", "/artifacts?workflowType"))
        for number, text in enumerate(pages):
            page.get_by_text(f"{number}.html", exact=True).first.click()
            report = page.frame_locator("iframe")
            report.get_by_role("heading", name=f"Report {number}").wait_for()
            report.get_by_role("heading", name="Glossary").wait_for()
            page.locator("iframe").evaluate(f"frame => frame.style.width = '{VIEWER}px'")
            found = report.locator("html").evaluate(MEASURE)
            assert found["content"] <= found["page"] <= VIEWER
            assert len(found["tables"]) == text.count("<table>") >= 3
            for table in found["tables"]:
                assert table["columns"] <= 6
                assert table["right"] <= found["page"]
                assert not table["cut"]
