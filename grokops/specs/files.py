"""Builds run and study specs from TOML files and overrides."""

import copy
import itertools
import logging
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from grokops.errors import InputError
from grokops.plugins.script_classes import with_names
from grokops.specs import limits
from grokops.specs.base import Files
from grokops.specs.hashing import hashed_settings
from grokops.specs.overrides import Document, digest, flatten, override
from grokops.specs.pairing import check_pairs
from grokops.specs.paths import with_paths
from grokops.specs.run import RunSpec, yardstick
from grokops.specs.study import StageSpec, StudySpec
from grokops.specs.validation import keys_of, suggestion, validate

log = logging.getLogger("grokops")
StudySource = str | Path | Mapping[str, Any]  # a bundled study's name, a file, or its content
_PACKAGE = Path(__file__).parents[1]
# A stage is validated on each of its own grid points, combined with the points of the stages that
# it follows. This limits the number of those combinations.
_CHECKED_POINTS = 5000


def bundled(kind: str) -> dict[str, Path]:
    """Return the bundled files by name. `kind` is `studies` or `presets`, a folder that lies inside
    the package in a wheel, and beside it in a checkout."""
    folder = next(
        top / kind for top in (_PACKAGE, _PACKAGE.parent) if any(top.glob(f"{kind}/*.toml"))
    )
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def find_file(name: str | Path, kind: str) -> Path | None:
    """Return the file at this path, or else the bundled file of this name, or else None."""
    # For a name that is too long, `os.path.isfile` returns False where pathlib may raise.
    is_file = os.path.isfile(name)  # noqa: PTH113
    return Path(name) if is_file else bundled(kind).get(str(name))


def read_toml(path: Path) -> Document:
    try:
        if path.stat().st_size > limits.SPEC_BYTES:
            raise InputError(f"{path} is larger than a spec may be, {limits.SPEC_BYTES >> 20} MB")
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    # The files that a spec names are relative to the spec, not to the working folder.
    folder = path.resolve().parent
    anchored: Document = with_paths(document, lambda name: str(folder / Path(name).expanduser()))
    return anchored


def resolve_run(source: RunSpec | Mapping[str, Any] | str | Path, overrides: Document) -> RunSpec:
    """Return the validated run that a spec, a dict, a file or a preset gives with overrides."""
    if isinstance(source, RunSpec):
        if not overrides:
            return source
        grok = source.grok.as_written(source.eval_every, bool(source.task.label_noise))
        source = source.model_dump() | {"grok": grok}
    document = _read_run(source) if isinstance(source, str | Path) else with_names(source)
    if "stages" in document:
        raise InputError(f"{source} is a study, not a run: use `grokops study`")
    return validate(RunSpec, override(document, with_names(overrides)))


def _read_run(name: str | Path) -> Document:
    path = find_file(name, "presets")
    if path is None and str(name) in bundled("studies"):
        raise InputError(f"{name} is a study, not a run: use `grokops study`")
    if path is None and not Path(name).suffix:
        known = ", ".join(bundled("presets"))
        raise InputError(f"{str(name)!r} is neither a file nor a preset ({known})")
    if path not in (None, Path(name)):
        log.info(f"The preset {name} is {path}, a file to copy and edit.")
    return read_toml(path or Path(name))


def read_study(study: StudySource) -> Document:
    if isinstance(study, Mapping):
        given: Document = copy.deepcopy(with_names(study))
        return {"name": "study"} | given
    path = find_file(study, "studies")
    if path is None:
        known = ", ".join(bundled("studies"))
        raise InputError(f"{str(study)!r} is neither a file nor a bundled study ({known})")
    return {"name": path.stem} | read_toml(path)


def study_label(document: Document, overrides: Document) -> str:
    """Return a study's name in the store and the registry. Effective overrides add a suffix."""
    written = override({}, document)  # expands the short forms, as applying an override does
    changes = {
        key: value
        for key, value in flatten(overrides).items()
        if override({}, override(document, {key: value})) != written
    }
    return label_with(str(overrides.get("name", document["name"])), changes)


