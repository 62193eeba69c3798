"""Splitting a file's text into rows of cells."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from grokops.errors import InputError
from grokops.specs import limits

# Matches `a + b = c`. Without spaces around it, the operator must not be a letter or digit.
_BARE = r"(?:(\S+)\s+\S+\s+(\S+?)|(\w+)\s*[^\w\s=,;]+\s*(\w+))\s*=\s*(?!<\|)(\S+?)"
_MARKER = r"\s*(?:<\|\w+\|>\s*)?+"  # openai/grok writes `<|eos|> 1 + 2 = 3 <|eos|>`
_EQUATION = re.compile(_MARKER + _BARE + _MARKER)
_DELIMITERS = "\t;,"  # tried in this order, from the least to the most likely inside a symbol


class Row(NamedTuple):
    line: int
    cells: list[str]  # without the blank cells at the end
    written: int  # the number of cells, including those blank ones


def read_rows(text: str) -> list[Row]:
    """Return the rows of a delimited file or of a list of equations, without blank rows."""
    lines = [line for line in text[:100_000].splitlines() if line.strip(",;\t ")]
    if not lines:
        raise InputError("the file is empty")
    rows: list[Row] = []
    # The middle line is the sample, which avoids titles above the table and notes below it.
    for line, cells in _split(text, sample=lines[len(lines) // 2]):
        stripped = [cell.strip() for cell in cells]
        while stripped and not stripped[-1]:
            stripped.pop()
        if any("\n" in cell for cell in stripped) and rows:
            raise InputError(f"line {line}: a quoted cell spans several lines")
        if stripped:
            rows.append(Row(line, stripped, len(cells)))
        if len(rows) > limits.SYMBOLS**2 + 100:
            raise InputError(f"has more rows than {limits.SYMBOLS} symbols, the limit, can fill")
    if not rows:
        raise InputError("the file is empty")
    margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in rows[-3:])
    return [Row(r.line, r.cells[margin:], r.written - margin) for r in rows if r.cells[margin:]]


def _split(text: str, sample: str) -> Iterator[tuple[int, list[str]]]:
    if _EQUATION.fullmatch(sample) and (" = " in sample or not set(_DELIMITERS) & set(sample)):
        yield 0, ["a", "b", "result"]
        yield from _equations(text)
        return
    # Spaces and tabs around a comma or semicolon are padding, not delimiters.
    bare = re.sub(r"[ \t]*([,;])[ \t]*", r"\1", re.sub(r'"[^"]*"', "x", sample))
    delimiter = next((d for d in _DELIMITERS if d in bare), " ")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=False)
    width = len(re.sub(r'"[^"]*"', "x", sample).split())
    for cells in reader:
        # When spaces are the delimiter, a blank corner gives no cell, so one is added.
        cornerless = delimiter == " " and reader.line_num == 1 and len(cells) == width - 1
        yield reader.line_num, ["", *cells] if cornerless else cells


def _equations(text: str) -> Iterator[tuple[int, list[str]]]:
    begun = False
    for number, line in enumerate(text.split("\n"), start=1):
        if found := _EQUATION.fullmatch(line):
            begun = True
            yield number, [part for part in found.groups() if part is not None]
        elif line.strip() and (begun or "=" in line):
            raise InputError(f"line {number}: {line.strip()[:60]!r} is not an equation, a op b = c")
