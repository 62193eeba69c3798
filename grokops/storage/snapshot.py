"""A run at one step: its state and everything measured so far, as one safetensors file."""

import dataclasses
from dataclasses import dataclass, field

import numpy as np
from pydantic import TypeAdapter

from grokops.engines.choice import Arithmetic, rounds_alike
from grokops.outcomes.checks import Checks
from grokops.outcomes.curve import Curve, Ending
from grokops.specs.run import RunSpec
from grokops.storage.files import decode_arrays, encode_arrays
from grokops.training.jobs import Advance, Spectra
from grokops.updates.state import Arrays, State

TraceSpan = tuple[int, int, int]  # first step, last step, and the interval between steps


@dataclass(frozen=True)
class Stretch:
    """Consecutive segments that were trained with the same arithmetic on the same hardware."""

    engine: str
    hardware: str
    start: int
    end: int
    revision: int
    threads: int
    torch: str | None
    float64_loss: bool

    @property
    def arithmetic(self) -> Arithmetic:
        return Arithmetic(self.engine, self.revision, self.threads, self.torch, self.float64_loss)


@dataclass(frozen=True)
class History:
    """How far a run has been trained, by which engines, and what was saved on the way."""

    step: int = 0
    seconds: float = 0.0  # time spent in the engine, including the steps before a fork
    diverged: bool = False
    error: str | None = None  # the traceback of the error that stopped the run at `step`
    stretches: tuple[Stretch, ...] = ()
    checkpoints: tuple[tuple[str, int], ...] = ()  # label, step
    endings: tuple[Ending, ...] = ()
    forked_from: str | None = None
    serial: int = 0  # the number of times that the run has been saved
    traced: tuple[TraceSpan, ...] = ()  # each span has its own file

    @property
    def engine(self) -> str | None:
        return "+".join(sorted({stretch.engine for stretch in self.stretches})) or None

    def arithmetic_at(self, step: int) -> Arithmetic | None:
        """Return the arithmetic with which the run was trained up to `step`."""
        return next((s.arithmetic for s in self.stretches if s.start < step <= s.end), None)

    def trained_only_by(self, arithmetic: Arithmetic, spec: RunSpec, until: int) -> bool:
        """Return whether all steps up to `until` rounded as `arithmetic` would for `spec`."""
        earlier = (stretch for stretch in self.stretches if stretch.start < until)
        return all(rounds_alike(s.arithmetic, arithmetic, spec, min(s.end, until)) for s in earlier)


_HISTORY = TypeAdapter(History)


@dataclass(frozen=True)
class Snapshot:
    history: History = field(default_factory=History)
    curve: Curve = field(default_factory=Curve)
    spectra: Spectra = field(default_factory=dict)
    state: State | None = None

    def noting(self, **changes: object) -> Snapshot:
        """Return a copy with these fields of its history changed."""
        history = dataclasses.replace(self.history, **changes)  # type: ignore[arg-type]
        return dataclasses.replace(self, history=history)

    def after(self, advance: Advance) -> Snapshot:
        """Return this snapshot extended by the result of one more segment."""
        past, rows = self.history, advance.curve
        if rows:  # a segment's clock starts at zero
            rows = Curve({**rows.columns, "seconds": rows["seconds"] + past.seconds}, rows.checks)
        how, hardware, earlier = advance.arithmetic, advance.hardware, past.stretches
        stretch = Stretch(
            hardware=hardware, start=past.step, end=advance.state.step, **dataclasses.asdict(how)
        )
        if earlier and (earlier[-1].arithmetic, earlier[-1].hardware) == (how, hardware):
            earlier, stretch = earlier[:-1], dataclasses.replace(stretch, start=earlier[-1].start)
        kept = [(checkpoint.label, checkpoint.state.step) for checkpoint in advance.checkpoints]
        whole = Snapshot(
            past, self.curve + rows, {**self.spectra, **advance.spectra}, advance.state
        )
        return whole.noting(
            step=advance.state.step,
            seconds=past.seconds + advance.seconds,
            diverged=advance.diverged,
            error=None,
            stretches=earlier if earlier and stretch.start == stretch.end else (*earlier, stretch),
            checkpoints=tuple(dict.fromkeys([*past.checkpoints, *kept])),
            endings=(*past.endings, *advance.endings),
        )

    def rewound(self, state: State, seconds: float) -> Snapshot:
        """Return the snapshot of this run as it was at the earlier `state`."""
        step, past = state.step, self.history
        spectra = {at: values for at, values in self.spectra.items() if at <= step}
        stretches = [dataclasses.replace(s, end=min(s.end, step)) for s in past.stretches]
        return Snapshot(past, self.curve.until(step), spectra, state).noting(
            step=step,
            seconds=seconds,
            diverged=False,
            error=None,
            stretches=tuple(s for s in stretches if s.start < step or s.start == 0),
            checkpoints=tuple(kept for kept in past.checkpoints if kept[1] <= step),
            endings=tuple(ending for ending in past.endings if ending.step <= step),
            traced=tuple(span for span in past.traced if span[1] <= step),
        )

    def encode(self) -> bytes:
        """Return the file's bytes. A column of the curve is stored as float32 if that is exact."""
        groups: dict[str, Arrays] = {
            "curve": {key: _narrowed(c) for key, c in self.curve.columns.items()}
        }
        if self.curve.checks:
            groups["checks"] = dataclasses.asdict(self.curve.checks)
        if self.spectra:
            groups["spectra"] = spectra_arrays(self.spectra)
        if self.state:
            state = self.state
            groups |= {
                "weights": state.weights,
                "optimizer": state.optimizer,
                "method": state.method,
            }
        arrays = {
            f"{group}/{name}": array
            for group, members in groups.items()
            for name, array in members.items()
        }
        return encode_arrays(arrays, _HISTORY.dump_json(self.history).decode())

    @classmethod
    def decode(cls, data: bytes) -> Snapshot:
        arrays, text = decode_arrays(data)
        history = _HISTORY.validate_json(text)

        def group(prefix: str) -> dict[str, np.ndarray]:
            names = sorted(name for name in arrays if name.startswith(f"{prefix}/"))
            return {name.removeprefix(f"{prefix}/"): arrays[name] for name in names}

        kept = group("spectra")
        spectra = dict(zip(kept["steps"].tolist(), kept["values"], strict=True)) if kept else {}
        state = State(history.step, group("weights"), group("optimizer"), group("method"))
        columns = {key: c.astype(np.float64, copy=False) for key, c in group("curve").items()}
        curve = Curve(columns, Checks(**group("checks")))
        return cls(history, curve, spectra, state if state.weights else None)


def _narrowed(column: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", under="ignore"):
        narrow = column.astype(np.float32)
    return narrow if np.array_equal(narrow, column, equal_nan=True) else column


def spectra_arrays(spectra: Spectra) -> dict[str, np.ndarray]:
    """Return the spectra as two arrays: `steps` (n,) and `values` (n, layers, width)."""
    return {"steps": np.array(list(spectra), np.int64), "values": np.stack(list(spectra.values()))}
