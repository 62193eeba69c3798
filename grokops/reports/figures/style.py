"""The style, types and tick formats that all figures share."""

import textwrap
from dataclasses import dataclass
from typing import Any

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from grokops.study.stages import Trial
from grokops.tracking.run_state import RunState

# Okabe and Ito's palette, which colour-blind readers can tell apart. Shapes differ as well.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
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


@dataclass(frozen=True)
class Arm:
    """A trial and its label, as one series or panel of a figure."""

    label: str
    trial: Trial

    @property
    def started(self) -> list[RunState]:
        return self.trial.started

    @property
    def typical(self) -> RunState:
        return self.trial.typical


def wrapped(text: str, width: int = 48) -> str:
    return textwrap.fill(text, width, max_lines=3)


def thousands(value: float) -> str:
    return f"{value / 1000:.4g}K" if abs(value) >= 1000 else f"{value:.4g}"


def plain_ticks(axis: Axis) -> None:
    """Label ticks as 20K, not 2 × 10⁴. A logarithmic axis gets as many as it has room for."""
    if axis.get_scale() == "log":
        low, high = axis.get_view_interval()
        span = high / low
        subs = (1,) if span > 1000 else (1, 2, 5) if span > 8 else (1, 1.5, 2, 3, 4, 5, 7)
        axis.set_major_locator(LogLocator(subs=subs))
        axis.set_minor_formatter(NullFormatter())
    axis.set_major_formatter(FuncFormatter(lambda value, _: thousands(value)))
