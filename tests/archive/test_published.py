"""The results in studies/results."""

import runpy
from types import SimpleNamespace

import pandas as pd
import pytest

from grokops.archive.reading import open_archive
from tests.lab import ROOT

RESULTS = ROOT / "studies/results"


def test_they_stay_small():
    files = [path for path in RESULTS.rglob("*") if path.is_file()]
    assert 0 < sum(path.stat().st_size for path in files) < 50e6


@pytest.mark.parametrize("folder", sorted(RESULTS.iterdir()), ids=lambda folder: folder.name)
def test_each_opens_whole(folder):
    with open_archive(folder) as archive:
        assert len(archive) == len(list((folder / "runs").iterdir())) > 0


def test_why_counts_a_crash_with_its_recovery():
    why = runpy.run_path(str(ROOT / "studies/why.py"))
    columns = {
        "train/acc": [0, 1, 1, 0.2, 0.95, 1, 0.95, 1],
        "probe/embedding_gini": [0.1, 0.1, 0.2, 0.0, 0.3, 0.5, 0.6, 0.6],
        "probe/key_power": [0.2, 0.2, 0.3, 0.1, 0.6, 0.6, 0.7, 0.7],
        "probe/restricted_loss": [4.6, 4.6, 4, 9, 3, 2, 1, 0.6],
    }
    run = why["Run"](pd.DataFrame(columns, range(0, 800, 100)), grokked=False)
    assert run.share_in_crashes("probe/embedding_gini", "steps") == 50
    assert run.share_in_crashes("probe/embedding_gini", "change") == pytest.approx(60)
    assert run.share_in_crashes("probe/restricted_loss", "change") == pytest.approx(50)
    assert run.crash_rate() == pytest.approx(10_000 / 600)
    assert list(run.times().values()) == [600, 400, 500, None]
    assert not why["time_to"]("Grok", [run]).exact


def test_why_leaves_out_the_baselines_of_the_tuning(monkeypatch):
    why = runpy.run_path(str(ROOT / "studies/why.py"))
    trial = {"seeds": [10, 11], "run_ids": ["a", "b"]}
    document = {
        "finished": True,
        "baseline": {"seeds": [11, 0, 10], "run_ids": ["b", "tuning", "a"]},
        "stages": [{"name": arm, "trials": [trial]} for arm in why["ARMS"][1:]],
    }
    runs = pd.DataFrame({"run_id": ["a", "b", "tuning"], "grok_step": [100, 200, 300]})
    curves = runs.assign(step=runs["grok_step"], **{"probe/restricted_loss": 1.0})
    study = SimpleNamespace(to_dict=lambda: document, runs=runs, curves=curves)
    monkeypatch.setattr("grokops.load_study", lambda *_: study)
    baselines = why["load"]("why", "mlruns")["baseline"]
    assert [run.curve.index[-1] for run in baselines] == [100, 200]
