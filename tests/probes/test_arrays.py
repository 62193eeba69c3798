"""Probes that return arrays, and `pca`, which is one."""

import numpy as np
import pytest

from grokops.api.analysis import analyze
from grokops.probes.readings import Readings
from grokops.specs.files import resolve_run
from grokops.storage.location import Location
from grokops.training.jobs import Inspection
from grokops.training.probing import inspect_weights
from grokops.updates.layout import initial_state
from tests import lab

PROBES = """
import grokops, numpy as np, torch
class Pictures(grokops.Probe):
    def measure(self, model, data, context):
        found = {"norms": model.embedding.weight.norm(dim=1), "one": torch.ones(1)}
        found["growing"] = np.arange(2 + context.step)
        if context.is_landmark:
            found["pattern"] = context.activations(data["test"][0])["blocks.0.attention"].mean(0)
        return found
class Returns(grokops.Probe):
    code: str
    def measure(self, model, data):
        return {"value": eval(self.code)}
"""


def measured(spec):
    weights = initial_state(spec).weights
    (readings,) = inspect_weights(Inspection(spec, spec.probes, {0: weights})).values()
    return readings, weights


@pytest.fixture
def file(tmp_path):
    (tmp_path / "probes.py").write_text(PROBES)
    return tmp_path / "probes.py"


@pytest.fixture
def figures(monkeypatch):
    """The names of the figures that are made. Rendering them would take seconds."""
    names = []

    def note(plots):
        names[:] = [plot.name for plot in plots]
        return {}, {}

    monkeypatch.setattr("grokops.api.mlflow_ui.drawn", note)
    return names


@pytest.mark.parametrize(
    ("settings", "rows_of"),
    [
        ({"task": {"name": "perm", "degree": 4}}, lambda w: w["embedding.weight"]),
        (
            {"task": {"name": "add", "modulus": 13}, "model": {"kind": "quadratic"}},
            lambda w: w["first.weight"].T[:13],
        ),
        ({"task": {"name": "parity"}, "model": {"kind": "relu"}}, lambda w: w["first.weight"].T),
    ],
    ids=["a table", "one-hot tokens", "real values"],
)
def test_pca_has_the_eigenvectors_of_the_embeddings_covariance(settings, rows_of):
    readings, weights = measured(resolve_run(settings | {"probes": ["pca"]}, {}))
    found, rows = readings.rows[0], rows_of(weights).astype(float)
    values, vectors = (part[..., ::-1] for part in np.linalg.eigh(np.cov(rows.T)))
    expected = (rows - rows.mean(0)) @ vectors[:, :8]
    expected *= np.sign(expected.max(0) + expected.min(0))
    assert found["pca/components"] == pytest.approx(expected, abs=1e-4)
    assert found["pca/plane"] == pytest.approx(expected[:, :2], abs=1e-4)
    assert found["pca/variance"] == pytest.approx(values[:8] / values.sum(), rel=1e-4)
    assert found["pca/effective_dim"] == pytest.approx(values.sum() ** 2 / (values**2).sum())


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("'text'", "value should be a real number or an array"),
        ("[[1], [1, 2]]", "value should be a real number or an array"),
        ("torch.ones(3) * 1j", "it holds complex64"),
        ("[]", "value has 0 entries"),
        ("np.zeros(2**20 + 1)", "value has 1,048,577 entries"),
        ("[1, np.inf]", "value is inf at step 0"),
    ],
)
def test_a_value_that_cannot_be_stored_is_a_fault(code, fault, file):
    readings, _ = measured(lab.tiny(probes=[{"kind": f"{file}:Returns", "params": {"code": code}}]))
    assert fault in readings.fault
    assert readings.rows == {0: {}}


def test_the_stored_shape_wins_over_a_later_one():
    stored = Readings("v", rows={10: {"x": np.ones(2)}})
    merged = (stored + Readings("v", rows={0: {"x": np.array(1.0)}})).with_steady_shapes()
    assert merged.series("x")[0].tolist() == [10]


def test_arrays_are_stored_and_drawn_and_are_no_metrics(file, store, figures, caplog):
    spec = lab.tiny(steps=50, probes=[f"{file}:Pictures"])
    result = lab.run(spec, store, executor := lab.Inline())
    assert executor.steps == 50
    assert "growing has shape (12,) at step 10, but had (2,)" in caplog.text
    logged = lab.client_of(store).get_run(result.run_id).data.metrics
    assert [key for key in logged if key.startswith("probe/")] == ["probe/one"]
    assert list(result.arrays["probe/norms"]) == [0, 10, 20, 30, 40, 50]
    embedding = result.model().embedding.weight.detach().numpy()
    assert result.arrays["probe/norms"][50] == pytest.approx(np.linalg.norm(embedding, axis=1))
    patterns = result.arrays["probe/pattern"]
    assert {0, result.checkpoints["memorize"], 50} <= patterns.keys()
    assert patterns.keys() <= set(result.checkpoints.values())
    last = result.activations(result.data["test"][0], 50)["blocks.0.attention"]
    assert patterns[50] == pytest.approx(last.mean(0).numpy(), abs=1e-6)
    assert figures == ["progress", "probe-norms", "probe-growing", "probe-pattern"]
    lab.run(spec, store, idle := lab.Inline())
    assert idle.jobs == 0


def test_analyze_has_something_to_show_without_a_fourier_basis(store, tmp_path, figures):
    task = {"name": "perm", "degree": 3, "modulus": None}
    result = lab.run(lab.tiny(steps=10, task=task), store)
    found = analyze(Location.of(store), result.run_id, {}, [], tmp_path, 1, executor=lab.Inline())
    assert found["faults"] == {}
    assert [list(row) for row in found["curve"]] == 2 * [
        ["step", "probe/pca/effective_dim", "probe/sharpness"]
    ]
    assert "probe-pca-plane" in figures
