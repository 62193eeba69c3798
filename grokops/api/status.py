"""What a store holds, as `status` and `models` print it."""

from collections import Counter
from dataclasses import asdict
from typing import get_args

from grokops.api.reading import read_standing
from grokops.api.results import StudyResult
from grokops.api.showing import Links
from grokops.outcomes import Status
from grokops.specs.dotted import Document
from grokops.study.record import stored_records
from grokops.study.standing import Standing
from grokops.tracking.location import Location
from grokops.tracking.lock import writer
from grokops.tracking.opening import exists, reading
from grokops.tracking.registry import list_versions
from grokops.tracking.runs import Runs


def _counts(standing: Standing) -> dict[str, int]:
    counted = Counter(scored.outcome.status for scored in standing.runs.values())
    return {status: counted[status] for status in get_args(Status)}


def store_status(location: Location) -> Document:
    studies = []
    if exists(location):
        with reading(location) as store:
            runs = Runs(store)
            for label, record in stored_records(store).items():
                standing = Standing.read(record, runs)
                studies.append(
                    {"model_name": label, "finished": standing.finished, "runs": _counts(standing)}
                )
    return {"studies": studies, "writer": writer(location)}


def study_status(
    location: Location, study: str, overrides: Document
) -> tuple[Document, Standing, Links]:
    with reading(location) as store:
        standing, _ = read_standing(store, study, overrides)
        links = Links.of(store, standing)
        document = StudyResult(standing, links.comparison).to_dict()
        return document | {"runs": _counts(standing), "writer": writer(location)}, standing, links


def list_models(location: Location) -> Document:
    if not exists(location):
        return {"models": []}
    with reading(location) as store:
        return {
            "models": [asdict(version) | {"uri": version.uri} for version in list_versions(store)]
        }
