"""Stored runs. Their artifacts are the truth; mirror.py keeps MLflow's tables in step with it."""

import functools
import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from mlflow.entities import Run, RunTag

from grokops.errors import GrokopsError
from grokops.outcomes import Curve, Outcome, outcome
from grokops.specs.base import STORED
from grokops.specs.dotted import digest
from grokops.specs.grok import GrokSpec
from grokops.specs.lineage import Lineage
from grokops.specs.naming import arm, configuration_label, experiment_name, run_name, trial_label
from grokops.specs.run import RunSpec
from grokops.tracking.artifacts import Artifacts
from grokops.tracking.identity import EXPERIMENT, FAMILY, ROLE, identity, protected
from grokops.tracking.provenance import version_tags
from grokops.tracking.sealed import DamagedSnapshot
from grokops.tracking.snapshot import History, Snapshot
from grokops.tracking.store import Store
from grokops.training.jobs import Advance, State

log = logging.getLogger("grokops")
Origin = Literal["local", "imported", "adopted"]
# Saves go to each in turn, so that a torn write or a damaged file costs one segment.
_SLOTS = ("state/0.safetensors", "state/1.safetensors")


@dataclass(frozen=True)
class Target:
    """A run that is asked for, with its hashes worked out once."""

    spec: RunSpec

    @functools.cached_property
    def hash(self) -> str:
        return self.spec.spec_hash

    @functools.cached_property
    def lineage(self) -> Lineage:
        return Lineage.of(self.spec)

    @property
    def family(self) -> str:
        return self.lineage.family

    @functools.cached_property
    def next_replica(self) -> Target:
        return Target(self.spec.model_copy(update={"replica": self.spec.replica + 1}))

    @functools.cached_property
    def shape(self) -> str:
        """Shared by the runs whose steps cost the same."""
        spec = self.spec
        data = [spec.task.sizes, spec.task.shape, spec.optimizer.batch_size]
        return digest([data, spec.model, spec.loss, spec.optimizer.kind, arm(spec)])

    @functools.cached_property
    def regime(self) -> str:
        """Shared by the runs that may be expected to need about as many steps."""
        return digest([self.shape, self.spec.task.short_name, self.spec.optimizer])


def checkpoint_name(label: str, step: int) -> str:
    return f"checkpoints/{label}-{step}.safetensors"


