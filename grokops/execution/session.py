"""The part of coordinating that a lone run and a study share: train, store, mirror, register."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from grokops.engines.choice import Compute, choose_engine, rounds_alike
from grokops.execution.backfill import Errand, fill_in, run_errands, try_probes
from grokops.execution.interrupts import Interrupts
from grokops.execution.pools import Pool
from grokops.execution.replay import replay_checks, replay_grok_step
from grokops.execution.scheduler import Scheduler, WorkItem
from grokops.specs.run import RunSpec
from grokops.tracking.faults import check_access
from grokops.tracking.mirror import mirror, stop
from grokops.tracking.naming import experiment_name
from grokops.tracking.pages import summary_experiment
from grokops.tracking.registry import RegisteredModel, Version
from grokops.tracking.run_state import RunState
from grokops.tracking.runs import Runs
from grokops.tracking.store import Store
from grokops.tracking.stored_run import StoredRun

log = logging.getLogger("grokops")
_NAMES_SHOWN = 3


class Session:
    """One command's work on a store. When it exits, none of its runs is left marked as running."""

    def __init__(
        self,
        store: Store,
        pool: Pool,
        compute: Compute,
        study: str | None = None,
        baseline: RunSpec | None = None,
    ) -> None:
        """A study passes its label as `study`, and the `baseline` by which its runs are named."""
        self.store, self.pool, self.compute = store, pool, compute
        self.study = study
        self.runs = Runs(store, on_demand=study is None)
        self.scheduler = Scheduler(self.runs, pool, compute, baseline)
        self.unscorable: set[str] = set()  # hashes of runs that their next replica must replace
        self._interrupts = Interrupts()
        self._met: dict[str, StoredRun] = {}
        self._unmirrored: dict[str, StoredRun] = {}

    def __enter__(self) -> Session:
        self._stop_runs()
        self._interrupts.hold()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind in (None, KeyboardInterrupt):
                self._stop_runs()
            else:  # for example, the terminal has closed; but the store itself may have failed
                with suppress(Exception):
                    self._stop_runs()
        finally:
            self._interrupts.release()

    def _stop_runs(self) -> None:
        # A local store is locked, so no one else is training any of its runs. On a server a
        # colleague may be, so only the runs that this session has met are stopped.
        for run in self._met.values() if self.store.location.server else self.runs.running():
            stop(run)

    def check_access(self, run_states: Iterable[RunState], model: str | None) -> None:
        """Refuse now if a server would not take these runs, or their registered `model`."""
        names = {s.stored.experiment if s.stored else experiment_name(s.spec) for s in run_states}
        if self.study:
            names.add(summary_experiment(self.study))
        check_access(self.store, names, model)

    def meet(self, run_states: Iterable[RunState]) -> bool:
        """Take charge of stored runs not seen before. Return whether a failed run is retried."""
        retried, foreign = False, Counter[str]()
        for run_state in run_states:
            run, spec = run_state.stored, run_state.spec
            if run is None or run.id in self._met:
                continue
            self._met[run.id] = self._unmirrored[run.id] = run
            run.adopt_spec(spec)
            if run_state.outcome.status == "failed":
                log.info(f"{run.name} failed before, and gets another try.")
                run.save(run.load().noting(error=None))
                retried = True
            elif run_state.finished:
                present = choose_engine(spec, self.compute)
                stretches = run.history.stretches
                other = {
                    s.arithmetic
                    for s in stretches
                    if not rounds_alike(s.arithmetic, present, spec, s.end)
                }
                foreign.update(map(str, other))
        for engine, count in foreign.items():
            log.info(f"Reusing {count} run(s) of the {engine}; raise `replica` to train anew.")
        return retried

    def supply_checks(self, run_states: Iterable[RunState]) -> bool:
        """Replay runs that lack checks for their grok criterion. Return whether there were any.

        A run whose checks cannot be made is added to `unscorable`.
        """
        busy = {run_state.hash for run_state in self.scheduler.active}
        errands = [
            self._checks_errand(run_state, run_state.stored)
            for run_state in run_states
            if run_state.stored and run_state.outcome.lacks_checks and run_state.hash not in busy
        ]
        run_errands(errands, self.pool, self._interrupts.deliver)
        return bool(errands)

    def _checks_errand(self, run_state: RunState, run: StoredRun) -> Errand:
        log.info(f"Replaying {run.name} for the checks that this grok criterion asks for.")
        if fault := (yield from replay_checks(run, run_state.spec)):
            self.unscorable.add(run_state.hash)
            log.warning(
                f"{run.name} lacks checks that this grok criterion asks for, and {fault}. It stays "
                f"in the store, and is trained again as replica {run_state.spec.replica + 1}."
            )

    def advance(self, queue: Sequence[WorkItem]) -> bool:
        """Hand out work, and only then bring MLflow up to date, so that no worker waits for it.

        Return False if a run turns out to have been deleted, which makes `queue` out of date.
        """
        self.scheduler.dispatch(queue)
        active = {item.run_state.stored.id for item in queue if item.run_state.stored}
        stale = {
            i: run for i, run in self._met.items() if run.status == "RUNNING" and i not in active
        }
        intact = True
        for run in (self._unmirrored | stale).values():
            if not mirror(run, self.study, run.id in active):
                log.info(f"{run.name} was deleted in MLflow, so it is trained anew.")
                self.store.forget_deleted_experiments()
                self.runs.forget(self._met.pop(run.id))
                intact = False
        self._unmirrored.clear()
        return intact

    def collect(self, timeout: float) -> list[StoredRun]:
        self._interrupts.deliver()
        changed = self.scheduler.collect(timeout)
        for run in changed:
            self._met[run.id] = self._unmirrored[run.id] = run
        return changed

    def try_probes(self, run_states: Iterable[RunState]) -> None:
        """Refuse the probes if they all fail on every checkpoint of these runs."""
        try_probes(run_states, self.pool, self._interrupts.deliver)

    def fill_in(self, run_states: Iterable[RunState]) -> None:
        """Add the traces and readings that these runs' specs ask for and the runs lack."""
        fill_in(run_states, self.pool, self._interrupts.deliver)

    def register(self, model: RegisteredModel, run_state: RunState) -> Version | None:
        """Register the stored weights of the run's grok step, or return None if not possible."""
        run, step = run_state.stored, run_state.outcome.grok_step
        if run is None or step is None:
            return None
        self._interrupts.deliver()
        return model.register(run, run_state.spec, step)

    def register_all(self, model: RegisteredModel, run_states: Iterable[RunState]) -> list[Version]:
        """Register every run that grokked, replaying those whose grok weights are missing.

        One warning covers all the runs that could not be replayed.
        """
        versions, weightless = [], []
        for run_state in run_states:
            run, step = run_state.stored, run_state.outcome.grok_step
            version = self.register(model, run_state)
            if version is None and run and step is not None and run.checkpoint(step) is None:
                if replay_grok_step(run, run_state.spec, step, self.pool):
                    version = self.register(model, run_state)
                else:
                    weightless.append(run.name)
            versions += [version] if version else []
        if weightless:
            more = len(weightless) - _NAMES_SHOWN
            log.warning(
                "No model version, as the weights of the grok step are not stored, for "
                + "; ".join(weightless[:_NAMES_SHOWN])
                + (f"; and {more} more." if more > 0 else ".")
            )
        return versions
