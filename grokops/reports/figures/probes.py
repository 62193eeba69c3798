"""Figures of what probes have measured."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from numpy.typing import NDArray

from grokops.execution.backfill import landmarks
from grokops.outcomes.curve import Curve
from grokops.probes.readings import Readings, probe_metrics
from grokops.reports.figures.arrays import array_plots
from grokops.reports.figures.dynamics import draw_splits, mark_changes, run_ends
from grokops.reports.figures.style import WIDTH, Plot, plain_ticks, step_axis, wrapped
from grokops.reports.question import Question, Result
from grokops.study.arms import PALETTE
from grokops.tracking.readings import readings_of
from grokops.tracking.run_state import RunState

_MOST_MEASURES = 8


@dataclass(frozen=True)
class _Probed:
    title: str
    run_state: RunState
    curve: Curve
    readings: dict[str, Readings]

    def fourier(self, key: str) -> tuple[NDArray[np.int64], NDArray[Any]]:
        steps, values = self.readings.get("fourier", Readings("")).series(key)
        within = steps <= self.run_state.outcome.steps
        return steps[within], values[within]


def probe_plots(runs: list[tuple[str, RunState]]) -> Iterator[Plot]:
    """Yield the probes' figures for those of the labelled runs that have readings."""
    probed = [
        _Probed(f"{label}, seed {s.spec.seed}", s, s.stored.curve.until(s.outcome.steps), readings)
        for label, s in runs
        if s.stored and probe_metrics(readings := readings_of(s.stored))
    ]
    if probed:
        yield _measures(probed)
    if with_power := [run for run in probed if len(run.fourier("embedding_power")[0])]:
        yield _frequencies(with_power)
    if with_circles := [run for run in probed if len(run.fourier("circle")[0])]:
        yield _circles(with_circles)
    yield from array_plots(runs)


def _measures(runs: list[_Probed]) -> Plot:
    metrics = [probe_metrics(run.readings) for run in runs]
    keys = list(dict.fromkeys(key for found in metrics for key in found))
    losses = [key for key in keys if key.endswith("_loss")]
    by_measure: dict[str, list[str]] = {}  # the layers of one measure share a panel
    for key in (key for key in keys if key not in losses):
        by_measure.setdefault(key.partition("/layer")[0], []).append(key)
    panels = [group for group in (losses, *by_measure.values()) if group]
    panels = panels[:_MOST_MEASURES]
    figure = Figure((WIDTH, 1.0 + 1.5 * (1 + len(panels))))
    grid = figure.subplots(1 + len(panels), len(runs), sharex=True, sharey="row", squeeze=False)
    for run, found, (accuracy, *below) in zip(runs, metrics, grid.T, strict=True):
        draw_splits(accuracy, run.run_state, with_test=True)
        accuracy.set(title=wrapped(run.title, 36), ylim=(-0.03, 1.05))
        for axes, group in zip(below, panels, strict=True):
            for key, colour in zip(group, itertools.cycle(PALETTE)):
                points = sorted(
                    p for p in found.get(key, {}).items() if p[0] <= run.curve["step"][-1]
                )
                axes.plot(*np.reshape(points, (-1, 2)).T, c=colour, lw=0.9, label=_name(key))
            if group is losses and all(
                min(found[key].values()) >= 0 for key in group if key in found
            ):
                axes.set_yscale("log")
                axes.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        for axes in (accuracy, *below):
            mark_changes(axes, run.run_state, named=axes is accuracy)
        below[-1].set_xlabel("step")
    ends = run_ends(run.run_state for run in runs)
    step_axis(grid[-1, 0].xaxis, ends, first=runs[0].run_state.spec.eval_every)
    for axes, group in zip(grid[:, 0], [["accuracy", ""], *panels], strict=True):
        axes.set_ylabel(
            "loss"
            if group is losses and len(group) > 1
            else wrapped(_name(group[0].partition("/layer")[0]), 22)
        )
        if len(group) > 1:
            axes.legend(fontsize=8)
    return Plot("progress", "What the probes measured, under the accuracy.", figure)


def _name(key: str) -> str:
    return key.removeprefix("probe/").replace("_", " ")


