"""Selects the settings that go into a spec's hash. A stored spec's hash must never change."""

from typing import TYPE_CHECKING, Any

from grokops.plugins.loader import source_digest
from grokops.specs.overrides import Document, flatten
from grokops.specs.pluggable import Pluggable

if TYPE_CHECKING:
    from grokops.specs.run import RunSpec

# The keys added since the first release, each with the neutral value that keeps that release's
# behaviour. A key at its neutral value stays out of every digest, because a stored spec's hash and
# the names of Optuna's studies must never change.
_ADDED_KEYS: Document = {
    "changes": {},
    "methods": {},
    "model.input": "linear",
    "model.block": "pre",
    "model.hidden": None,
    "model.weights": None,
    "model.loaded": None,
    "optimizer.batch_size": None,
    "optimizer.warmup": 0,
    "optimizer.schedule": "constant",
    "optimizer.horizon": None,
    "optimizer.no_decay": [],
    "optimizer.groups": {},
    "regularizer.normalize": False,
    "regularizer.sample": 1,
    "task.data.named": None,
    "task.label_noise": 0,
    "task.layout": None,
    "task.split_column": None,
    "task.table.named": None,
    "task.table.train": None,
}
_UNHASHED: Any = dict.fromkeys(("name", "steps", "grok", "trace", "probes"), True) | {
    # These keys say how a file was found and read. Only the file's content identifies the run.
    "task": {"path", "layout", "split_column"},
    "model": {"weights"},
}


def without_added_keys(document: Document) -> Document:
    """Remove from a dumped spec, in place, each added key that has its neutral value. The result is
    what the first release would have dumped, if that release could express the spec."""
    for key, neutral in _ADDED_KEYS.items():
        *sections, leaf = key.split(".")
        table = document
        for section in sections:
            table = table.get(section) or {}
        if table.get(leaf, neutral) == neutral:
            table.pop(leaf, None)
    for change in document.get("changes", {}).values():
        if (change.get("method") or {}).get("sample") == 1:
            del change["method"]["sample"]
    return document


def hashed_settings(spec: "RunSpec") -> Document:
    """Return the settings that decide a run's curve, and so its hash."""
    document = without_added_keys(
        spec.model_dump(mode="json", exclude_none=True, exclude=_UNHASHED)
    )
    for section in (spec.task, spec.model, spec.optimizer, spec.loss):
        document[section.REGISTRY.section] |= _without_its_file(section)
    for name, group in spec.optimizer.groups.items():
        if group.source is not None:
            document["optimizer"]["groups"][name] |= _without_its_file(
                spec.optimizer.for_group(name)
            )
    for name, method in spec.named_methods.items():
        table = document["methods"][name] if name else document["regularizer"]
        table |= _without_its_file(method)
        if method.layers == tuple(range(spec.model.hidden_layers)):
            del table["layers"]
    for name, change in spec.changes.items():
        if change.method:
            # `method` holds the values, so `set` need only say which keys were given.
            document["changes"][name]["method"] |= _without_its_file(change.method)
            given = document["changes"][name]["set"]
            given["regularizer"] = sorted(flatten(given["regularizer"]))
    return document


def _without_its_file(section: Pluggable[Any]) -> Document:
    """Return the keys that identify a user's plug-in by its class and text, not by its path."""
    if (text := section.own_text) is None:
        return {}
    return {section.REGISTRY.key: section.short_name, "source": source_digest(text)}
