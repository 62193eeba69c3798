"""One run in a store. Its files are the truth, and mirror.py copies them into MLflow's tables."""

import functools
import json
import logging

from mlflow.entities import Run, RunTag

from grokops.errors import GrokopsError
from grokops.outcomes.curve import Curve
from grokops.outcomes.scoring import Outcome, outcome
from grokops.specs.base import STORED
from grokops.specs.grok import GrokSpec
from grokops.specs.lineage import Lineage
from grokops.specs.run import RunSpec
from grokops.storage.files import Artifacts, DamagedFile
from grokops.storage.snapshot import History, Snapshot
from grokops.tracking.store import Store
from grokops.tracking.tags import EXPERIMENT, FAMILY, identity, protected
from grokops.training.jobs import Advance
from grokops.updates.state import State

log = logging.getLogger("grokops")


# Saves alternate between two slots, so that a torn write or a damaged file costs one segment.
_SLOTS = ("state/0.safetensors", "state/1.safetensors")


def checkpoint_name(label: str, step: int) -> str:
    return f"checkpoints/{label}-{step}.safetensors"


class StoredRun:
    """A run in a store. Its history and curve stay in memory, and the rest is read on demand."""

    def __init__(self, store: Store, entity: Run, identity: dict[str, str]) -> None:
        self.store, self.entity, self.identity = store, entity, identity
        self.hash, self.family = identity["spec_hash"], identity[FAMILY]
        self.id: str = entity.info.run_id
        self.name: str = entity.info.run_name
        self.tags: dict[str, str] = dict(entity.data.tags)
        self.status: str = entity.info.status  # MLflow's status, such as RUNNING
        self._light: tuple[History, Curve] | None = None
        self._outcomes: dict[tuple[int, GrokSpec], Outcome] = {}
        self._damaged: set[str] = set()

    @property
    def origin(self) -> str:
        return self.identity["origin"]

    @property
    def is_own(self) -> bool:
        """Whether the run was made in this store. An adopted run's code is someone else's."""
        return self.origin == "local"

    def may_build(self, spec: RunSpec) -> bool:
        """Return whether the code of the model and the task may run without the user's consent."""
        return all(part.is_trusted(is_own=self.is_own) for part in (spec.model, spec.task))

    @property
    def experiment(self) -> str:
        """The name that we gave the experiment that holds this run."""
        return identity(self.store.experiment(self.entity.info.experiment_id).tags)[EXPERIMENT]

    def adopt(self) -> None:
        """Let this store's studies reuse this imported run."""
        self.identity["origin"] = "adopted"
        self.set_tags(protected(self.identity))

    @functools.cached_property
    def artifacts(self) -> Artifacts:
        return self.store.artifacts(self.entity)

    @property
    def reachable(self) -> bool:
        """Whether the run's files can be read. In a shared database, a colleague's may not be."""
        try:
            return bool(self.artifacts)
        except GrokopsError:
            return False

    def time_at(self, seconds: float) -> int:
        """Convert training seconds to an MLflow timestamp, as if the run had never paused."""
        return int(self.entity.info.start_time + 1000 * seconds)

    @functools.cached_property
    def spec(self) -> RunSpec:
        """The spec that the run was created with, but with the largest budget it has been given."""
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
        """Store `spec` if the run has none yet, or else raise the stored budget to match it."""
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
        except DamagedFile:
            if name not in self._damaged:
                log.warning(f"{name} of run {self.id} is damaged; falling back to an earlier one.")
            self._damaged.add(name)
            return None

    def load(self) -> Snapshot:
        """Return the newest undamaged snapshot. In a writable store, also repair a damaged slot."""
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
        """Return the run's snapshot at `step`, or None if its state at that step was not kept."""
        names = [checkpoint_name(*kept) for kept in self.history.checkpoints if kept[1] == step]
        found = next((snapshot for name in names if (snapshot := self._read(name))), None)
        if found is None and step == self.history.step and not self.history.diverged:
            found = self.load()
        return found if found and found.state else None

    def kept_steps(self) -> list[int]:
        """Return the steps at which `checkpoint` may find a state, latest first."""
        return sorted({self.history.step, *(step for _, step in self.history.checkpoints)})[::-1]

    def save(self, snapshot: Snapshot) -> None:
        serial = self.history.serial + 1
        snapshot = snapshot.noting(serial=serial)
        self.artifacts.write(_SLOTS[serial % 2], snapshot.encode())
        self._remember(snapshot)

    def keep(self, label: str, snapshot: Snapshot) -> None:
        """Write a checkpoint's file. The checkpoint is used only once a saved snapshot lists it."""
        name = checkpoint_name(label, snapshot.history.step)
        self.artifacts.write(name, snapshot.noting(serial=self.history.serial).encode())
        self._damaged.discard(name)

    def add_checkpoint(self, label: str, state: State) -> None:
        """Save a checkpoint of a state that the run has already reached."""
        latest = self.load()
        self.keep(label, latest.rewound(state, latest.curve.seconds_at(state.step)))
        kept = dict.fromkeys([*latest.history.checkpoints, (label, state.step)])
        self.save(latest.noting(checkpoints=tuple(kept)))

    def preserve(self, label: str, step: int) -> None:
        """Save the latest state as a checkpoint, unless there already is one at `step`.

        The caller passes a step whose state is kept. Further training would replace the latest
        state.
        """
        if all(step != at for _, at in self.history.checkpoints) and (state := self.load().state):
            self.add_checkpoint(label, state)

    def append(self, before: Snapshot, advance: Advance) -> None:
        """Save the result of a segment that started from `before`, with its checkpoints."""
        after = before.after(advance)
        for checkpoint in advance.checkpoints:
            seconds = before.history.seconds + checkpoint.seconds
            self.keep(checkpoint.label, after.rewound(checkpoint.state, seconds))
        self.save(after)
