"""All the runs in a store: finding one, and creating one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

from grokops.specs.run import RunSpec
from grokops.tracking.naming import arm, configuration_label, experiment_name, run_name, trial_label
from grokops.tracking.run_state import RunState
from grokops.tracking.store import Store
from grokops.tracking.stored_run import StoredRun
from grokops.tracking.tags import FAMILY, ROLE, SUMMARY_SUFFIX, protected, version_tags

Origin = Literal["local", "imported", "adopted"]


class Runs:
    """An index of the store's runs, by id, spec hash and family."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.by_id: dict[str, StoredRun] = {}
        self._by_hash: dict[str, list[StoredRun]] = defaultdict(list)
        self._by_family: dict[str, list[StoredRun]] = defaultdict(list)
        self._names: set[tuple[str, str]] = set()
        experiments = [pair for pair in store.experiments() if not pair[0].endswith(SUMMARY_SUFFIX)]
        for entity, known in store.search(experiments):
            self._index(StoredRun(store, entity, known))

    def _index(self, run: StoredRun) -> None:
        self.by_id[run.id] = run
        self._by_hash[run.hash].append(run)
        self._by_family[run.family].append(run)
        self._names.add((run.entity.info.experiment_id, run.name))

    def forget(self, run: StoredRun) -> None:
        """Remove a run from this index, without changing the store."""
        del self.by_id[run.id]
        self._by_hash[run.hash].remove(run)
        self._by_family[run.family].remove(run)

    def find(self, run_state: RunState) -> StoredRun | None:
        """Return the stored run that a study may use: a local one, or else an adopted one."""
        return next(_usable(self._by_hash.get(run_state.hash, ())), None)

    def latest(self, run_state: RunState) -> RunState:
        """Return the run's state as the store has it now."""
        return run_state.found(self.find(run_state))

    def named(self, name: str) -> StoredRun | None:
        """Return the run with this id or spec hash, preferring a local run."""
        by_hash = sorted(self._by_hash.get(name, ()), key=lambda run: run.origin != "local")
        return self.by_id.get(name) or next(iter(by_hash), None)

    def imported(self, run_state: RunState) -> list[StoredRun]:
        return [run for run in self._by_hash.get(run_state.hash, ()) if run.origin != "local"]

    def relatives(self, run_state: RunState) -> Iterator[StoredRun]:
        """Return the local and adopted runs of the same family, local ones first."""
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
        if name is None or (experiment, name) in self._names:
            name = run_name(configuration, spec.seed)
        identity = {
            ROLE: "run",
            FAMILY: run_state.family,
            "spec_hash": run_state.hash,
            "origin": origin,
        }
        tags = protected(identity) | {"arm": arm(spec), "configuration": configuration[:1000]}
        tags |= version_tags() if origin == "local" else {}
        entity = self.store.client.create_run(experiment, None, tags, spec.name or name)
        run = StoredRun(self.store, entity, identity)
        self._index(run)
        run.adopt_spec(spec)
        return run


def _usable(runs: Iterable[StoredRun]) -> Iterator[StoredRun]:
    for origin in ("local", "adopted"):
        yield from (run for run in runs if run.origin == origin)
