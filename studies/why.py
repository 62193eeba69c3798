"""The table and the figure of docs/why.md, from the curves of the study `why`.

python studies/why.py [--study imported-why] [--store mlruns] [--figure why.png]
"""

import argparse
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import stdtrit

import grokops
from grokops.reports import cells
from grokops.reports.figures.style import STYLE, plain_ticks
from grokops.reports.inference import Estimate, mean_estimate, speed_up
from grokops.reports.statistics import Sample
from grokops.study.arms import PALETTE

ARMS = ("baseline", "geomdr", "shrinkage", "normalised", "switched-off")
FITTED, CRASHED = 0.99, 0.9  # train accuracies
HALF_OF_CHANCE = math.log(97) / 2
WINDOW = (10_000, 20_000)  # well after the switch, and before most runs grok
GINI, RESTRICTED, KEY_POWER = "probe/embedding_gini", "probe/restricted_loss", "probe/key_power"
VARIANCE, DIMENSION = "total_variance/layer1", "effective_dim/layer1"


@dataclass(frozen=True)
class Run:
    curve: pd.DataFrame  # by step, up to the grok step
    grokked: bool

    def first(self, holds: pd.Series[bool]) -> int | None:
        return int(self.curve.index[holds][0]) if holds.any() else None

    def times(self) -> dict[str, int | None]:
        return {
            "Gini over 0.5": self.first(self.curve[GINI] > 0.5),
            "Key power over 0.5": self.first(self.curve[KEY_POWER] > 0.5),
            "Restricted loss halved": self.first(self.curve[RESTRICTED] < HALF_OF_CHANCE),
            "Grok": int(self.curve.index[-1]) if self.grokked else None,
        }

    def spans(self, key: str) -> pd.DataFrame:
        """From each evaluation with the train set fitted to the next: its steps, the change in
        `key`, and whether a crash lies between. So a crash counts with its recovery."""
        accuracy = self.curve["train/acc"]
        running = {"steps": self.curve.index, "change": self.curve[key]}
        totals = pd.DataFrame(running).assign(crashed=(accuracy < CRASHED).cumsum())
        spans = totals[accuracy >= FITTED].diff().iloc[1:]
        return spans.assign(crashed=spans["crashed"] > 0)

    def crash_rate(self) -> float:
        spans = self.spans(GINI)
        return float(10_000 * spans["crashed"].sum() / spans["steps"].sum())

    def share_in_crashes(self, key: str, column: str) -> float:
        spans = self.spans(key)
        return float(100 * spans[column][spans["crashed"]].sum() / spans[column].sum())

    def usual(self, key: str) -> float:
        within = self.curve.loc[WINDOW[0] : WINDOW[1]]
        return float(within[key][within["train/acc"] >= FITTED].median())


def load(name: str, store: str) -> dict[str, list[Run]]:
    """Each arm's runs on GeomDR's seeds. The study's baseline also has those of the tuning."""
    study = grokops.load_study(name, store)
    document, curves = study.to_dict(), dict(list(study.curves.groupby("run_id")))
    grok_steps = study.runs.set_index("run_id")["grok_step"].dropna().to_dict()
    trials = {stage["name"]: stage["trials"][0] for stage in document["stages"]}
    trials["baseline"] = document["baseline"]

    def run(arm: str, seed: int) -> Run:
        run_id = trials[arm]["run_ids"][trials[arm]["seeds"].index(seed)]
        curve = curves[run_id].set_index("step").loc[: grok_steps.get(run_id)]
        if RESTRICTED not in curve or curve[RESTRICTED].isna().any():
            raise SystemExit(f"Run {run_id} lacks readings; `grokops analyze {name}` takes them.")
        return Run(curve, run_id in grok_steps)

    if not document["finished"]:
        raise SystemExit(f"The study {name} has not ended.")
    return {arm: [run(arm, seed) for seed in trials["geomdr"]["seeds"]] for arm in ARMS}


def time_to(event: str, runs: Sequence[Run]) -> Sample:
    found = [run.times()[event] for run in runs]
    values = [run.curve.index[-1] if t is None else t for run, t in zip(runs, found, strict=True)]
    return Sample.of(values, [step is not None for step in found])


def t_estimate(values: Sequence[float], back: Callable[[float], float] = float) -> Estimate:
    """The mean with Student's 95% interval. `back` undoes a transform of the values."""
    mean, count = float(np.mean(values)), len(values)
    margin = stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(count)
    return Estimate(back(mean), (back(mean - margin), back(mean + margin)), "")


def column_of(arm: str, arms: dict[str, list[Run]]) -> Iterator[tuple[str, str]]:
    runs = arms[arm]

    def sooner(event: str, slow: str, fast: str) -> str:
        samples = (time_to(event, arms[name]) for name in (slow, fast))
        return cells.estimate(None if slow == fast else speed_up(*samples))

    for event in ("Grok", "Gini over 0.5"):
        yield f"{event}: step", cells.estimate(mean_estimate(time_to(event, runs)), "")
        yield "… sooner than the baseline", sooner(event, "baseline", arm)
        yield "… later than GeomDR", sooner(event, arm, "geomdr")
    for event in ("Key power over 0.5", "Restricted loss halved"):
        yield f"{event}: sooner", sooner(event, "baseline", arm)
    for title, key in (("Total variance", VARIANCE), ("Effective dimension", DIMENSION)):
        logs = [math.log(run.usual(key)) for run in runs]
        yield title, cells.estimate(t_estimate(logs, math.exp), "")
    rates = [run.crash_rate() for run in runs]
    yield "Crashes in 10,000 steps", cells.estimate(t_estimate(rates), "")
    for title, key, column in (
        ("… their share of the steps", GINI, "steps"),
        ("… of the rise in Gini", GINI, "change"),
        ("… of the fall in restricted loss", RESTRICTED, "change"),
    ):
        shares = [run.share_in_crashes(key, column) for run in runs if run.grokked]
        yield title, cells.estimate(t_estimate(shares), "%")


def table(arms: dict[str, list[Run]]) -> str:
    lines = [["", *arms], ["---", *["--:"] * len(arms)]]
    for row in zip(*(column_of(arm, arms) for arm in arms), strict=True):
        lines.append([row[0][0], *(cell for _, cell in row)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw(arms: dict[str, list[Run]], path: Path) -> None:
    panels = {"test/acc": "test accuracy", RESTRICTED: "restricted loss", GINI: "embedding Gini"}
    with matplotlib.rc_context(STYLE):
        figure = Figure((11, 5.2))
        grid = figure.subplots(len(panels), len(arms), sharex=True, sharey="row")
        for (arm, runs), colour, column in zip(arms.items(), PALETTE, grid.T, strict=False):
            for key, axes in zip(panels, column, strict=True):
                for run in runs:
                    axes.plot(run.curve[key][run.curve["train/acc"] >= FITTED], c=colour, lw=0.6)
            column[0].set_title(arm)
            column[-1].set_xlabel("step")
            plain_ticks(column[-1].xaxis)
        for label, axes in zip(panels.values(), grid[:, 0], strict=True):
            axes.set_ylabel(label)
        figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--study", default="why")
    parser.add_argument("--store", default="mlruns")
    parser.add_argument("--figure", type=Path)
    given = parser.parse_args()
    arms = load(given.study, given.store)
    print(table(arms))
    if given.figure:
        draw(arms, given.figure)


if __name__ == "__main__":
    main()
