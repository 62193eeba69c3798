"""What `grokops plan --json` prints."""

from contextlib import ExitStack, closing
from dataclasses import asdict

from grokops.api.training import open_pool, plan_for
from grokops.execution import timing
from grokops.specs.dotted import Document
from grokops.study import forecast
from grokops.study.request import StudyRequest
from grokops.study.succession import earlier_record
from grokops.tracking.location import Location
from grokops.tracking.opening import exists, reading
from grokops.tracking.runs import Runs
from grokops.training.jobs import Compute


def plan_study(
    request: StudyRequest, location: Location, compute: Compute, workers: int | None
) -> Document:
    planner = plan_for(request, compute)
    with ExitStack() as stack:
        if exists(location):
            runs = Runs(stack.enter_context(reading(location)))
            planner.recall(earlier_record(planner.blank, runs))
            standing = planner.standing(runs.find, guess=True)
        else:
            standing = planner.standing(lambda _: None, guess=True)
        pool = stack.enter_context(closing(open_pool(compute, workers, None)))
        paces = timing.measure(forecast.with_replays(standing), pool, compute)
        found = forecast.forecast(standing, paces, pool.slots)
        return {"model_name": request.label, "workers": pool.slots, **asdict(found)}