def _frequencies(runs: list[_Probed]) -> Plot:
    figure = Figure((WIDTH, 3.2))
    top = max(run.fourier("embedding_power")[1].max() for run in runs)
    for run, axes in zip(runs, figure.subplots(1, len(runs), squeeze=False)[0], strict=True):
        steps, shares = run.fourier("embedding_power")
        edges = np.append(steps, steps[-1] + run.run_state.spec.eval_every)
        rows = np.arange(shares.shape[1] + 1) + 0.5
        mesh = axes.pcolormesh(edges, rows, shares.T, vmin=0, vmax=top, rasterized=True)
        for keys in run.fourier("key_frequencies")[1][-1:]:
            axes.scatter([edges[-1]] * len(keys), keys, 22, PALETTE[1], marker=8, clip_on=False)
        mark_changes(axes, run.run_state, colour="white")
        axes.set(
            title=wrapped(run.title, 32), xlabel="step", ylabel="frequency", xlim=edges[[0, -1]]
        )
        axes.yaxis.get_major_locator().set_params(integer=True)
        plain_ticks(axes.xaxis)
    figure.colorbar(mesh, ax=figure.axes, label="share of the embedding's power")
    caption = "The embedding's frequencies. Arrows mark the key ones, which carry the last logits."
    return Plot("frequencies", caption, figure)


def _circles(runs: list[_Probed]) -> Plot:
    events = [sorted(landmarks(run.run_state).items(), key=lambda event: event[1]) for run in runs]
    columns = max(map(len, events))
    figure = Figure((2.3 * max(columns, 2), 2.7 * len(runs)))
    for run, named, row in zip(
        runs, events, figure.subfigures(len(runs), 1, squeeze=False)[:, 0], strict=True
    ):
        portraits = dict(zip(*run.fourier("circle"), strict=True))
        frequency = run.fourier("key_frequencies")[1][-1][0]
        row.suptitle(wrapped(f"{run.title}: frequency {frequency}", 90), fontsize=10)
        panels = row.subplots(1, columns, squeeze=False)[0]
        for axes in panels:
            axes.set_axis_off()
        for axes, (name, step) in zip(panels, named, strict=False):
            axes.set_title(f"{name}, step {step:,}", fontsize=9)
            if (points := portraits.get(step)) is not None:
                phase = frequency * np.arange(len(points)) % len(points) / len(points)
                axes.scatter(*points.T, 12, phase, cmap="hsv", vmin=0, vmax=1)
                axes.set_aspect("equal", "datalim")
    caption = (
        "The embedding, each time to its own scale, in the plane where the last weights hold their "
        "strongest frequency. A token's colour is its phase at that frequency."
    )
    return Plot("circles", caption, figure)


_MOST_TRIALS = 6


def layer_plots(question: Question) -> Iterator[Plot]:
    """Yield a figure for the baseline and for each small stage, if they probe `neighbors`."""
    study_state = question.study_state
    groups = {"baseline": [study_state.baseline] if study_state.baseline else []}
    for number, stage in enumerate(study_state.stages.values(), start=1):
        groups[str(number)] = list(stage.trials) if len(stage.trials) <= _MOST_TRIALS else []
    for name, trials in groups.items():
        probed = (t for t in trials if any(p.kind == "neighbors" for p in t.spec.probes))
        if results := [question.result(trial) for trial in probed if trial.started]:
            yield _layers(f"layers-{name}", results)


def _layers(name: str, results: list[Result]) -> Plot:
    figure = Figure((WIDTH, 0.9 + 1.45 * len(results)))
    grid = figure.subplots(len(results), 3, sharex=True, sharey="col", squeeze=False)
    runs = [result.trial.typical for result in results]
    for result, run_state, (accuracy, dimension, rho) in zip(results, runs, grid, strict=True):
        assert run_state.stored
        curve, spec = run_state.stored.curve.until(run_state.outcome.steps), run_state.spec
        probed = probe_metrics(readings_of(run_state.stored))
        draw_splits(accuracy, run_state, with_test=True)
        for layer in range(spec.model.hidden_layers):
            look = {"c": PALETTE[layer % len(PALETTE)], "lw": 0.9}
            values = curve[f"effective_dim/layer{layer}"]
            dimension.plot(curve["step"], values, label=f"layer {layer}", **look)
            read = probed.get(f"probe/rho/layer{layer}", {}).items()
            points = [point for point in read if point[0] <= run_state.outcome.steps]
            rho.plot(*np.reshape(points, (-1, 2)).T, **look)
        for axes, label in ((accuracy, "accuracy"), (dimension, "effective dimension"), (rho, "ρ")):
            mark_changes(axes, run_state)
            axes.set(ylabel=label, xlabel="step" if run_state is runs[-1] else "")
        accuracy.set_title(wrapped(f"{result.title}, seed {spec.seed}", 32), loc="left", size=9)
    step_axis(grid[-1, 0].xaxis, run_ends(runs), first=runs[0].spec.eval_every)
    handles = [h for axes in grid[0, :2] for h in axes.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside lower center", ncols=6)
    caption = (
        "Accuracy, and each hidden layer's effective dimension and neighbourhood distance ρ, on "
        "the median seed and unsmoothed. A dashed line is t_s."
    )
    return Plot(name, caption, figure)
