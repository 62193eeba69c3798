"""The paper's defaults, its figures in the study files, and stages with a budget of their own."""

import pytest

import grokops
from grokops.reports.question import paper_figure
from grokops.specs.overrides import flatten
from grokops.study.planner import Planner
from grokops.study.request import StudyRequest
from tests import lab


@pytest.mark.parametrize(
    ("kind", "task", "sizes"),
    [
        ("mlp", "add", {"embedding": 8, "width": 128, "depth": 3}),
        ("mlp", "perm", {"embedding": 16, "width": 256, "depth": 3}),
        ("transformer", "div", {"width": 32, "depth": 2, "feedforward": 64, "heads": 4}),
        ("transformer", "perm", {"width": 64, "depth": 3, "feedforward": 128, "heads": 4}),
    ],
)
def test_the_defaults_and_the_studies_have_the_papers_sizes(kind, task, sizes):
    default = grokops.RunSpec(model={"kind": kind}, task={"name": task})
    request = StudyRequest.of(f"{kind}-{task}", None, [], False, False, False)
    assert Planner(request).blank.baseline.spec.spec_hash == default.spec_hash
    assert {key: getattr(default.model, key) for key in sizes} == sizes
    rates = (3e-4, 1) if (kind, task) == ("transformer", "perm") else (1e-3, 0.1)
    assert (default.optimizer.lr, default.optimizer.weight_decay) == rates


def test_a_stage_counts_its_failures_at_its_own_budget(store):
    stages = [
        {"name": "short", "steps": 20, "set": {"optimizer.lr": 1e-5}},
        {"name": "whole", "after": "short", "set": {"optimizer.lr": 0.011}},
    ]
    run = {key: value for key, value in lab.TINY.items() if key != "seed"}
    study = lab.study({"seeds": [1], "run": run, "stages": stages}, store)
    baseline, short, whole = study.runs.itertuples()
    assert (short.status, short.steps) == ("censored", 20)
    assert baseline.grok_step > 20 and whole.grok_step > 20
    # Its lower bound of 20 is below the other's grok step, and must not win for that.
    assert study.winner == {"optimizer.lr": 0.011}
    (trial,) = study.to_dict()["stages"][0]["trials"]
    assert (trial["mean_steps"], trial["is_lower_bound"]) == (20, True)


def test_a_figure_of_the_paper_belongs_to_its_stage(store):
    setting = {"optimizer.lr": 0.02}
    figures = [
        {"stage": name, "set": setting, "mean": mean} for name, mean in (("a", 111), ("b", 222))
    ]
    stages = [{"name": name, "set": setting} for name in "abc"]
    run = {"steps": 1, "task": {"modulus": 5}}
    file = {"seeds": [0], "run": run, "stages": stages, "paper": {"figures": figures}}
    study_state = lab.study(file, store)._study_state
    shown = [paper_figure(study_state, stage.trials[0]) for stage in study_state.stages.values()]
    assert [figure and figure.mean for figure in shown] == [111, 222, None]


@pytest.mark.parametrize(
    "file",
    [f for f in sorted(lab.ROOT.glob("studies/*.toml")) if "figures" in f.read_text()],
    ids=lambda f: f.stem,
)
def test_each_figure_in_a_study_file_is_shown_beside_a_trial(file):
    """A stage after another is given the paper's winner, as if our tuning had found that too."""
    request = StudyRequest.of(file.stem, None, [], False, False, False)
    paper = request.study.paper
    carried = {
        f"stages.{stage.name}.set.{key}": value
        for stage in request.study.stages
        for figure in paper.figures
        if stage.after and figure.stage == stage.name
        for key, value in flatten(figure.set).items()
        if key not in stage.axes
    }
    planner = Planner(StudyRequest.of(file.stem, carried, [], False, False, False))
    study_state = planner.study_state(lambda _: None, guess=True)
    trials = [t for stage in study_state.stages.values() for t in stage.trials]
    shown = [paper_figure(study_state, one) for t in trials for one in (t, t.plain) if one]
    assert [figure for figure in paper.figures if figure not in shown] == []
