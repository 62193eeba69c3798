"""Traces, replays, probes and phase diagrams."""

import dataclasses
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import grokops
from grokops.api.analysis import analyze
from grokops.api.archives import import_studies
from grokops.api.status import plan_study
from grokops.engines.choice import Compute
from grokops.engines.native.engine import NativeEngine
from grokops.execution import backfill, scheduler
from grokops.execution.backfill import last_outside_a_crash
from grokops.outcomes.curve import Curve
from grokops.outcomes.scoring import outcome
from grokops.probes.fourier import Fourier
from grokops.reports.figures.grids import phase_diagram
from grokops.reports.question import Question
from grokops.reports.statistics import regime
from grokops.specs.files import resolve_run
from grokops.specs.task import TaskSpec
from grokops.storage.location import Location
from grokops.storage.traces import read_trace
from grokops.study.request import StudyRequest
from grokops.tasks import splits
from grokops.tracking import readings
from grokops.tracking.opening import reading
from grokops.tracking.runs import Runs
from grokops.training import segments
from tests import lab

PROBES = """
import grokops, torch
class Norm(grokops.Probe):
    def measure(self, model, data):
        norm = torch.cat([p.flatten() for p in model.parameters()]).norm()
        for tensor in (*model.parameters(), *data["train"]):
            tensor.data.zero_()
        return {"norm": norm, "labels": data["test"][1].sum(), "broken": float("nan")}
class Raises(grokops.Probe):
    def measure(self, model, data):
        raise SystemExit("no")
"""


@pytest.fixture
def probes(tmp_path):
    (tmp_path / "probes.py").write_text(PROBES)
    return [f"{tmp_path}/probes.py:{name}" for name in ("Norm", "Raises")]


def weights_at(spec, step):
    engine = NativeEngine(spec, None)
    engine.train(step)
    return lab.as_bytes(engine.state().weights)


def traced(store, result):
    with reading(Location.of(store)) as opened:
        found = read_trace(Runs(opened).by_id[result.run_id], range(10**6))
        return {step: lab.as_bytes(w) for part in found for step, w in part.items()}


@pytest.mark.parametrize("history", ["none", "finished", "a parent", "a traced parent"])
def test_a_trace_has_the_runs_weights_however_it_came_about(history, store, monkeypatch):
    monkeypatch.setattr(scheduler, "SEGMENT_SECONDS", 0)
    plain, trace = {"steps": 36, "regularizer": lab.GEOMDR}, {"every": 7}
    if history == "finished":
        lab.run(lab.tiny(**plain), store)
    elif history != "none":
        sibling = plain | {"regularizer": lab.GEOMDR | {"d_star": 2}}
        lab.run(lab.tiny(**sibling, trace=trace if "traced" in history else {}), store)
    result = lab.run(spec := lab.tiny(**plain, trace=trace), store, executor := lab.Inline())
    assert traced(store, result) == {step: weights_at(spec, step) for step in range(0, 36, 7)}
    assert executor.steps == {"none": 36, "a traced parent": 21}.get(history, executor.steps)
    lab.run(spec, store, idle := lab.Inline())
    assert idle.jobs == 0


def test_any_step_is_replayed_and_one_that_differs_is_refused(store, monkeypatch):
    result = lab.run(spec := lab.tiny(steps=47), store)
    assert result.checkpoints["memorize"] == result.to_dict()["memorize_step"]
    for step in (3, 20, 44):
        assert lab.as_bytes(result.model(step).state_dict()) == weights_at(spec, step)
    assert result.data["test"][1].tolist() == splits(spec.task)["test"].labels.tolist()
    with pytest.raises(grokops.InputError, match="any step up to 47"):
        result.model(48)
    as_on_another_processor(monkeypatch)
    for step in (3, 44):
        with pytest.raises(grokops.InputError, match="differs from its stored curve"):
            result.model(step)