class StoredRun:
    """Holds its curve in memory, and reads anything larger when asked."""

    def __init__(self, store: Store, entity: Run, identity: dict[str, str]) -> None:
        self.store, self.entity, self.identity = store, entity, identity
        self.hash, self.family = identity["spec_hash"], identity[FAMILY]
        self.id: str = entity.info.run_id
        self.name: str = entity.info.run_name
        self.tags: dict[str, str] = dict(entity.data.tags)
        self.status: str = entity.info.status  # MLflow's
        self._light: tuple[History, Curve] | None = None
        self._outcomes: dict[tuple[int, GrokSpec], Outcome] = {}
        self._damaged: set[str] = set()

    @property
    def origin(self) -> str:
        return self.identity["origin"]

    @property
    def is_own(self) -> bool:
        """Whether it was made in this store. An adopted run's code is still someone else's."""
        return self.origin == "local"

    def may_build(self, spec: RunSpec) -> bool:
        """Whether the code of its model and its task may run unasked."""
        return all(part.is_trusted(is_own=self.is_own) for part in (spec.model, spec.task))

    @property
    def experiment(self) -> str:
        """Our name for the experiment that holds it."""
        return identity(self.store.experiment(self.entity.info.experiment_id).tags)[EXPERIMENT]

    def adopt(self) -> None:
        self.identity["origin"] = "adopted"
        self.set_tags(protected(self.identity))

    @functools.cached_property
    def artifacts(self) -> Artifacts:
        return self.store.artifacts(self.entity)

    @property
    def reachable(self) -> bool:
        """Behind a database's URI, a colleague's runs have their files on another machine."""
        try:
            return bool(self.artifacts)
        except GrokopsError:
            return False

    def time_at(self, seconds: float) -> int:
        """MLflow's clock, had the run trained from its creation on without a pause."""
        return int(self.entity.info.start_time + 1000 * seconds)

    @functools.cached_property
    def spec(self) -> RunSpec:
        """As the run was made, with the largest budget that it has been trained under."""
        try:
            return RunSpec.model_validate(
                json.loads(self.artifacts.read("spec.json") or ""), context=STORED
            )
        except ValueError:
            raise GrokopsError(f"run {self.id} has no readable spec.json") from None

    @functools.cached_property
    def lineage(self) -> Lineage:
        return Lineage.of(self.spec)

    def adopt_spec(self, spec: RunSpec) -> None:
        """Store `spec` if the run has none yet, or its budget if that is larger."""
        try:
            if spec.steps <= self.spec.steps:
                return
            spec = self.spec.model_copy(update={"steps": spec.steps})
        except GrokopsError:
            if table := spec.task.table:
                content = {"symbols": table.symbols, "results": table.results().tolist()}
                self.artifacts.write("table.json", json.dumps(content).encode())
        self.artifacts.write("spec.json", spec.model_dump_json(indent=2).encode())
        self.spec = spec

    def set_tags(self, tags: dict[str, str]) -> None:
        changed = {key: value for key, value in tags.items() if self.tags.get(key) != value}
        if changed:
            self.store.client.log_batch(self.id, tags=[RunTag(*tag) for tag in changed.items()])
            self.tags |= changed

    @property
    def history(self) -> History:
        return (self._light or self._remember(self.load()))[0]

    @property
    def curve(self) -> Curve:
        return (self._light or self._remember(self.load()))[1]

    def _remember(self, snapshot: Snapshot) -> tuple[History, Curve]:
        self._light, self._outcomes = (snapshot.history, snapshot.curve), {}
        return self._light

    def outcome(self, spec: RunSpec) -> Outcome:
        history, key = self.history, (spec.steps, spec.grok)
        if key not in self._outcomes:
            failed = history.error is not None
            facts = (history.step, history.diverged, failed, history.endings)
            self._outcomes[key] = outcome(self.curve, spec, *facts)
        return self._outcomes[key]

    def _read(self, name: str) -> Snapshot | None:
        data = self.artifacts.read(name)
        try:
            return None if data is None else Snapshot.decode(data)
        except DamagedSnapshot:
            if name not in self._damaged:
                log.warning(f"{name} of run {self.id} is damaged; falling back to an earlier one.")
            self._damaged.add(name)
            return None

    def load(self) -> Snapshot:
        """The newest whole snapshot."""
        found = [snapshot for name in _SLOTS if (snapshot := self._read(name))]
        if not found and self._damaged:
            names = (n for n in self.artifacts.names("checkpoints") if n.endswith(".safetensors"))
            found = [snapshot for name in names if (snapshot := self._read(name))]
        newest = max(found, key=lambda s: (s.history.serial, s.history.step), default=Snapshot())
        if self.store.writable:
            for name in self._damaged.intersection(_SLOTS):
                self.artifacts.write(name, newest.encode())
                self._damaged.remove(name)
        return newest

    def checkpoint(self, step: int) -> Snapshot | None:
        """The run as it was at `step`, if that was kept."""
        names = [checkpoint_name(*kept) for kept in self.history.checkpoints if kept[1] == step]
        found = next((snapshot for name in names if (snapshot := self._read(name))), None)
        if found is None and step == self.history.step and not self.history.diverged:
            found = self.load()
        return found if found and found.state else None

    def kept_steps(self) -> list[int]:
        """Where `checkpoint` may find a state, latest first."""
        return sorted({self.history.step, *(step for _, step in self.history.checkpoints)})[::-1]

    def save(self, snapshot: Snapshot) -> None:
        serial = self.history.serial + 1
        snapshot = snapshot.noting(serial=serial)
        self.artifacts.write(_SLOTS[serial % 2], snapshot.encode())
        self._remember(snapshot)

    def keep(self, label: str, snapshot: Snapshot) -> None:
        """Write a checkpoint. It counts once a saved snapshot lists it."""
        name = checkpoint_name(label, snapshot.history.step)
        self.artifacts.write(name, snapshot.noting(serial=self.history.serial).encode())
        self._damaged.discard(name)

    def add_checkpoint(self, label: str, state: State) -> None:
        """Keep a state that the run has already passed."""
        latest = self.load()
        self.keep(label, latest.rewound(state, latest.curve.seconds_at(state.step)))
        kept = dict.fromkeys([*latest.history.checkpoints, (label, state.step)])
        self.save(latest.noting(checkpoints=tuple(kept)))

    def preserve(self, label: str, step: int) -> None:
        """If only the latest state is of this step, keep it, as more training would replace it."""
        if all(step != at for _, at in self.history.checkpoints) and (state := self.load().state):
            self.add_checkpoint(label, state)

    def append(self, before: Snapshot, advance: Advance) -> None:
        after = before.after(advance)
        for checkpoint in advance.checkpoints:
            seconds = before.history.seconds + checkpoint.seconds
            self.keep(checkpoint.label, after.rewound(checkpoint.state, seconds))
        self.save(after)


class Runs:
    """The store's runs, by identity."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.by_id: dict[str, StoredRun] = {}
        self._by_hash: dict[str, list[StoredRun]] = defaultdict(list)
        self._by_family: dict[str, list[StoredRun]] = defaultdict(list)
        self._names: set[tuple[str, str]] = set()
        experiments = [pair for pair in store.experiments() if not pair[0].endswith("-summary")]
        for entity, known in store.search(experiments):
            self._index(StoredRun(store, entity, known))

    def _index(self, run: StoredRun) -> None:
        self.by_id[run.id] = run
        self._by_hash[run.hash].append(run)
        self._by_family[run.family].append(run)
        self._names.add((run.entity.info.experiment_id, run.name))

    def forget(self, run: StoredRun) -> None:
        del self.by_id[run.id]
        self._by_hash[run.hash].remove(run)
        self._by_family[run.family].remove(run)

    def find(self, target: Target) -> StoredRun | None:
        """The run that a study may use: a local one, else an adopted one."""
        return next(_usable(self._by_hash.get(target.hash, ())), None)

    def named(self, name: str) -> StoredRun | None:
        """By its id, or by its hash; a local one first."""
        by_hash = sorted(self._by_hash.get(name, ()), key=lambda run: run.origin != "local")
        return self.by_id.get(name) or next(iter(by_hash), None)

    def imported(self, target: Target) -> list[StoredRun]:
        return [run for run in self._by_hash.get(target.hash, ()) if run.origin != "local"]

    def relatives(self, target: Target) -> Iterator[StoredRun]:
        return _usable(self._by_family.get(target.family, ()))

    def create(
        self, target: Target, baseline: RunSpec | None, origin: Origin = "local"
    ) -> StoredRun:
        """Named by how it differs from its study's `baseline`, unless that name is taken."""
        spec, configuration = target.spec, configuration_label(target.spec)
        prefix = "" if origin == "local" else "imported-"
        experiment = self.store.experiment_id(prefix + experiment_name(spec))
        name = run_name(trial_label(spec, baseline), spec.seed) if baseline else None
        if name is None or (experiment, name) in self._names:
            name = run_name(configuration, spec.seed)
        identity = {ROLE: "run", FAMILY: target.family, "spec_hash": target.hash, "origin": origin}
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
