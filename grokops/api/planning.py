"""What `grokops plan --json` prints."""

from contextlib import closing
from dataclasses import asdict

from grokops.api.training import open_pool, plan_for
from grokops.execution import timing
from grokops.specs.dotted import Document
from grokops.study import forecast
from grokops.study.request import StudyRequest
from grokops.study.succession import earlier_record
from grokops.tracking.location import Location
from grokops.tracking.runs import Runs
from grokops.tracking.store import exists, reading
from grokops.training.jobs import Compute


def plan_study(
    request: StudyRequest, location: Location, compute: Compute, workers: int | None
) -> Document:
    planner = plan_for(request, compute)
    standing = planner.standing(lambda _: None, guess=True)
    if exists(location):
        with reading(location) as store:
            planner.recall(earlier_record(planner.blank, runs := Runs(store)))
            standing = planner.standing(runs.find, guess=True)
            todo = forecast.remaining(standing)
    else:
        todo = forecast.remaining(standing)
    with closing(open_pool(compute, workers, None)) as pool:
        found = forecast.forecast(standing, timing.measure(todo, pool, compute), pool.slots)
        return {"model_name": request.label, "workers": pool.slots, **asdict(found)}
