"""Finding edits to a stored study's plug-ins and tables, without running any user code."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from grokops.errors import InputError
from grokops.plugins.loader import present_source, source_digest
from grokops.specs.overrides import Document
from grokops.specs.pluggable import Pluggable
from grokops.study.record import StudyRecord
from grokops.tasks.tables.reading import read_table


def own_plugins(record: StudyRecord) -> list[Pluggable[Any]]:
    """Return the user's own plug-ins that the study uses, each once."""
    return [*{p.which: p for spec in record.specs for p in spec.plugins if p.own_text}.values()]


def short_digest(source: str) -> str:
    return source_digest(source)[:16]


def changed_files(record: StudyRecord, document: Document) -> list[str]:
    """Return a message for each plug-in or table that was edited since the record was stored.

    `document` is the study as it is now, which may name the same files in another folder. A missing
    file does not count as an edit, because a study can be read without its files.
    """
    named = set(_texts(document))
    by_name = {Path(text).name: text for text in named}

    def now(path: str) -> str:
        return path if path in named else by_name.get(Path(path).name, path)

    edits = []
    for plugin in own_plugins(record):
        kind, source = plugin.which, plugin.own_text or ""
        with suppress(OSError, ImportError, SyntaxError, ValueError):
            if (text := present_source(now(kind), source)) != source:
                digests = f"{short_digest(source)} → {short_digest(text)}"
                edits.append(f"The {plugin.REGISTRY.noun} {now(kind)} has changed ({digests})")
    for task in {spec.task.path: spec.task for spec in record.specs}.values():
        if task.path and (path := Path(now(task.path))).exists():
            with suppress(InputError):
                if read_table(path, task.layout, task.split_column) == task.table:
                    continue
            edits.append(f"The table {path} has changed")
    return edits


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
