"""Addresses in MLflow's UI, and the saved views that they open.

A view is an experiment's tag, in the form in which the UI saves its own. The browser tests guard
that form when MLflow is upgraded.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from mlflow.entities import Run

from grokops.specs.grok import GrokSpec
from grokops.specs.overrides import Document, digest
from grokops.tracking.notes import noted, retag
from grokops.tracking.store import Store
from grokops.tracking.stored_run import StoredRun
from grokops.tracking.tags import HIDDEN, mlflow_key

_VIEW = "mlflow.sharedViewState."
MOST_RUNS = 24  # in one chart; more would make it unreadable


def route(path: str, **query: str) -> str:
    """Return the part of a UI address from `#` on.

    It sets the workflow, or a new browser would open in the mode for language models, with no runs.
    """
    return f"#/{path}?{urlencode(query | {'workflowType': 'machine_learning'}, quote_via=quote)}"


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _saved(name: str, state: Document, **more: str) -> str:
    return _compact({"name": name, "createdAt": 0, "state": _compact(state), **more})


def curves_route(runs: Sequence[StoredRun], metric: str = "test/acc") -> str:
    """Return the route of a plain chart of these runs, which needs no saved view."""
    experiments = sorted({run.entity.info.experiment_id for run in runs})
    plot = {"metric": _compact(metric), "plot_metric_keys": _compact([metric]), "x_axis": "step"}
    ids = _compact([run.id for run in runs])
    return route("metric", runs=ids, experiments=_compact(experiments), **plot)


def run_route(run: Run, tab: str = "") -> str:
    return route(f"experiments/{run.info.experiment_id}/runs/{run.info.run_id}/{tab}".rstrip("/"))


@dataclass(frozen=True)
class Comparison:
    """A saved view that charts a study's arms side by side.

    An open tab keeps the filter that it was opened with. So the view selects runs by a tag, and we
    move that tag as the study goes on.
    """

    store: Store
    label: str

    @property
    def _key(self) -> str:
        return f"compare-{digest(self.label, 8)}"

    @property
    def _tag(self) -> str:
        return mlflow_key(f"{HIDDEN}charted.{self.label}")

    def _views(self) -> dict[str, str]:
        """Return the saved view in each experiment that has it, by the experiment's id."""
        key, found = _VIEW + self._key, self.store.experiments()
        return {e.experiment_id: e.tags[key] for _, e in found if key in e.tags}

    def save(
        self, experiments: Iterable[str], metrics: Sequence[str], criterion: GrokSpec, wide: bool
    ) -> None:
        """Save the view in these experiments, and in those that already have it.

        A `wide` chart takes a whole row, so that its legend has room for more than two arms.
        """
        chart = {"type": "LINE", "metricSectionId": "ours", "runsCountToCompare": MOST_RUNS}
        chart |= {"xAxisKey": "step", "scaleType": "linear", "xAxisScaleType": "linear"}
        chart |= {"lineSmoothness": 0, "useGlobalXaxisKey": True, "useGlobalLineSmoothing": True}
        section = {"uuid": "ours", "name": "Curves", "display": True, "isReordered": True}
        # A chart of this height ends, with its legend, within a window of 800 pixels.
        section |= {"columns": 1 if wide else len(metrics), "cardHeight": 375}
        state = {
            "searchFilter": f"tags.`{self._tag}` = 'true'",
            # Sorting by seed alternates the arms, so that even a truncated legend names them all.
            "orderByKey": "params.`seed`",
            "orderByAsc": True,
            "runsHiddenMode": "SHOW_ALL",
            # On a team's server, a new browser gives a quarter of its window to an assistant.
            "runListHidden": True,
            "viewMaximized": True,
            "hideEmptyCharts": False,
            "isAccordionReordered": True,
            "compareRunSections": [section],
            "compareRunCharts": [chart | {"uuid": key, "metricKey": key} for key in metrics],
        }
        view = _saved(f"{self.label}: its arms compared", state, criterion=criterion.in_words)
        views = self._views()
        for experiment in {*experiments, *views}:
            if views.get(experiment) != view:
                self.store.tag_experiment(experiment, {_VIEW + self._key: view})
                self._name_studies(experiment)

    def chart(self, run: StoredRun, shown: bool) -> None:
        """Add a run to the charts, or take it out."""
        if shown or self._tag in run.tags:
            retag(self.store.client, run.id, run.tags, lambda _: {self._tag: str(shown).lower()})

    def route(self, criterion: GrokSpec) -> str | None:
        """Return the route of the saved view, unless there is none for this grok criterion."""
        if not (views := self._views()):
            return None
        first, *others = experiments = sorted(views)
        if json.loads(views[first]).get("criterion") not in (None, criterion.in_words):
            return None
        view = {"viewStateShareKey": self._key, "compareRunsMode": "CHART"}
        if others:
            return route("compare-experiments/s", experiments=_compact(experiments), **view)
        return route(f"experiments/{first}/runs", **view)

    def delete(self) -> None:
        for experiment in self._views():
            self.store.client.delete_experiment_tag(experiment, _VIEW + self._key)
            del self.store.experiment(experiment).tags[_VIEW + self._key]
            self._name_studies(experiment)

    def _name_studies(self, experiment: str) -> None:
        """Describe an experiment by the studies whose comparisons it has."""
        tags = self.store.experiment(experiment).tags
        views = (json.loads(tags[key]) for key in tags if key.startswith(f"{_VIEW}compare-"))
        labels = sorted(view["name"].partition(":")[0] for view in views)
        # The names go first, as MLflow's list shows about 25 characters.
        whose = "this study" if len(labels) == 1 else "these studies"
        text = f"{', '.join(labels)}: the runs of {whose}." if labels else "Runs of no study."
        describe_experiment(self.store, experiment, text)


def describe_experiment(store: Store, experiment_id: str, text: str) -> None:
    """Put this plain text into an experiment's description. MLflow's list shows no Markdown."""
    experiment = store.client.get_experiment(experiment_id)
    if experiment.lifecycle_stage == "active":
        for key, value in noted(experiment.tags, text).items():
            store.client.set_experiment_tag(experiment_id, key, value)


def save_table(store: Store, experiment: str, name: str, widths: dict[str, int]) -> str:
    """Save a view that lists the experiment's runs with these tag columns, and return its route."""
    columns = {"attributes.`Run Name`": 270} | {f"tags.`{t}`": w for t, w in widths.items()}
    state = {"selectedColumns": [*columns][1:], "columnOrder": [*columns], "columnWidths": columns}
    store.tag_experiment(experiment, {f"{_VIEW}trials": _saved(name, state)})
    return route(f"experiments/{experiment}/runs", viewStateShareKey="trials")
