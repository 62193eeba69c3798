"""The style, types and tick formats that all figures share."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from grokops.reports.cells import listed
from grokops.reports.question import Question
from grokops.study.stages import Stage
from grokops.tracking.naming import differences, settings_label, short_key, show

WIDTH = 7.0  # inches; at this width the text is legible in MLflow's viewer
_WIDE = 10  # values that differ by this factor go on a logarithmic axis
_KEYS = {"optimizer.lr": "learning rate", "task.train_fraction": "share of the examples trained on"}
DASHES = ("-", "--", "-.", ":")
GREY = "#555555"
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 130,
    "savefig.bbox": "tight",  # a legend wider than the figure widens the image
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure


def wrapped(text: str, width: int = 48, lines: int = 3) -> str:
    return textwrap.fill(text, width, max_lines=lines)


def thousands(value: float) -> str:
    return f"{value / 1000:.4g}K" if abs(value) >= 1000 else f"{value:.4g}"


def plain_ticks(axis: Axis, is_small: bool = False) -> None:
    """Label ticks as 20K, not 2 × 10⁴. A logarithmic axis gets as many as it has room for."""
    if axis.get_scale() == "log":
        low, high = axis.get_view_interval()
        span = high / low
        subs = (1, 3) if span > 200 else (1, 2, 5) if span > 8 else (1, 1.5, 2, 3, 4, 5, 7)
        axis.set_major_locator(LogLocator(subs=(1,) if is_small or span > 10_000 else subs))
        axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: thousands(value)))


def _letter(axis: Axis) -> str:
    return "x" if axis is axis.axes.xaxis else "y"


def step_axis(axis: Axis, steps: Iterable[float], first: float | None = None) -> None:
    """Make an axis for these steps logarithmic if they differ widely, and else start it at 0.

    A logarithmic axis begins just before the lowest step. That of a small panel of curves begins at
    `first`, their first evaluation.
    """
    known = [step for step in steps if step > 0] or [1]
    name, low, high = _letter(axis), min(known), max(known)
    if high >= _WIDE * low:
        axis.axes.set(**{f"{name}scale": "log", f"{name}lim": (first or low / 1.5, 1.5 * high)})
    else:
        axis.axes.set(**{f"{name}lim": (-0.02 * high, 1.1 * high)})
    plain_ticks(axis, is_small=first is not None)


def value_axis(axis: Axis, values: Sequence[float], marked: bool = True) -> None:
    """Scale an axis for a setting's values, with a tick at each if they are `marked`."""
    sizes = [abs(value) for value in values if value]
    set_scale = getattr(axis.axes, f"set_{_letter(axis)}scale")
    evenly = len(values) > 2 and np.allclose(np.diff(sorted(values), 2), 0)
    if sizes and max(sizes) >= 4 * min(sizes) and not evenly:
        if min(values) > 0:
            set_scale("log")
        else:  # linear around 0, which has no logarithm
            set_scale("symlog", linthresh=min(sizes), linscale=0.5)
    axis.set_minor_locator(NullLocator())
    if marked and len(values) <= 16:
        axis.set_ticks(values, [show(value) for value in values])
    else:
        if axis.get_scale() == "log" and max(sizes) < 300 * min(sizes):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def key_label(key: str) -> str:
    short = short_key(key)
    return _KEYS.get(key) or (short if "t_s" in short else short.replace("_", " "))


def stage_title(question: Question, stage: Stage) -> str:
    """Return a title that names the swept keys and the settings that are held fixed."""
    baseline, swept = question.study_state.record.baseline, tuple(stage.spec.axes)
    every = [trial.configuration.settings for trial in stage.trials]
    held = {
        key: value
        for key, value in differences(stage.trials[0].spec, baseline.settings).items()
        if not key.startswith(swept) and all(own.get(key) == value for own in every)
    }
    methods = {question.study_state.arm(trial).method for trial in stage.trials}
    method = methods.pop() if len(methods) == 1 and stage.trials[0].spec.every_method else ""
    setting = f"{method} {settings_label(held)}".strip()
    return f"By {listed([*map(short_key, swept)])}{f', at {setting}' if setting else ''}"
