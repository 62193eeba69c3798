"""All the runs in a store: finding one, and creating one."""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from mlflow.entities import Run

from grokops.errors import InputError
from grokops.specs.run import RunSpec
from grokops.tracking.naming import arm, configuration_label, experiment_name, run_name, trial_label
from grokops.tracking.notes import NAME, record_of
from grokops.tracking.run_state import RunState
from grokops.tracking.store import Store
from grokops.tracking.stored_run import StoredRun
from grokops.tracking.tags import (
    FAMILY,
    LONE,
    ROLE,
    SUMMARY_SUFFIX,
    hidden,
    identity,
    protected,
    version_tags,
)

Origin = Literal["local", "imported", "adopted"]
_CANDIDATES_SHOWN = 10
_ALL = ""  # the query that finds every run


def could_be_id(name: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-fA-F]{1,32}", name))


def starts_with(run: Run, start: str) -> bool:
    """Return whether the run's id or its spec hash begins with these characters."""
    names = (run.info.run_id, identity(run.data.tags)["spec_hash"])
    return could_be_id(start) and any(name.startswith(start.lower()) for name in names)


def only_one(start: str, found: Sequence[Run]) -> Run:
    """Return the one run that a shortened id has found, or refuse it and list the candidates."""
    if len(found) == 1:
        return found[0]
    lines = [
        f"  {run.info.run_id} (hash {identity(run.data.tags)['spec_hash']}): {run.info.run_name}"
        for run in found[:_CANDIDATES_SHOWN]
    ]
    if len(found) > len(lines):
        lines.append(f"  and {len(found) - len(lines)} more")
    raise InputError("\n".join([f"{start!r} fits {len(found)} runs; give more of an id:", *lines]))


class Runs:
    """An index of the store's runs, by id, spec hash and family."""

    def __init__(self, store: Store, on_demand: bool = False) -> None:
        """With `on_demand`, runs are read as they are asked for, which suits a lone run."""
        self.store = store
        self._by_id: dict[str, StoredRun] = {}
        self._by_hash: dict[str, list[StoredRun]] = defaultdict(list)
        self._by_family: dict[str, list[StoredRun]] = defaultdict(list)
        self._names: set[tuple[str, str]] = set()
        self._queries: set[str] = set()
        if not on_demand:
            self._read(_ALL)

    def _read(self, query: str) -> None:
        """Add the runs that match MLflow's query to the index, unless that has been done."""
        if _ALL in self._queries or query in self._queries:
            return
        store = self.store
        experiments = [pair for pair in store.experiments() if not pair[0].endswith(SUMMARY_SUFFIX)]
        for entity, known in store.search(experiments, query=query):
            if entity.info.run_id not in self._by_id:
                self._index(StoredRun(store, entity, known))
        self._queries.add(query)

    def _read_tagged(self, key: str, value: str) -> None:
        for twin in (hidden(key), key):
            self._read(f"tags.`{twin}` = '{value}'")  # the value is a hash, so it needs no escaping

    @property
    def by_id(self) -> dict[str, StoredRun]:
        self._read(_ALL)
        return self._by_id

    def __contains__(self, run: StoredRun) -> bool:
        return run.id in self._by_id

    def running(self) -> list[StoredRun]:
        """Return the runs that MLflow shows as running."""
        self._read("attributes.status = 'RUNNING'")
        return [run for run in self._by_id.values() if run.status == "RUNNING"]

    def _index(self, run: StoredRun) -> None:
        self._by_id[run.id] = run
        for runs in (self._by_hash[run.hash], self._by_family[run.family]):
            bisect.insort(runs, run, key=lambda one: (one.entity.info.start_time, one.id))
        self._names.add((run.entity.info.experiment_id, run.name))

    def forget(self, run: StoredRun) -> None:
        """Remove a run from this index, without changing the store."""
        del self._by_id[run.id]
        self._by_hash[run.hash].remove(run)
        self._by_family[run.family].remove(run)

    def find(self, run_state: RunState) -> StoredRun | None:
        """Return the stored run that a study may use: a local one, or else an adopted one."""
        return next(_usable(self._same(run_state)), None)

    def _same(self, run_state: RunState) -> list[StoredRun]:
        self._read_tagged("spec_hash", run_state.hash)
        return self._by_hash.get(run_state.hash, [])

    def latest(self, run_state: RunState) -> RunState:
        """Return the run's state as the store has it now."""
        return run_state.found(self.find(run_state))

    def named(self, start: str) -> StoredRun:
        """Return the run whose id or spec hash begins with `start`.

        If a local and an imported run have the same hash, the hash means the local one.
        """
        found = [run for run in self.by_id.values() if starts_with(run.entity, start)]
        if not found:
            raise InputError(f"the store {self.store.location} has no run {start!r}")
        if len({run.hash for run in found}) == 1 and found[0].hash.startswith(start.lower()):
            return min(found, key=lambda run: run.origin != "local")
        return self.by_id[only_one(start, [run.entity for run in found]).info.run_id]

    def imported(self, run_state: RunState) -> list[StoredRun]:
        return [run for run in self._same(run_state) if run.origin != "local"]

    def relatives(self, run_state: RunState) -> Iterator[StoredRun]:
        """Return the local and adopted runs of the same family, local ones first."""
        self._read_tagged(FAMILY, run_state.family)
        return _usable(self._by_family.get(run_state.family, ()))

    def create(
        self, run_state: RunState, baseline: RunSpec | None, origin: Origin = "local"
    ) -> StoredRun:
        """Create a run, named by how it differs from its study's `baseline`.

        If there is no baseline or that name is taken, the name says how it differs from the
        defaults.
        """
        spec, configuration = run_state.spec, configuration_label(run_state.spec)
        prefix = "" if origin == "local" else "imported-"
        experiment = self.store.experiment_id(prefix + experiment_name(spec))
        name = run_name(trial_label(spec, baseline), spec.seed) if baseline else None
        if name:
            self._read(_ALL)
        if name is None or (experiment, name) in self._names:
            name = run_name(configuration, spec.seed)
        known = {
            ROLE: "run",
            FAMILY: run_state.family,
            "spec_hash": run_state.hash,
            "origin": origin,
        }
        shown = {"arm": arm(spec), "configuration": configuration[:1000]}
        tags = protected(known) | shown | record_of(shown | {NAME: name})
        tags |= version_tags() if origin == "local" else {}
        tags |= {} if baseline else {LONE: "true"}
        entity = self.store.client.create_run(experiment, None, tags, spec.name or name)
        run = StoredRun(self.store, entity, known)
        self._index(run)
        run.adopt_spec(spec)
        return run


def _usable(runs: Iterable[StoredRun]) -> Iterator[StoredRun]:
    for origin in ("local", "adopted"):
        yield from (run for run in runs if run.origin == origin)
