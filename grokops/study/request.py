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
from grokops.specs.across import (
    Setting,
    chosen_settings,
    setting_document,
    setting_overrides,
    written_settings,
)
from grokops.specs.base import Files
from grokops.specs.files import StudySource, read_study, resolve_study, study_label
from grokops.specs.overrides import Document, digest, flatten
from grokops.specs.run import RunSpec, yardstick
from grokops.specs.study import PAPER_STAGE, StudySpec
from grokops.specs.validation import validate


@dataclass(frozen=True)
class StudyRequest:
    source: str  # a bundled study's name, or a file's without its folder
    study: StudySpec
    label: str
    overrides: Document
    stages: tuple[str, ...]  # the stages asked for, and the stages that they come after
    confirm: bool
    race: bool
    words: tuple[str, ...]  # the overrides and flags, as on a command line
    files: Files  # the study's plug-ins and tables, as they were when the request was made
    setting: Setting | None

    @classmethod
    def each(
        cls,
        study: StudySource,
        overrides: Mapping[str, Any] | None = None,
        stages: Sequence[str] = (),
        paper: bool = False,
        confirm: bool = False,
        race: bool = False,
    ) -> list[StudyRequest]:
        """Return a request for each setting of `[across]`, or the one for an ordinary study."""
        whole, given = read_study(study), flatten(with_names(overrides or {}))
        words = [f"{key}={json.dumps(value, default=str)}" for key, value in given.items()]
        words += [f"--stage={name}" for name in stages]
        switches = {"--paper": paper, "--confirm": confirm, "--race": race}
        words += [flag for flag, is_on in switches.items() if is_on]
        source, files = "DICT" if isinstance(study, Mapping) else Path(study).name, Files()

        def request(document: Document, changes: Document, setting: Setting | None) -> StudyRequest:
            spec = resolve_study(document, changes, files)
            if paper and not spec.paper.winner:
                raise InputError(f"--paper: the study {spec.name!r} has no paper.winner")
            chosen = _with_ancestors(spec, [*stages, *([PAPER_STAGE] if paper else [])])
            if confirm:
                _check_confirm(spec, chosen)
            label = study_label(document, changes)
            return cls(
                source, spec, label, changes, chosen, confirm, race, (*words,), files, setting
            )

        written, requests = written_settings(whole), {}
        for name in chosen_settings(written, given):
            setting = Setting(study=str(given.get("name", whole["name"])), name=name, among=written)
            try:
                document = setting_document(whole, setting)
                requests[name] = request(document, setting_overrides(given, name), setting)
            except InputError as error:
                raise InputError(f"setting {name!r}: {error}") from None
        _check_distinct(requests)
        return [*requests.values()] or [request(whole, given, None)]

    @classmethod
    def of(cls, study: StudySource, *arguments: Any, **options: Any) -> StudyRequest:
        """Return the request for a study without `[across]`, given the arguments of `each`."""
        (request,) = cls.each(study, *arguments, **options)
        return request

    def command(self, compute: Compute) -> str:
        """Return the command line, leaving out the store, whose address may hold a password."""
        words = [*self.words]
        if compute.engine != "auto":
            words.append(f"--engine={compute.engine}")
        if compute.device != "cpu":
            words.append(f"--device={compute.device}")
        return shlex.join(["grokops", "study", self.source, *words])


def _check_distinct(requests: dict[str, StudyRequest]) -> None:
    """Refuse settings that are the same, as an override for all of them can make them."""
    seen: dict[str, str] = {}
    for name, request in requests.items():
        spec = validate(RunSpec, request.study.run, files=request.files)
        first = seen.setdefault(digest([spec.spec_hash, spec.steps, yardstick(spec)]), name)
        if first != name:
            raise InputError(
                f"the settings {first!r} and {name!r} have the same baseline; they must differ in "
                "a run key that no run.KEY override replaces"
            )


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
