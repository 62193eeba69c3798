"""What a store holds and what a study has left to do, as `status`, `models` and `plan` print it."""

from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import get_args

from grokops.api.mlflow_ui import Links
from grokops.api.reading import read_study_state
from grokops.api.results import StudyResult
from grokops.api.training import open_pool, plan_for
from grokops.engines.choice import Compute
from grokops.execution import timing
from grokops.outcomes.scoring import Status
from grokops.specs.overrides import Document
from grokops.storage.location import Location
from grokops.storage.lock import writer
from grokops.study import forecast
from grokops.study.record import stored_records
from grokops.study.replacing import earlier_record
from grokops.study.request import StudyRequest
from grokops.study.state import StudyState
from grokops.tracking.opening import exists, reading
from grokops.tracking.registry import list_versions
from grokops.tracking.runs import Runs


def _counts(study_state: StudyState) -> dict[str, int]:
    counted = Counter(run_state.outcome.status for run_state in study_state.runs.values())
    return {status: counted[status] for status in get_args(Status)}


def store_status(location: Location) -> Document:
    studies = []
    if exists(location):
        with reading(location) as store:
            runs = Runs(store)
            for label, record in stored_records(store).items():
                study_state = StudyState.read(record, runs)
                studies.append(
                    {
                        "model_name": label,
                        "finished": study_state.finished,
                        "runs": _counts(study_state),
                    }
                )
    return {"studies": studies, "writer": writer(location)}


def study_status(
    location: Location, study: str, overrides: Document
) -> tuple[Document, StudyState, Links]:
    with reading(location) as store:
        study_state, _ = read_study_state(store, study, overrides)
        links = Links.of(store, study_state)
        document = StudyResult(study_state, links.comparison).to_dict()
        return (
            document | {"runs": _counts(study_state), "writer": writer(location)},
            study_state,
            links,
        )


def list_models(location: Location) -> Document:
    if not exists(location):
        return {"models": []}
    with reading(location) as store:
        return {
            "models": [asdict(version) | {"uri": version.uri} for version in list_versions(store)]
        }


def plan_study(
    request: StudyRequest, location: Location, compute: Compute, workers: int | None
) -> Document:
    planner = plan_for(request, compute)
    with ExitStack() as stack:
        if exists(location):
            runs = Runs(stack.enter_context(reading(location)))
            planner.recall(earlier_record(planner.blank, runs))
            study_state = planner.study_state(runs.find, guess=True)
        else:
            study_state = planner.study_state(lambda _: None, guess=True)
        pool = stack.enter_context(closing(open_pool(compute, workers, None)))
        paces = timing.measure(forecast.with_replays(study_state), pool, compute)
        found = forecast.forecast(study_state, paces, pool.slots)
        return {"model_name": request.label, "workers": pool.slots, **asdict(found)}
