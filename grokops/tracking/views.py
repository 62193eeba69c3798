"""Addresses in MLflow's UI, and the saved views that they open.

A view is an experiment's tag, in the form in which the UI saves its own. The browser tests guard
that form when MLflow is upgraded.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from grokops.specs.overrides import Document, digest
from grokops.tracking.store import Store
from grokops.tracking.stored_run import StoredRun

COLOUR = "mlflow.runColor"
COLOURS = ("#0072B2", "#D55E00")  # baseline and method, as in the figures
_VIEW = "mlflow.sharedViewState."
_MOST_RUNS = 25  # per arm: more would make the chart unreadable and the tag too long


def route(path: str, **query: str) -> str:
    """Return the part of a UI address from `#` on.

    It sets the workflow, or a new browser would open in the mode for language models, with no runs.
    """
    return f"#/{path}?{urlencode(query | {'workflowType': 'machine_learning'}, quote_via=quote)}"


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _saved(name: str, state: Document) -> str:
    return _compact({"name": name, "createdAt": 0, "state": _compact(state)})


@dataclass(frozen=True)
class Comparison:
    """A saved view that charts a study's baseline runs beside the runs of its method."""

    label: str
    arms: Sequence[Sequence[StoredRun]]
    metrics: Sequence[str]

    @property
    def _runs(self) -> list[StoredRun]:
        return list({run.id: run for arm in self.arms for run in arm[:_MOST_RUNS]}.values())

    @property
    def _experiments(self) -> list[str]:
        return sorted({run.entity.info.experiment_id for run in self._runs})

    @property
    def _key(self) -> str:
        return f"compare-{digest(self.label, 8)}"

    @property
    def _view(self) -> str:
        chart = {"type": "LINE", "metricSectionId": "ours", "runsCountToCompare": 2 * _MOST_RUNS}
        chart |= {"xAxisKey": "step", "scaleType": "linear", "xAxisScaleType": "linear"}
        chart |= {"lineSmoothness": 0, "useGlobalXaxisKey": True, "useGlobalLineSmoothing": True}
        section = {"uuid": "ours", "name": self.label, "display": True, "isReordered": True}
        state = {
            "searchFilter": f"attributes.run_id IN ({', '.join(repr(r.id) for r in self._runs)})",
            # Sorting by seed alternates the arms, so that even a truncated legend names both.
            "orderByKey": "params.`seed`",
            "orderByAsc": True,
            "runsHiddenMode": "SHOW_ALL",
            # On a team's server, a new browser gives a quarter of its window to an assistant.
            "runListHidden": True,
            "viewMaximized": True,
            "isAccordionReordered": True,
            "compareRunSections": [section | {"columns": len(self.metrics), "cardHeight": 480}],
            "compareRunCharts": [chart | {"uuid": key, "metricKey": key} for key in self.metrics],
        }
        return _saved(f"{self.label}: baseline against method", state)

    def save(self, store: Store) -> None:
        for experiment in self._experiments:
            store.tag_experiment(experiment, {_VIEW + self._key: self._view})
        for colour, arm in zip(COLOURS, self.arms, strict=False):
            for run in arm:
                if run.tags.get(COLOUR, colour) in COLOURS:  # else the user has chosen one
                    run.set_tags({COLOUR: colour})

    def route(self, store: Store) -> str:
        """Return the route of the saved view, or of a plain chart of the first metric.

        The plain chart is for a study with no saved view of these runs, because it was rescored or
        was written before grokops saved views.
        """
        first, *others = experiments = self._experiments
        if store.experiment(first).tags.get(_VIEW + self._key) != self._view:
            runs, metric = _compact([run.id for run in self._runs]), self.metrics[0]
            plot = {"metric": _compact(metric), "plot_metric_keys": _compact([metric])}
            return route(
                "metric", runs=runs, experiments=_compact(experiments), **plot, x_axis="step"
            )
        view = {"viewStateShareKey": self._key, "compareRunsMode": "CHART"}
        if others:
            return route("compare-experiments/s", experiments=_compact(experiments), **view)
        return route(f"experiments/{first}/runs", **view)


def delete_comparison(store: Store, label: str) -> None:
    key = _VIEW + Comparison(label, (), ())._key
    for _, experiment in store.experiments():
        if key in experiment.tags:
            store.client.delete_experiment_tag(experiment.experiment_id, key)


def save_table(store: Store, experiment: str, name: str, widths: dict[str, int]) -> str:
    """Save a view that lists the experiment's runs with these tag columns, and return its route."""
    columns = {"attributes.`Run Name`": 190} | {f"tags.`{t}`": w for t, w in widths.items()}
    state = {"selectedColumns": [*columns][1:], "columnOrder": [*columns], "columnWidths": columns}
    store.tag_experiment(experiment, {f"{_VIEW}trials": _saved(name, state)})
    return route(f"experiments/{experiment}/runs", viewStateShareKey="trials")