def as_on_another_processor(monkeypatch):
    def engine(spec, state, threads):
        return NativeEngine(resolve_run(spec, {"optimizer.lr": spec.optimizer.lr * 1.0001}), state)

    monkeypatch.setattr(segments, "NativeEngine", engine)


def test_probes_neither_alter_nor_fail_a_run_and_fill_in_its_past(probes, store, tmp_path, caplog):
    later = shutil.copytree(store, tmp_path / "later")
    live = lab.run(lab.tiny(steps=50, probes=probes), store, executor := lab.Inline())
    assert executor.steps == 50
    assert "broken is nan at step 0" in caplog.text
    assert "at step 0, SystemExit: no" in caplog.text
    lab.run(lab.tiny(steps=50), later)
    assert lab.contents(store) == lab.contents(later)
    past = lab.run(lab.tiny(steps=50, probes=probes), later)
    for result, folder in ((live, store), (past, later)):
        curve = result.curve
        assert curve["probe/norm"].tolist() == pytest.approx(curve["weight_norm"].tolist())
        assert "probe/broken" not in curve
        logged = lab.client_of(folder).get_metric_history(result.run_id, "probe/norm")
        assert sorted((m.step, m.value) for m in logged) == list(
            zip(curve["step"], curve["probe/norm"], strict=True)
        )
        lab.assert_tidy(folder)
    (tmp_path / "probes.py").write_text(PROBES.replace('"norm": norm', '"norm": -norm'))
    edited = lab.run(lab.tiny(steps=50, probes=probes[:1]), store)
    assert edited.curve["probe/norm"].tolist() == (-past.curve["probe/norm"]).tolist()
    lab.assert_tidy(store)


def test_analyze_falls_back_on_the_checkpoints_if_a_replay_differs(
    probes, store, tmp_path, monkeypatch, caplog
):
    result = lab.run(lab.tiny(steps=60), store)
    as_on_another_processor(monkeypatch)
    found = analyze(
        Location.of(store),
        result.run_id,
        {},
        [probes[0], "fourier"],
        tmp_path,
        1,
        executor=lab.Inline(),
    )
    assert {row["step"] for row in found["curve"]} == set(result.checkpoints.values())
    assert "only those kept are used" in caplog.text
    assert "no Fourier basis" in found["faults"]["fourier"]
    assert found["key_frequencies"] is None


class Waves(nn.Module):
    """Logits Σ weight · cos(2πk (log result − log c) / m), and some noise that no sum explains."""

    def __init__(self, task, weights):
        super().__init__()
        p, self.results = task.modulus, torch.tensor(task.plugin().results())
        order = [pow(2, i, p) for i in range(p - 1)] if task.name in ("mul", "div") else range(p)
        logs = torch.zeros(p).index_put((torch.tensor(order),), torch.arange(len(order)).float())
        angles = 2 * torch.pi * logs[:, None] * torch.tensor(list(weights)) / len(order)
        circles = torch.cat([angles.cos(), angles.sin()], dim=1)
        self.embedding = nn.Embedding.from_pretrained(circles)
        self.scores = circles * torch.tensor([*weights.values()] * 2) @ circles.T
        self.scores[:, [token for token in range(p) if token not in order]] = -9
        self.noise = torch.randn(p, p, generator=torch.Generator().manual_seed(0))
        self.noise -= self.noise[list(order)].mean(0)

    def forward(self, pairs):
        self.embedding(pairs)  # the probe takes the rows that are looked up
        return self.scores[self.results[tuple(pairs.T)]] + self.noise[pairs[:, 0]]


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
def test_fourier_finds_the_frequencies_of_a_network_built_by_formula(name):
    task = TaskSpec(name=name, modulus=29)
    model = Waves(task, {5: 2.0, 11: 3.0, 2: 1.0})
    data = {split: tuple(map(torch.tensor, part)) for split, part in splits(task).items()}
    found = Fourier().against(model, data)(model, True)
    assert found["key_frequencies"].tolist() == [11, 5, 2]
    assert np.flatnonzero(found["embedding_power"] > 1e-6).tolist() == [1, 4, 10]
    assert found["key_power"] == pytest.approx(1)
    assert found["embedding_gini"] == pytest.approx(1 - 3 / 14)
    assert np.linalg.norm(found["circle"], axis=1) == pytest.approx(1, abs=1e-5)
    members = torch.arange(name in ("mul", "div"), 29)
    assert found["restricted_loss"] == pytest.approx(
        F.cross_entropy(model.scores[members], members).item(), rel=1e-4
    )
    pairs, labels = (
        column[data["train"][0].min(1).values >= members[0]] for column in data["train"]
    )
    without = model.noise[pairs[:, 0]] + model.scores[members].mean(0)
    assert found["excluded_loss"] == pytest.approx(
        F.cross_entropy(without, labels).item(), rel=1e-4
    )