def label_with(name: str, changes: Document) -> str:
    """Return the name, with a digest as a suffix if there are changes or if the name has characters
    that MLflow's URIs and filters would misread. Such characters are replaced."""
    # `reference` only changes how the results are shown, so it does not make another study.
    changes = {k: _whole(value) for k, value in changes.items() if k not in ("name", "reference")}
    plain = re.sub(r"[^\w.-]+", "-", name).strip(".-") or "study"
    return f"{plain}-{digest([name, changes], 8)}" if changes or plain != name else name


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def resolve_study(document: Document, overrides: Document, files: Files) -> StudySpec:
    """Validate a study and every configuration that its stages could reach."""
    document = override(document, overrides)
    for key in document.keys() - StudySpec.model_fields.keys():
        study_key, run_key = (suggestion(key, list(keys_of(m))) for m in (StudySpec, RunSpec))
        if key == "seed" or (run_key and study_key not in StudySpec.model_fields):
            hint = "seeds = [...]" if key == "seed" else f"run.{run_key}"
            raise InputError(
                f"{key} = {document[key]!r}: unknown key in a study; did you mean {hint}?"
            )
    study = validate(StudySpec, document)
    baseline = validate(RunSpec, study.run, "run.", files)
    reachable: dict[str | None, list[Document]] = {None: [first_base(study, baseline)]}
    for stage in study.all_stages:
        points = list(itertools.islice(stage.points(), _CHECKED_POINTS))
        bases = reachable[stage.after][: max(1, _CHECKED_POINTS // len(points))]
        reachable[stage.name] = [
            override(override(base, stage.set), point) for point in points for base in bases
        ]
        try:
            for reached in reachable[stage.name]:
                _check_trial(stage, validate(RunSpec, reached, files=files), baseline)
            if stage.paired:
                check_pairs(stage, study.run, bases, points, files)
        except InputError as error:
            raise InputError(f"stage {stage.name!r}: {error}") from None
    return study


def first_base(study: StudySpec, baseline: RunSpec) -> Document:
    """Return the document from which a stage without `after` starts. It is `[run]` with the
    baseline's budget written out, because a stage's model may have another default budget."""
    return study.run | {"steps": baseline.steps}


def _check_task(spec: RunSpec, baseline: RunSpec) -> None:
    """Refuse a trial that would learn other examples than the baseline does."""
    ours, shared = (hashed_settings(run)["task"] for run in (spec, baseline))
    if changed := [key for key in ours | shared if ours.get(key) != shared.get(key)]:
        key = {"table": "path", "source": "name", "data": "params"}.get(changed[0], changed[0])
        raise InputError(
            f"task.{key} differs from the baseline's, and trials on different tasks cannot be "
            "compared. Give each task a setting in [across], or set survey = true to run them "
            "without a winner"
        )


def _check_trial(stage: StageSpec, spec: RunSpec, baseline: RunSpec) -> None:
    """Refuse a trial that does not fit its stage or the baseline. Only new input is checked, so a
    stored study that breaks these rules still opens."""
    if spec.steps != baseline.steps:
        raise InputError(
            f"steps = {spec.steps}: the budget is run.steps, here {baseline.steps}; for a smaller "
            f"one, set stages.{stage.name}.steps"
        )
    shared = yardstick(baseline)
    sets_criterion = any(key.startswith("grok.") for key in stage.set)
    if spec.task.label_noise != baseline.task.label_noise and not sets_criterion:
        shared["grok.train_threshold"] = spec.grok.train_threshold  # its default follows the noise
    for key, value in yardstick(spec).items():
        if value != shared[key]:
            raise InputError(
                f"{key} = {value}: every trial is measured as the baseline is, which has "
                f"{shared[key]}; set run.{key} for all of them"
            )
    if not stage.survey and spec.task != baseline.task:
        _check_task(spec, baseline)
