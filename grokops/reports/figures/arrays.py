"""Figures of the arrays that any probe returns. An array's shape decides how it is drawn."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from grokops.execution.backfill import landmarks
from grokops.probes.readings import probe_arrays
from grokops.reports.figures.dynamics import mark_changes
from grokops.reports.figures.style import WIDTH, Plot, plain_ticks, wrapped
from grokops.tracking.readings import readings_of
from grokops.tracking.run_state import RunState

_MOST_FIGURES = 16


class _Series(NamedTuple):
    """One run's values of one array."""

    title: str
    run_state: RunState
    by_step: dict[int, NDArray[Any]]


def array_plots(runs: list[tuple[str, RunState]]) -> Iterator[Plot]:
    """Yield a figure for each array that the probes of these labelled runs have stored."""
    vectors: dict[str, list[_Series]] = {}
    matrices: dict[str, list[_Series]] = {}
    for label, run_state in runs:
        readings = readings_of(run_state.stored) if run_state.stored else {}
        readings.pop("fourier", None)  # its arrays have figures of their own
        for key, by_step in probe_arrays(readings, until=run_state.outcome.steps).items():
            series = _Series(f"{label}, seed {run_state.spec.seed}", run_state, by_step)
            alike = vectors if by_step[max(by_step)].ndim == 1 else matrices
            alike.setdefault(key, []).append(series)
    undrawn = [(_over_steps, *item) for item in vectors.items()]
    undrawn += [(_at_landmarks, *item) for item in matrices.items()]
    taken: set[str] = set()
    for draw, key, found in undrawn[:_MOST_FIGURES]:
        stem = re.sub(r"[^a-z0-9]+", "-", key.lower())  # two keys may give one file name
        names = itertools.chain([stem], (f"{stem}-{i}" for i in itertools.count(2)))
        taken.add(name := next(name for name in names if name not in taken))
        yield Plot(name, *draw(key, found))


def _colours(*arrays: NDArray[Any]) -> dict[str, Any]:
    """Return a colour scale for the arrays. It is centred on 0 if they have both signs."""
    low, high = min(float(a.min()) for a in arrays), max(float(a.max()) for a in arrays)
    if low < 0 < high:
        return {"cmap": "RdBu_r", "norm": CenteredNorm(halfrange=max(-low, high))}
    return {"cmap": "viridis", "norm": Normalize(low, high)}


def _over_steps(key: str, runs: list[_Series]) -> tuple[str, Figure]:
    figure = Figure((WIDTH, 3))
    tables = [np.array(list(run.by_step.values())) for run in runs]  # each (steps, entries)
    colours = _colours(*tables)
    panels = figure.subplots(1, len(runs), squeeze=False)[0]
    for run, table, axes in zip(runs, tables, panels, strict=True):
        edges = [*run.by_step, max(run.by_step) + run.run_state.spec.eval_every]
        entries = np.arange(table.shape[1] + 1) - 0.5
        mesh = axes.pcolormesh(edges, entries, table.T, rasterized=True, **colours)
        mark_changes(axes, run.run_state, colour="grey")
        axes.set(title=wrapped(run.title, 32), xlabel="step", ylabel="index")
        axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        plain_ticks(axes.xaxis)
    figure.colorbar(mesh, ax=figure.axes, label=wrapped(key, 40))
    return f"The entries of {key} during training.", figure


def _moments(run: _Series) -> dict[int, str]:
    """Return a title for each step to show: the run's landmarks, and the last step measured."""
    names: dict[int, list[str]] = {max(run.by_step): []}
    for name, step in landmarks(run.run_state).items():
        if step in run.by_step:
            names.setdefault(step, []).append(name)
    return {step: ", ".join([*names[step], f"step {step:,}"]) for step in sorted(names)}


def _at_landmarks(key: str, runs: list[_Series]) -> tuple[str, Figure]:
    moments = [_moments(run) for run in runs]
    columns = max(map(len, moments))
    figure = Figure((2.9 * max(columns, 2), 2.9 * len(runs)))
    rows = figure.subfigures(len(runs), 1, squeeze=False)[:, 0]
    for run, titles, row in zip(runs, moments, rows, strict=True):
        row.suptitle(wrapped(f"{key}: {run.title}", 34 * max(columns, 2)), fontsize=10)
        for column, (step, title) in enumerate(titles.items(), start=1):
            axes = row.add_subplot(1, columns, column)
            axes.set_title(wrapped(title, 30), fontsize=9)
            _draw_matrix(axes, run.by_step[step])
    return f"{key} at the run's landmarks and at its end, each time to its own scale.", figure


def _draw_matrix(axes: Axes, array: NDArray[Any]) -> None:
    """Draw more than two rows of two columns as points, and any other array as an image."""
    if array.ndim == 2 and array.shape[1] == 2 and len(array) > 2:
        points = axes.scatter(array[:, 0], array[:, 1], 12, np.arange(len(array)), cmap="turbo")
        axes.set_aspect("equal", "datalim")
        axes.figure.colorbar(points, label="row", ticks=MaxNLocator(5, integer=True))
        return
    stacked = array.reshape(-1, array.shape[-1])  # further axes go one below the other
    image = axes.imshow(stacked, aspect="auto", interpolation="nearest", **_colours(stacked))
    for first_row in range(array.shape[-2], len(stacked), array.shape[-2]):
        axes.axhline(first_row - 0.5, color="white", linewidth=min(2, 20 / len(stacked)))
    axes.set(xlabel="column", ylabel="row")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.figure.colorbar(image)
