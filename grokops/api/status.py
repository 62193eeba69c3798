"""What a store holds and what a study has left to do, as `status`, `models` and `plan` print it."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import get_args

from grokops.api.mlflow_ui import Links
from grokops.api.reading import read_stored, result_of
from grokops.api.training import open_pool, plan_for
from grokops.engines.choice import Compute
from grokops.execution import timing
from grokops.outcomes.scoring import Status
from grokops.reports.joint import JointStudy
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


def _counts(*study_states: StudyState) -> dict[str, int]:
    counted = Counter(run.outcome.status for s in study_states for run in s.runs.values())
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
) -> tuple[Document, StudyState | JointStudy, Links]:
    with reading(location) as store:
        stored, _ = read_stored(store, study, overrides)
        if isinstance(stored, JointStudy):
            links, counts = Links.of(store, stored), _counts(*stored.started.values())
        else:
            links, counts = Links.of(store, stored), _counts(stored)
        document = result_of(store, stored).to_dict()
        return document | {"runs": counts, "writer": writer(location)}, stored, links


def list_models(location: Location) -> Document:
    if not exists(location):
        return {"models": []}
    with reading(location) as store:
        return {
            "models": [asdict(version) | {"uri": version.uri} for version in list_versions(store)]
        }


def plan_settings(
    requests: Sequence[StudyRequest], location: Location, compute: Compute, workers: int | None
) -> Document:
    """Return a study's plan. With `[across]`, it has the totals and each setting's own plan."""
    plans = [plan_study(request, location, compute, workers) for request in requests]
    if not (setting := requests[0].setting):
        return plans[0]
    total = {key: sum(plan[key] for plan in plans) for key in ("runs", "finished", "started")}
    for key in ("steps", "hours", "disk_bytes"):
        total[key] = [sum(plan[key][case] for plan in plans) for case in (0, 1)]
    across = {r.setting.name: plan for r, plan in zip(requests, plans, strict=True) if r.setting}
    return {"model_name": setting.study, "workers": plans[0]["workers"], **total, "across": across}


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
