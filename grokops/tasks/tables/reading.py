"""The `table` task, which reads a file and gives a notice for symbols that look like mistakes."""

import base64
import csv
import re
import statistics
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from grokops.errors import InputError
from grokops.specs import limits
from grokops.specs.examples import Marks, check_split_names
from grokops.specs.table import OperationTable, TableLayout
from grokops.tasks.operations import Ints, Operation
from grokops.tasks.tables.cells import read_rows
from grokops.tasks.tables.layouts import Entry, find_split_column, read_entries


def read_table(
    path: Path,
    layout: TableLayout | None = None,
    split_column: str | None = None,
    find_split: bool = False,
) -> OperationTable:
    """Read an operation table. With `find_split`, a column that says `train` gives the split."""
    notices: list[str] = []
    try:
        if path.stat().st_size > limits.TABLE_BYTES:
            raise InputError(f"is larger than the limit of {limits.TABLE_BYTES >> 20} MB")
        rows = read_rows(path.read_text(encoding="utf-8-sig"))
        if find_split and layout != "square":
            split_column = find_split_column(rows)
        layout, entries = read_entries(rows, layout, split_column, notices)
        examples = _distinct(_without_float_twins([entry for entry in entries if entry.result]))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except OSError as error:
        raise InputError(f"task.path = '{path}': {error.strerror}") from None
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None
    symbols = sorted(_symbols(examples), key=_whole_numbers_first)
    token = {symbol: i for i, symbol in enumerate(symbols)}
    cells = np.full((len(symbols), len(symbols)), -1, "<i2")
    marks: dict[str | None, Marks] = defaultdict(lambda: np.zeros(cells.shape, bool))
    for entry in examples:
        cells[token[entry.a], token[entry.b]] = token[entry.result]
        marks[entry.split][token[entry.a], token[entry.b]] = True
    named = sorted(name for name in marks if name and name not in ("train", "test"))
    return OperationTable(
        symbols=tuple(symbols),
        cells=base64.b64encode(cells.tobytes()).decode(),
        train=_encoded(marks["train"]) if split_column else None,
        named=tuple((name, _encoded(marks[name])) for name in named) or None,
        layout=layout,
        split_column=split_column,
        notices=(*notices, *_strays(examples), *_twins(symbols)),
    )


def _encoded(marks: Marks) -> str:
    return base64.b64encode(np.packbits(marks).tobytes()).decode()


def _symbols(entries: Iterable[Entry]) -> set[str]:
    return {symbol for entry in entries for symbol in (entry.a, entry.b, entry.result)}


def _without_float_twins(entries: list[Entry]) -> list[Entry]:
    """Read `1.0` as `1` if the file has both, since pandas writes a column with gaps as floats."""
    symbols = _symbols(entries)
    floats = (re.fullmatch(r"(-?\d+)\.0+", symbol) for symbol in symbols)
    whole = {found[0]: found[1] for found in floats if found and found[1] in symbols}
    if not whole:
        return entries
    return [
        Entry(line, whole.get(a, a), whole.get(b, b), whole.get(c, c), split)
        for line, a, b, c, split in entries
    ]


def _distinct(entries: list[Entry]) -> list[Entry]:
    known: dict[tuple[str, str], Entry] = {}
    seen: set[str] = set()
    splits: set[str] = set()
    for entry in entries:
        if entry.split is not None:
            entry = entry._replace(split=(split := entry.split.lower()))
            try:
                if split not in splits:
                    check_split_names(splits := splits | {split})
            except InputError as error:
                advice = "task.split_column=none splits at random"
                raise InputError(f"line {entry.line}: {error}; {advice}") from None
        first = known.setdefault((entry.a, entry.b), entry)
        for one, other in ((first.result, entry.result), (first.split, entry.split)):
            if one != other:
                raise InputError(
                    f"line {first.line} and line {entry.line} conflict: ({entry.a}, {entry.b}) has "
                    f"{one!r} on one and {other!r} on the other"
                )
        seen.update((entry.a, entry.b, entry.result))
        if len(seen) > limits.SYMBOLS:
            raise InputError(f"line {entry.line}: more than {limits.SYMBOLS} symbols, the limit")
    if not known:
        raise InputError("the table has no results")
    return list(known.values())


def _some(symbols: Collection[str]) -> str:
    shown = ", ".join(map(repr, sorted(symbols)[:5]))
    return f"{shown} and {len(symbols) - 5} more" if len(symbols) > 5 else shown


def _strays(examples: list[Entry]) -> Iterator[str]:
    """Yield notices of symbols that occur in only one example, or only as a result."""
    uses = Counter(symbol for entry in examples for symbol in {entry.a, entry.b, entry.result})
    operands = {symbol for entry in examples for symbol in (entry.a, entry.b)}
    results = {entry.result for entry in examples}
    lone = {symbol for symbol in operands if uses[symbol] == 1}
    if lone and statistics.median_high(uses[entry.a] for entry in examples) >= 4:
        line = next(entry.line for entry in examples if not lone.isdisjoint((entry.a, entry.b)))
        yield f"only one example, as on line {line}, has {_some(lone)}: is it a note or a misprint?"
    if results & operands and (extra := results - operands):
        yield f"a result but never an operand, and so a class of its own: {_some(extra)}"


def _twins(symbols: list[str]) -> Iterator[str]:
    """Yield a notice of symbols that are spelt almost alike, such as `A` and `a`."""
    spellings = defaultdict(list)
    for symbol in symbols:
        plain = unicodedata.normalize("NFKC", symbol).casefold().rstrip(".")
        scientific = re.fullmatch(r"-?\d(\.\d+)?e[-+]\d\d", plain)
        spellings[f"{float(plain):g}" if scientific else plain].append(symbol)
    if twins := [" and ".join(map(ascii, group)) for group in spellings.values() if len(group) > 1]:
        yield f"spelt almost alike, but read as different symbols: {'; '.join(twins[:5])}"


def _whole_numbers_first(symbol: str) -> tuple[bool, int, str]:
    whole = re.fullmatch(r"-?[0-9]{1,18}", symbol)
    return (not whole, int(symbol) if whole else 0, symbol)


class Tabulated(Operation):
    """The task `table`. A spec calls `read` once, and then holds the table itself."""

    table: OperationTable
    read: ClassVar = staticmethod(read_table)

    def results(self) -> Ints:
        return self.table.results().astype(np.int64)

    def symbols(self) -> list[str]:
        return list(self.table.symbols)

    def examples(self) -> tuple[Any, ...]:
        if (in_train := self.table.in_train()) is None:
            return super().examples()
        marks = {"train": in_train} | self.table.in_named()
        split = np.select(list(marks.values()), list(marks), "test")
        return (*super().examples(), split[self.results() >= 0])
