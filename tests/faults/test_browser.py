"""MLflow's UI as a new user meets it: a new profile, a printed link, and no scrolling."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import lab
from tests.faults import processes as p

pytestmark = pytest.mark.slow
BLUE, ORANGE = "rgb(0, 114, 178)", "rgb(213, 94, 0)"
LINES = 8  # two arms of two seeds, each drawn raw and smoothed
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def visit():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    assert path, "these tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)

        def in_a_new_profile(link, width=1440):
            page = browser.new_context(viewport={"width": width, "height": 900}).new_page()
            origin = link.partition("#")[0]
            page.context.route(lambda url: not url.startswith(origin), lambda route: route.abort())
            page.set_default_timeout(120_000)
            page.goto(link)
            return page

        yield in_a_new_profile


@contextmanager
def served(store, tmp_path, *words, **variables):
    """The links that `grokops ui` prints, by the words before them."""
    log, port = tmp_path / "log", p.free_port()
    line = [*lab.GROKOPS, "ui", *words, "--store", store, "--port", port]
    without_docker = lab.environment(PATH=str(tmp_path), DISPLAY="", WAYLAND_DISPLAY="")
    with p.running(line, log, port, env=without_docker | variables):
        yield dict(re.findall(r"^(.*): (http://\S+)$", log.read_text(), re.MULTILINE))


def in_sight(*locators):
    for locator in locators:
        expect(locator.first).to_be_in_viewport(ratio=0.99)


def follow(page, name):
    in_sight(link := page.get_by_role("link", name=name))
    with page.expect_popup() as opened:
        link.first.click()
    opened.value.set_default_timeout(120_000)
    return opened.value


def assert_shows_both_arms(page):
    for metric in ("test/acc", "train/acc", "effective_dim/layer1"):
        card = (
            page.get_by_test_id("experiment-view-compare-runs-card").filter(has_text=metric).first
        )
        expect(lines := card.locator(".scatterlayer path.js-line")).to_have_count(LINES)
        colours = lines.evaluate_all("lines => lines.map(line => line.style.stroke)")
        assert sorted(colours) == sorted([BLUE, ORANGE] * (LINES // 2))
        in_sight(card, *(card.get_by_text(f"{arm} seed=1") for arm in ("baseline", "geomdr")))


def test_a_study_is_found_from_the_printed_links(store, study_file, tmp_path, visit):
    lab.command("study", study_file, "--store", store)
    with served(store, tmp_path) as links:
        assert_shows_both_arms(visit(comparison := links["Compare the runs of tiny"]))
        assert (
            f"Compare the runs: {comparison}"
            in lab.command("status", "tiny", "--store", store).stdout
        )

        in_sight(visit(comparison.partition("#")[0]).get_by_text("Model registry"))
        page = visit(links["All experiments"])
        in_sight(page.get_by_text("Model registry"))
        page.get_by_role("link", name="tiny-summary").click()
        rows = [r"baseline \d+ 2/2", *(rf"★{key}=\d+ \d+ 2/2 [\d.]+×" for key in (r"d\*", "t_s"))]
        in_sight(
            *(page.get_by_role("link", name=re.compile(row.replace("/", r"\/"))) for row in rows)
        )

        page = visit(links["The study's page"])
        in_sight(page.get_by_text("The winner, geomdr"))
        model = follow(page, "The champion")
        in_sight(model.get_by_text("the winner's fastest seed"), model.get_by_text("load_model"))
        report = follow(page, "The report").frame_locator("iframe")
        in_sight(report.get_by_role("heading", name="tiny"))
        in_sight(follow(page, "Every trial").get_by_role("columnheader", name="k/n"))
        page.get_by_text("Show more").click()
        expect(page.get_by_role("cell", name="12,345 ± 678")).to_be_visible()
        figure = page.locator("img[src*='page.png']")
        lab.wait_for(lambda: figure.evaluate("image => image.naturalWidth"))


def test_arms_in_two_experiments_are_compared(store, tmp_path, visit):
    (file := tmp_path / "s.toml").write_text(
        lab.BASE.replace(", heads = 2", "")
        + '[[stages]]\nname = "mlp"\nset.model = { kind = "mlp", width = 16 }\n'
    )
    lab.study(file, store)
    assert len(lab.sql(store / "mlflow.db", "SELECT DISTINCT experiment_id FROM runs")) == 3
    with served(store, tmp_path) as links:
        page = visit(links["Compare the runs of tiny"])
        card = page.get_by_test_id("experiment-view-compare-runs-card").first
        expect(card.locator(".scatterlayer path.js-line")).to_have_count(LINES)
        in_sight(card.get_by_text("test/acc", exact=True))


def test_a_store_without_views_opens_on_curves_too(old_store, tmp_path, visit):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n')
    browser.chmod(0o755)
    with served(old_store, tmp_path, "finished", DISPLAY=":99", BROWSER=str(browser)) as links:
        page = visit(link := links["Compare the runs of finished"])
        expect(lines := page.locator(".scatterlayer path.js-line")).to_have_count(4)
        in_sight(lines)
        assert (tmp_path / "opened").read_text() == link + "\n"


def test_the_division_reports_tables_fit_1280_pixels(store, tmp_path, visit):
    lab.command("import", lab.ROOT / "studies/results/transformer-div", "--store", store)
    (report,) = store.glob("artifacts/*/*/artifacts/report/report.html")
    page = visit(report.as_uri(), width=1280)
    edges = page.locator("table").evaluate_all("ts => ts.map(t => t.getBoundingClientRect().right)")
    assert len(edges) >= 8
    assert max(edges) <= 1280
