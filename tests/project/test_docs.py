import re
import runpy
import shlex

import pytest

import grokops
from grokops.engines.torch_engine import TorchEngine
from grokops.specs.files import resolve_run
from grokops.specs.overrides import parse_overrides
from grokops.study.request import StudyRequest
from grokops.training.jobs import Job, Segment, Watch
from grokops.training.segments import advance
from tests.lab import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def anchors(page):
    """Those that GitHub gives to the page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_spec_reference_is_up_to_date():
    page = runpy.run_path(str(ROOT / "docs/spec_reference.py"))["page"]()
    assert (ROOT / "docs/spec-reference.md").read_text() == page + "\n", "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def leads_somewhere(file, anchor):
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_the_specs_and_plugins_shown_are_valid(tmp_path, monkeypatch):
    (tmp_path / "run.toml").write_text(blocks("specs.md", "toml")[0])
    winner = {"d_star": 4, "lambda_max": 33.3, "start": 8000}
    assert resolve_run(tmp_path / "run.toml", {}) == grokops.RunSpec(regularizer=winner)
    (tmp_path / "study.toml").write_text(blocks("studies.md", "toml")[0])
    assert StudyRequest.of(tmp_path / "study.toml", confirm=True).stages == (
        "dimension",
        "strength",
    )
    (tmp_path / "study.toml").write_text(blocks("studies.md", "toml")[2])
    settings = StudyRequest.each(tmp_path / "study.toml", confirm=True)
    assert [request.label for request in settings] == ["paper-add", "paper-div"]
    (tmp_path / "mine.py").write_text("\n".join(blocks("extending.md", "python")[:4]))
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"grokops run (steps=300 .*)", "".join(blocks("extending.md", "sh")))
    assert len(commands) == 6
    for words in (*map(shlex.split, commands), ["regularizer.kind=mine.py:Noisy"]):
        engine = TorchEngine(resolve_run({}, parse_overrides(words)), None)
        engine.train(1)
        assert engine.evaluate().scores["train/loss"].isfinite()


def test_the_changes_and_the_probe_shown_are_valid(tmp_path):
    (tmp_path / "mine.py").write_text(blocks("analysis.md", "python")[0])
    (tmp_path / "run.toml").write_text(
        'probes = ["mine.py:Margin"]\n' + blocks("analysis.md", "toml")[0]
    )
    spec = resolve_run(tmp_path / "run.toml", {"steps": 1})
    (result,) = advance(Job((Segment(spec, watch=Watch.of(spec)),)))
    assert result.readings["Margin"].rows[0]["margin"] > 0


def test_every_public_name_is_documented():
    page = (ROOT / "docs/extending.md").read_text()
    assert [
        name for name in grokops.__all__ if f"`{name}" not in page or not getattr(grokops, name)
    ] == []
