"""Each hidden layer over a run: its effective dimension and its neighbourhood distance ρ."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from grokops.probes.readings import probe_metrics
from grokops.reports.figures.dynamics import mark_changes
from grokops.reports.figures.style import COLOURS, Arm, Plot, plain_ticks, wrapped
from grokops.study.standing import Standing
from grokops.tracking.probed import readings_of

_MOST_TRIALS = 6


def layer_plots(standing: Standing) -> Iterator[Plot]:
    """For a study with the probe `neighbors`: one of the baseline, and one of each stage."""
    groups = {"baseline": [standing.baseline] if standing.baseline else []}
    for number, stage in enumerate(standing.stages.values(), start=1):
        groups[str(number)] = list(stage.trials) if len(stage.trials) <= _MOST_TRIALS else []
    for name, trials in groups.items():
        probed = (t for t in trials if any(p.kind == "neighbors" for p in t.spec.probes))
        if arms := [Arm(standing.label(trial), trial) for trial in probed if trial.started]:
            yield _layers(f"layers-{name}", arms)


def _layers(name: str, arms: list[Arm]) -> Plot:
    figure = Figure((max(6.4, 2.6 * len(arms)), 6.2))
    grid = figure.subplots(3, len(arms), sharex=True, sharey="row", squeeze=False)
    for arm, (accuracy, dimension, rho) in zip(arms, grid.T, strict=True):
        scored = arm.typical
        assert scored.run
        curve, spec = scored.run.curve.until(scored.outcome.steps), scored.target.spec
        probed = probe_metrics(readings_of(scored.run))
        for split, colour in (("train", "#AAAAAA"), ("test", "black")):
            accuracy.plot(curve["step"], curve[f"{split}/acc"], c=colour, lw=0.9, label=split)
        for layer in range(spec.model.hidden_layers):
            look = {"c": COLOURS[layer % len(COLOURS)], "lw": 0.9}
            values = curve[f"effective_dim/layer{layer}"]
            dimension.plot(curve["step"], values, label=f"layer {layer}", **look)
            read = probed.get(f"probe/rho/layer{layer}", {}).items()
            points = [point for point in read if point[0] <= scored.outcome.steps]
            rho.plot(*np.reshape(points, (-1, 2)).T, **look)
        for axes in (accuracy, dimension, rho):
            mark_changes(axes, scored)
        accuracy.set(title=wrapped(f"{arm.label}, seed {spec.seed}", 26), ylim=(-0.03, 1.05))
        rho.set_xlabel("step")
        plain_ticks(rho.xaxis)
    labels = ("accuracy", "effective dimension", "neighbourhood distance ρ")
    for axes, label in zip(grid[:, 0], labels, strict=True):
        axes.set_ylabel(label)
    handles = [h for axes in grid[:2, 0] for h in axes.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside lower center", ncols=6)
    caption = (
        "Accuracy, and each hidden layer's effective dimension and neighbourhood distance ρ, on "
        "the median seed and unsmoothed. Dashed: t_s."
    )
    return Plot(name, caption, figure)