@pytest.mark.slow
def test_a_studys_analysis_reaches_its_report_and_an_archive(store, tmp_path):
    there = shutil.copytree(store, tmp_path / "there")
    run = {key: value for key, value in lab.TINY.items() if key != "seed"}
    run |= {"steps": 40, "task": {"name": "div", "modulus": 11, "train_fraction": 0.8}}
    stages = [{"name": "geomdr", "set": {"regularizer": lab.GEOMDR}}]
    lab.study({"seeds": [1], "run": run, "stages": stages}, store)
    found = lab.command_json(
        "analyze", "study", "--store", store, "--out", tmp_path / "out", "--workers", 1
    )
    for entry in found["runs"]:
        assert [row["step"] for row in entry["curve"]] == [0, 10, 20, 30, 40]
        assert entry["curve"][-1]["probe/excluded_loss"] > 0
        assert set(entry["key_frequencies"]) <= {1, 2, 3, 4, 5}
    assert len((tmp_path / "out/probes.csv").read_text().splitlines()) == 1 + 2 * 5
    for name in ("progress", "frequencies", "circles"):
        assert (tmp_path / f"out/figures/{name}.png").exists()
        assert len(list(store.glob(f"artifacts/*/*/artifacts/*/figures/{name}.png"))) == 3
    lab.command("export", "study", tmp_path / "study.zip", "--minimal", "--store", store)
    import_studies(Location.of(there), [tmp_path / "study.zip"], adopt=False)
    ours, theirs = (
        grokops.load_study("study", s).curves["probe/restricted_loss"] for s in (store, there)
    )
    assert ours.tolist() == theirs.tolist()


def test_the_four_regimes():
    blank = outcome(Curve(), grokops.RunSpec(), 0)

    def of(status, memorize=None, grok=None):
        return regime(
            dataclasses.replace(blank, status=status, memorize_step=memorize, grok_step=grok)
        )

    assert of("censored") == of("diverged") == "never fitted"
    assert of("censored", 100) == "memorised"
    assert of("grokked", 100, 201) == "grokked late"
    assert of("grokked", 100, 200) == "generalised at once"
    assert of("unfinished", 100) is of("failed") is None


def test_a_phase_diagram_has_its_values_rising_upwards(store):
    run = {key: value for key, value in lab.TINY.items() if key != "seed"} | {"steps": 100}
    grid = {"task.train_fraction": [0.8, 0.1], "optimizer.weight_decay": [50, 0.1]}
    result = lab.study(
        {"seeds": [1], "run": run, "stages": [{"name": "map", "survey": True, "grid": grid}]}, store
    )
    trials = result.to_dict()["stages"][0]["trials"]
    assert trials[0]["regimes"]["never fitted"] == trials[3]["regimes"]["memorised"] == 1
    study_state = result._study_state
    (axes,) = phase_diagram(Question(study_state), study_state.stages["map"], 1).figure.axes
    assert axes.get_ylim()[0] < 0.1 < 50 < axes.get_ylim()[1]
    fills = [
        patch.get_facecolor()
        for point in ((0.8, 50), (0.1, 0.1), (0.8, 0.1))
        for patch in axes.patches
        if patch.get_bbox().contains(*point)
    ]
    assert len(set(fills)) == len(fills) == 3
    assert [text.get_text() for text in axes.texts] == ["1/1"] * 4


