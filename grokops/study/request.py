"""A request to train a study, checked in full before a store is touched or MLflow is loaded."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grokops.engines.choice import Compute
from grokops.errors import InputError
from grokops.plugins.script_classes import with_names
from grokops.specs.base import Files
from grokops.specs.files import StudySource, read_study, resolve_study, study_label
from grokops.specs.overrides import Document, flatten
from grokops.specs.study import PAPER_STAGE, StudySpec


@dataclass(frozen=True)
class StudyRequest:
    source: str  # a bundled study's name, or a file's without its folder
    study: StudySpec
    label: str
    overrides: Document
    stages: tuple[str, ...]  # the stages asked for, and the stages that they come after
    confirm: bool
    race: bool
    flags: tuple[str, ...]
    files: Files  # the study's plug-ins and tables, as they were when the request was made

    @classmethod
    def of(
        cls,
        study: StudySource,
        overrides: Mapping[str, Any] | None = None,
        stages: Sequence[str] = (),
        paper: bool = False,
        confirm: bool = False,
        race: bool = False,
    ) -> StudyRequest:
        document, changes = read_study(study), flatten(with_names(overrides or {}))
        spec = resolve_study(document, changes, files := Files())
        if paper and not spec.paper.winner:
            raise InputError(f"--paper: the study {spec.name!r} has no paper.winner")
        chosen = _with_ancestors(spec, [*stages, *([PAPER_STAGE] if paper else [])])
        if confirm:
            _check_confirm(spec, chosen)
        flags = [f"--stage={name}" for name in stages]
        switches = {"--paper": paper, "--confirm": confirm, "--race": race}
        flags += [flag for flag, given in switches.items() if given]
        label = study_label(document, changes)
        source = "DICT" if isinstance(study, Mapping) else Path(study).name
        return cls(source, spec, label, changes, chosen, confirm, race, tuple(flags), files)

    def command(self, compute: Compute) -> str:
        """Return the command line, leaving out the store, whose address may hold a password."""
        words = [f"{key}={json.dumps(value, default=str)}" for key, value in self.overrides.items()]
        words += self.flags
        if compute.engine != "auto":
            words.append(f"--engine={compute.engine}")
        if compute.device != "cpu":
            words.append(f"--device={compute.device}")
        return shlex.join(["grokops", "study", self.source, *words])


def _with_ancestors(study: StudySpec, names: list[str]) -> tuple[str, ...]:
    stages = {stage.name: stage for stage in study.all_stages}
    for name in names:
        if name not in stages:
            raise InputError(f"stage = {name!r}: should be one of {', '.join(stages)}")
    chosen = set(names) or {name for name, stage in stages.items() if not stage.on_request}
    if not chosen:
        raise InputError(f"every stage is on_request; name one of {', '.join(stages)} with --stage")
    for stage in reversed(study.all_stages):
        if stage.name in chosen and stage.after:
            chosen.add(stage.after)
    return tuple(name for name in stages if name in chosen)


def _check_confirm(study: StudySpec, chosen: tuple[str, ...]) -> None:
    if study.confirm is None:
        raise InputError(f"--confirm: the study {study.name!r} has no [confirm] section")
    if {*study.confirm.stages, PAPER_STAGE}.isdisjoint(chosen):
        raise InputError(
            f"--confirm: it confirms {', '.join(study.confirm.stages)}, which is not run"
        )
    if stale := sorted({*study.confirm.seeds} - {*study.fresh_seeds}):
        seeds = list(study.confirm.seeds)
        raise InputError(f"confirm.seeds = {seeds}: must be fresh, but the stages use {stale}")
