"""What of a spec goes into its hash, which may never change for a stored spec."""

from typing import TYPE_CHECKING, Any

from grokops.plugins.loader import source_digest
from grokops.specs.overrides import Document, flatten
from grokops.specs.pluggable import Pluggable

if TYPE_CHECKING:
    from grokops.specs.run import RunSpec

# Keys newer than the first release, at the values that keep its behaviour. There they stay out of
# every digest, since a stored spec's hash and the names of Optuna's studies may never change.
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
    "regularizer.normalize": False,
    "regularizer.sample": 1,
    "task.layout": None,
    "task.split_column": None,
    "task.table.train": None,
}
_UNHASHED: Any = dict.fromkeys(("name", "steps", "grok", "trace", "probes"), True) | {
    # How a file was found; its content is the identity.
    "task": {"path", "layout", "split_column"},
    "model": {"weights"},
}


def without_added_keys(document: Document) -> Document:
    """A dumped spec as the first release would have dumped it, if that could express it."""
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
    """What decides a run's curve, and so its hash."""
    document = without_added_keys(
        spec.model_dump(mode="json", exclude_none=True, exclude=_UNHASHED)
    )
    for section in (spec.task, spec.model, spec.optimizer, spec.loss):
        document[section.REGISTRY.section] |= _without_its_file(section)
    for name, method in spec.named_methods.items():
        table = document["methods"][name] if name else document["regularizer"]
        table |= _without_its_file(method)
        if method.layers == tuple(range(spec.model.hidden_layers)):
            del table["layers"]
    for name, change in spec.changes.items():
        if change.method:  # which has the values, so that `set` need only say which were given
            document["changes"][name]["method"] |= _without_its_file(change.method)
            given = document["changes"][name]["set"]
            given["regularizer"] = sorted(flatten(given["regularizer"]))
    return document


def _without_its_file(section: Pluggable[Any]) -> Document:
    if (text := section.own_text) is None:
        return {}
    return {section.REGISTRY.key: section.short_name, "source": source_digest(text)}
