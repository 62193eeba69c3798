"""MLflow's UI as a new user meets it: a new profile, a printed link, and no scrolling."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from grokops.api.training import watched_study
from grokops.engines.choice import Compute
from grokops.storage.location import Location
from grokops.study.request import StudyRequest
from tests import lab
from tests.faults import processes as p

pytestmark = pytest.mark.slow
BLUE, ORANGE = "rgb(0, 114, 178)", "rgb(213, 94, 0)"
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
LINES = 8  # two arms of two seeds, each drawn raw and smoothed
POST_WITH_COOKIES = """url => {
    fetch(url, {method: "POST", mode: "no-cors", credentials: "include", body: '{"name": "x"}'})
}"""
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def chromium():
    assert CHROMIUM, "these tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium


@pytest.fixture(scope="module")
def visit(chromium):
    browser = chromium.launch(executable_path=CHROMIUM)

    def in_a_new_profile(link, width=1280):
        return open_link(browser.new_context(viewport={"width": width, "height": 800}), link)

    return in_a_new_profile


def open_link(profile, link):
    page = profile.new_page()
    page.context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
    page.set_default_timeout(120_000)
    page.goto(link)
    return page


def served(store, tmp_path, *words, **options):
    return p.grokops_ui(store, tmp_path / "log", *words, **options)


def without_token(link):
    return re.sub(r"\?token=\w+", "", link)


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
        in_sight(
            card, *(card.get_by_text(re.compile(f"^{a}.* seed=1")) for a in ("base", "geomdr"))
        )


def chart_of_test_accuracy(page):
    return page.get_by_test_id("experiment-view-compare-runs-card").filter(has_text="test/acc")


def test_a_comparison_opened_early_gains_runs_and_survives_a_reload(store, tmp_path, visit, caplog):
    (file := tmp_path / "s.toml").write_text(lab.BASE + lab.RIVALS)
    caplog.set_level("INFO", "grokops")
    pages = []

    def open_on_the_first_run(progress):
        if len(progress.study_state.stored) == 1 and not pages:
            printed = re.search(r"Compare the runs: (\S+)", caplog.text)[1]
            pages.append(open_link(visit(links["All experiments"]).context, printed))
            expect(chart_of_test_accuracy(pages[0]).locator("path.js-line")).to_have_count(2)

    def assert_shows_every_arm(page):
        card = chart_of_test_accuracy(page)
        expect(lines := card.locator("path.js-line")).to_have_count(2 * 8)  # raw and smoothed
        assert len({*lines.evaluate_all("lines => lines.map(line => line.style.stroke)")}) == 4
        names = ("baseline", "Tuned weight decay", "geomdr", "shrinkage")
        in_sight(card, *(card.get_by_text(f"{name} seed=1") for name in names))

    with served(store, tmp_path) as links:
        requests = StudyRequest.each(file, None, [], False, False, False)
        watched_study(
            requests, Location.of(store), Compute(), 1, lab.Inline(), open_on_the_first_run
        )
        (page,) = pages
        assert_shows_every_arm(page)
        address = page.url
        assert "searchFilter" in address  # at which MLflow alone drops the view
        page.reload()
        assert_shows_every_arm(page)
        page.get_by_role("link", name="Model registry").click()
        in_sight(page.get_by_role("link", name="tiny", exact=True))
        page.go_back()
        assert_shows_every_arm(page)
        assert_shows_every_arm(open_link(page.context, address))


def test_a_study_is_found_from_the_printed_links(store, study_file, tmp_path, visit):
    lab.command("study", study_file, "--store", store)
    with served(store, tmp_path) as links:
        assert_shows_both_arms(page := visit(comparison := links["Compare the runs of tiny"]))
        assert "token" not in page.url
        plain = without_token(comparison)
        assert (
            f"Compare the runs: {plain}" in lab.command("status", "tiny", "--store", store).stdout
        )
        assert_shows_both_arms(open_link(page.context, plain))

        in_sight(visit(comparison.partition("#")[0]).get_by_text("Model registry"))
        page = visit(links["All experiments"])
        in_sight(page.get_by_text("Model registry"))
        page.get_by_role("link", name="tiny-summary").click()
        rows = [r"baseline \d+ 2/2", r"★geomdr d\*=\d+ t_s=\d+ \d+ 2/2 [\d.]+×"]
        in_sight(
            *(page.get_by_role("link", name=re.compile(row.replace("/", r"\/"))) for row in rows)
        )
        assert page.locator("[role=columnheader][col-id*='Run Name']").bounding_box()["width"] > 350
        expect(page.get_by_text("Assistant").filter(visible=True)).to_have_count(0)

        page = visit(links["The study's page"])
        in_sight(page.get_by_text("The winner, geomdr"))
        model = follow(page, "The champion")
        in_sight(model.get_by_text("the winner's fastest run"), model.get_by_text("load_model"))
        report = follow(page, "The report").frame_locator("iframe")
        in_sight(report.get_by_role("heading", name="tiny"))
        in_sight(follow(page, "Every trial").get_by_role("columnheader", name="k/n"))
        page.get_by_text("Show more").click()
        expect(page.get_by_role("cell", name="12,345 ± 678")).to_be_visible()
        figure = page.locator("img[src*='page.png']")
        lab.wait_for(lambda: figure.evaluate("image => image.naturalWidth"))


def test_arms_in_two_experiments_are_compared(store, tmp_path, visit):
    (file := tmp_path / "s.toml").write_text(
        lab.BASE.replace(", feedforward = 32, heads = 2", "")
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
        opened = tmp_path / "opened"
        argument = lab.wait_for(lambda: opened.exists() and opened.read_text().strip())
        assert p.address_and_token(links)[1] not in argument
        assert Path.from_uri(argument).stat().st_mode & 0o777 == 0o600
        page = visit(argument)
        expect(lines := page.locator(".scatterlayer path.js-line")).to_have_count(4)
        in_sight(lines)


def test_a_browser_signs_in_once_for_each_store(store, old_store, tmp_path, chromium):
    def browser():
        return chromium.launch_persistent_context(tmp_path / "profile", executable_path=CHROMIUM)

    port = p.free_port()
    with served(store, tmp_path, port=port) as links, browser() as profile:
        plain = without_token(links["All experiments"])
        in_sight(open_link(profile, plain).get_by_text("Run grokops ui in a terminal"))
        in_sight(open_link(profile, links["All experiments"]).get_by_text("Model registry"))
        with p.grokops_ui(old_store, tmp_path / "other log") as other:
            link = other["All experiments"]
            in_sight(open_link(profile, without_token(link)).get_by_text("not signed in"))
            page = open_link(profile, link)
            in_sight(page.get_by_text("Model registry"))
            # A page on another port is of the same site, so the browser adds the cookie for it.
            creation = f"http://127.0.0.1:{port}/ajax-api/2.0/mlflow/registered-models/create"
            with page.expect_response(creation) as answer:
                page.evaluate(POST_WITH_COOKIES, creation)
            assert answer.value.status == 401
    with served(store, tmp_path, port=port), browser() as profile:
        in_sight(open_link(profile, plain).get_by_role("link", name="Default"))