def test_a_live_probe_writes_each_row_once(probes, store, monkeypatch):
    monkeypatch.setattr(scheduler, "SEGMENT_SECONDS", 0)
    written, append = [], readings.append_metrics

    def counting(location, run_id, metrics, replacing):
        written.extend((metric.key, metric.step) for metric in metrics)
        append(location, run_id, metrics, replacing)

    monkeypatch.setattr(readings, "append_metrics", counting)
    result = lab.run(lab.tiny(steps=50, probes=probes[:1]), store)
    assert [step for key, step in written if key == "probe/norm"] == [0, 10, 20, 30, 40, 50]
    latest = lab.client_of(store).get_run(result.run_id).data.metrics["probe/norm"]
    assert latest == result.curve["probe/norm"].iloc[-1]


@pytest.mark.parametrize(
    ("train", "test", "final"),
    [
        ([0, 1, 1, 1], [0, 0, 1, 0.95], 30),
        ([0, 1, 1, 0.2], [0, 0, 1, 0.1], 20),
        ([0, 1, 1, 1], [0, 1, 0.3, 0.8], 10),
        ([0, 1, 1, 0.2], [0, 0, 0, 0], 20),
        ([0, 0.5, 0.6, 0.2], [0, 0, 0, 0], 30),
    ],
    ids=["sound", "crashed", "relapsed", "crashed before grokking", "never fitted"],
)
def test_key_frequencies_are_not_read_off_a_crash(train, test, final):
    columns = {"step": [0, 10, 20, 30], "train/acc": train, "test/acc": test}
    curve = Curve({key: np.array(values, float) for key, values in columns.items()})
    assert last_outside_a_crash(curve, grokops.RunSpec(), 30) == final


def test_what_fourier_made_of_earlier_weights_is_not_measured_again(store, tmp_path, monkeypatch):
    spec = lab.tiny(steps=60, task={"name": "add", "modulus": 11, "train_fraction": 0.8})
    result = lab.run(spec, store)
    as_on_another_processor(monkeypatch)
    monkeypatch.setattr(backfill, "last_outside_a_crash", lambda curve, spec, end: 50)
    stored = []
    for _ in range(2):
        analyze(Location.of(store), result.run_id, {}, [], tmp_path, 1, executor=lab.Inline())
        stored += [file.stat().st_mtime_ns for file in store.rglob("probes.safetensors")]
    assert stored == stored[:1] * 2


def test_plan_counts_the_replays_that_a_trace_or_a_probe_needs(store, tmp_path):
    def planned(addition):
        text = lab.BASE.replace("steps = 300", "steps = 40") + addition
        stage = '[[stages]]\nname = "decay"\nset.optimizer.weight_decay = 1'
        (tmp_path / "tiny.toml").write_text(f"{text}\n{stage}")
        return plan_study(StudyRequest.of(tmp_path / "tiny.toml"), Location.of(store), Compute(), 1)

    assert planned("probes = ['fourier']")["steps"][1] == 2 * 4 * 40
    assert planned("")["steps"][1] == 4 * 40
    lab.study(tmp_path / "tiny.toml", store)
    assert planned("")["steps"] == (0, 0)
    traced = planned("trace.every = 1")
    assert 4 * 35 < traced["steps"][0] <= 4 * 40
    assert min(traced["hours"] + traced["disk_bytes"]) > 0
    lab.study(tmp_path / "tiny.toml", store)
    assert planned("trace.every = 1")["steps"] == (0, 0)
