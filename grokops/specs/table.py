"""A user's operation table, read from CSV into a form that depends on its content alone."""

import base64
import csv
import functools
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from grokops.errors import InputError
from grokops.specs import limits
from grokops.specs.base import Frozen

HEADER = ("a", "b", "result")


class Table(Frozen):
    symbols: tuple[str, ...] = Field(
        max_length=limits.SYMBOLS, description="Symbol i is token i and class i."
    )
    cells: str = Field(description="Base64 of the row-major little-endian int16 results; -1: none.")

    def results(self) -> NDArray[np.int16]:
        size = len(self.symbols)
        return np.frombuffer(base64.b64decode(self.cells), "<i2").reshape(size, size)

    @model_validator(mode="after")
    def _cells_are_symbols(self) -> Self:
        if self.results().max() >= len(self.symbols):
            raise ValueError("a cell names no symbol")
        return self


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _Entry(NamedTuple):
    line: int
    a: str
    b: str
    result: str


def read_table(path: Path) -> Table:
    """Read `a,b,result` rows or a square Cayley table."""
    try:
        if path.stat().st_size > limits.TABLE_BYTES:
            raise InputError(f"is larger than the limit of {limits.TABLE_BYTES >> 20} MB")
        return _parse(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except OSError as error:
        raise InputError(f"task.path = '{path}': {error.strerror}") from None
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


@functools.lru_cache(maxsize=4)  # every point of a grid names the same file
def _parse(text: str) -> Table:
    rows = _rows(text)
    header = next((i for i, row in enumerate(rows[:50]) if _is_header(row)), None)
    if header is not None:
        return _collect(_listed(rows[header], rows[header + 1 :]))
    # Titles hold fewer cells than the table does; its corner may be blank.
    filled = [sum(map(bool, row.cells)) for row in rows]
    least = max(2, max(filled) - 1)
    rows = rows[next((i for i, count in enumerate(filled) if count >= least), 0) :]
    if _is_headerless_list(rows):
        return _collect(_listed(_Row(0, list(HEADER)), rows))
    return _collect(_cayley(rows[0], rows[1:]))


def _rows(text: str) -> list[_Row]:
    lines = [line for line in text[:100_000].splitlines() if line.strip(",;\t ")]
    if not lines:
        raise InputError("the file is empty")
    sample = lines[len(lines) // 2]  # clear of titles above the table and of notes below it
    try:
        delimiter = csv.Sniffer().sniff(sample, ",;\t").delimiter
    except csv.Error:
        line = text.splitlines().index(sample) + 1
        raise InputError(f"line {line} has no commas, semicolons or tabs between cells") from None
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=False)
    rows: list[_Row] = []
    for cells in reader:
        stripped = [cell.strip() for cell in cells]
        while stripped and not stripped[-1]:
            stripped.pop()
        if any("\n" in cell for cell in stripped) and rows:
            raise InputError(f"line {reader.line_num}: a quoted cell spans several lines")
        if stripped:
            rows.append(_Row(reader.line_num, stripped))
        if len(rows) > limits.SYMBOLS**2 + 100:
            raise InputError(f"has more rows than {limits.SYMBOLS} symbols, the limit, can fill")
    if not rows:
        raise InputError("the file is empty")
    margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in rows[-3:])
    return [_Row(row.line, row.cells[margin:]) for row in rows if row.cells[margin:]]


def _is_header(row: _Row) -> bool:
    return set(HEADER) <= {cell.lower() for cell in row.cells}


def _is_headerless_list(rows: list[_Row]) -> bool:
    """Three columns, too many rows for a Cayley table, and a first row that is no header."""
    if len(rows) <= 3 or max(len(row.cells) for row in rows) != 3:
        return False
    return set(rows[0].cells) <= {cell for row in rows[1:] for cell in row.cells}


def _listed(header: _Row, rows: list[_Row]) -> Iterator[_Entry]:
    names = [cell.lower() for cell in header.cells]
    for name in HEADER:
        if names.count(name) > 1:
            raise InputError(f"line {header.line}: two columns are named {name!r}")
    columns = [names.index(name) for name in HEADER]
    for row in rows:
        if row.cells == header.cells and header.line:
            continue
        if len(row.cells) > len(names):
            raise InputError(
                f"line {row.line}: {len(row.cells)} cells under {len(names)} columns; "
                "quote a symbol that holds the delimiter"
            )
        a, b, result = (row.cells[i] if i < len(row.cells) else "" for i in columns)
        if not (a and b):
            raise InputError(f"line {row.line}: a row needs both a and b, but is {row.cells}")
        yield _Entry(row.line, a, b, result)


def _cayley(header: _Row, rows: list[_Row]) -> Iterator[_Entry]:
    columns, labels = header.cells[1:], [row.cells[0] for row in rows]
    known, corner = set(columns), header.cells[0]
    if len(columns) == 2 and known.isdisjoint(labels):
        raise InputError(f"line {header.line}: name the columns a,b,result, not {header.cells}")
    if "" in known or len(known) != len(columns) or known != set(labels):
        odd = [f"{row.cells[0]!r} on line {row.line}" for row in rows if row.cells[0] not in known]
        odd += [f"column {symbol!r}" for symbol in sorted(known - set(labels))]
        raise InputError(
            f"line {header.line} is neither the header a,b,result nor the top of a square Cayley "
            "table, whose columns and rows carry the same symbols once each"
            + (f" (without a match: {', '.join(odd[:3])})" if odd else "")
        )
    if corner and corner not in known and any(corner in row.cells for row in rows):
        raise InputError(
            f"line {header.line}: the corner, {corner!r}, is also a result, so the table seems to "
            "lack its labels; put the symbols along the top and down the side"
        )
    for row in rows:
        if len(row.cells) > len(header.cells):
            raise InputError(
                f"line {row.line}: {len(row.cells) - 1} results under {len(columns)} columns"
            )
        for b, result in zip(columns, row.cells[1:], strict=False):
            yield _Entry(row.line, row.cells[0], b, result)


def _collect(entries: Iterator[_Entry]) -> Table:
    known: dict[tuple[str, str], _Entry] = {}
    seen: set[str] = set()
    for entry in entries:
        if not entry.result:  # a partial table
            continue
        first = known.setdefault((entry.a, entry.b), entry)
        if first.result != entry.result:
            raise InputError(
                f"line {first.line} and line {entry.line} conflict: ({entry.a}, {entry.b}) gives "
                f"{first.result!r} on one and {entry.result!r} on the other"
            )
        seen.update(entry[1:])
        if len(seen) > limits.SYMBOLS:
            raise InputError(f"line {entry.line}: more than {limits.SYMBOLS} symbols, the limit")
    if not known:
        raise InputError("the table has no results")
    symbols = sorted(seen, key=_whole_numbers_first)
    token = {symbol: i for i, symbol in enumerate(symbols)}
    cells = np.full((len(symbols), len(symbols)), -1, "<i2")
    for entry in known.values():
        cells[token[entry.a], token[entry.b]] = token[entry.result]
    return Table(symbols=tuple(symbols), cells=base64.b64encode(cells.tobytes()).decode())


def _whole_numbers_first(symbol: str) -> tuple[bool, int, str]:
    whole = re.fullmatch(r"-?[0-9]{1,18}", symbol)
    return (not whole, int(symbol) if whole else 0, symbol)
