"""Turns a stored spec into one that can be trained again, with or without overrides.

A stored spec holds the text of its plug-ins and the content of its table. Those are used in place
of whatever lies at their paths now, so the run keeps its meaning and its hash.
"""

import logging
import pkgutil
import re
from pathlib import Path

from grokops.errors import InputError
from grokops.plugins.loader import whole_source
from grokops.plugins.registries import OPTIMIZERS, TASKS
from grokops.plugins.script_classes import with_names
from grokops.specs.base import Files, Refusal
from grokops.specs.hashing import hashed_settings
from grokops.specs.overrides import Document, flatten, override
from grokops.specs.run import RunSpec
from grokops.specs.validation import validate
from grokops.specs.weights import read_weights

log = logging.getLogger("grokops")
# No plug-in, file or change depends on these keys.
_PLAIN_KEYS = ("name", "seed", "steps", "replica", "grok", "trace")


def repeated(stored: RunSpec, overrides: Document, trust: bool) -> RunSpec:
    """Return the stored spec with the overrides. `trust` allows its plug-ins to run."""
    overrides = flatten(with_names(overrides))
    document = stored.model_dump() | {"grok": stored.grok.shortened(stored.eval_every)}
    if not trust and (code := _code_named(stored, document)):
        raise InputError(
            f"this spec would run {', '.join(code)}. Read that code, which is under `source` in "
            "the run's artifact spec.json, then add --trust (in Python, trust=True)"
        )
    for plugin in (*stored.plugins, *stored.probes):
        plugin.trust()
    changed = override(document, overrides)
    if not (difference := _difference_as_new_input(stored, document)):
        return _with_weights(validate(RunSpec, changed, files=_files_of(stored, overrides)))
    doubt = f"this spec was stored under earlier rules, or edited since: {difference}"
    if any(key.partition(".")[0] not in _PLAIN_KEYS for key in overrides):
        raise InputError(f"{doubt}. Only {', '.join(_PLAIN_KEYS)} can be overridden in it")
    log.warning(f"It is trained as it is stored, although {doubt}.")
    plain = validate(
        RunSpec, {k: v for k, v in changed.items() if k in (*_PLAIN_KEYS, "eval_every")}
    )
    return _with_weights(stored.model_copy(update={k: getattr(plain, k) for k in _PLAIN_KEYS}))


def _code_named(stored: RunSpec, document: Document) -> list[str]:
    """Return the classes that the spec names, except grokops's own and torch's optimisers."""
    sections = [*stored.plugins, *stored.probes]
    named = {
        section.which
        for section in sections
        if not section.built_in and (section.source or section.REGISTRY is not OPTIMIZERS)
    }
    # Validating a spec loads every `kind` in it, even one in a change's `set` that has no text.
    for key, kind in flatten(document).items():
        is_torchs = key.startswith("optimizer.") and re.fullmatch(r"torch\.optim:\w+", str(kind))
        if key.endswith(".kind") and ":" in str(kind) and not is_torchs:
            named.add(str(kind))
    return sorted(named)


def _files_of(stored: RunSpec, overrides: Document) -> Files:
    """Return a validation context in which the spec's files hold what was stored of them.

    A file that an override names is left out, and so is read from the disk.
    """
    files, task, model = Files(), stored.task, stored.model
    probes = overrides.get("probes")
    given = [*overrides.values(), *(probes if isinstance(probes, list | tuple) else ())]
    names = (value.get("kind") if isinstance(value, dict) else value for value in given)
    from_disk = {str(name).rpartition(":")[0] for name in names}
    for plugin in (*stored.plugins, *stored.probes):
        if not plugin.built_in and (where := plugin.which.rpartition(":")[0]) not in from_disk:
            files.contents[whole_source, (where,)] = plugin.source
    if task.table and task.path and "task.path" not in overrides:
        how = (Path(task.path).expanduser(), task.layout, task.split_column, False)
        table = task.table.model_copy(update={"split_column": task.split_column})
        files.contents[pkgutil.resolve_name(TASKS.built_in["table"].where).read, how] = table
    if model.weights and "model.weights" not in overrides:
        files.contents[read_weights, (Path(model.weights).expanduser(),)] = model.loaded
    return files


def _difference_as_new_input(stored: RunSpec, document: Document) -> str | None:
    """Say how the spec would be read otherwise if a user wrote it today, or return None."""
    try:
        again = validate(RunSpec, document, files=_files_of(stored, {}))
    except InputError as error:
        return f"a new spec would be refused ({' '.join(str(error).splitlines())})"
    if again.task.data != stored.task.data:
        raise InputError(
            f"the task {stored.task.short_name} no longer makes the examples that this spec was "
            "stored with; has a file that it reads changed, or were its params edited?"
        )
    then, now = flatten(hashed_settings(stored)), flatten(hashed_settings(again))
    keys = sorted(key for key in then | now if then.get(key) != now.get(key))
    return f"a new spec would differ in {', '.join(keys)}" if keys else None


def _with_weights(spec: RunSpec) -> RunSpec:
    """Read the weights that the run starts from, of which a stored spec has only the digest."""
    model = spec.model
    if model.loaded is None or model.loaded.arrays:
        return spec
    advice = "The run starts from that file; say where it is now with model.weights=FILE"
    try:
        loaded = read_weights(Path(str(model.weights)).expanduser())
    except Refusal as refusal:
        raise InputError(f"model.{refusal}. {advice}") from None
    if loaded != model.loaded:
        raise InputError(f"{model.weights} has changed since this spec was stored. {advice}")
    return spec.model_copy(update={"model": model.model_copy(update={"loaded": loaded})})
