"""Reading examples from rows of cells, laid out as an `a,b,result` list or a Cayley table."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from grokops.errors import InputError
from grokops.specs.table import TableLayout
from grokops.tasks.tables.cells import Row

HEADER = ["a", "b", "result"]
_NUMBER = re.compile(r"-?\d+(\.\d*)?([eE][-+]?\d+)?")
_ADD_LABELS = "put the symbols along the top and down the side"


class Entry(NamedTuple):
    line: int
    a: str
    b: str
    result: str
    split: str | None = None


def read_entries(
    rows: list[Row], layout: TableLayout | None, split_column: str | None, notices: list[str]
) -> tuple[TableLayout, Iterator[Entry]]:
    """Return the file's layout and its entries, appending any doubts to `notices`. If the file
    could be read in either layout, `layout` decides."""
    header = _find_header(rows)
    if header is not None and layout != "square":
        return "rows", _listed(rows[header], rows[header + 1 :], split_column, notices)
    if split_column:
        raise InputError(f"task.split_column needs a header line: a,b,result,{split_column}")
    # Skip the titles, which fill fewer cells than the table's rows. The corner may be blank.
    filled = [sum(map(bool, row.cells)) for row in rows]
    least = max(2, max(filled) - 1)
    rows = rows[next((i for i, count in enumerate(filled) if count >= least), 0) :]
    if layout == "rows" or (layout is None and _is_headerless_list(rows, notices)):
        return "rows", _listed(Row(0, HEADER, 3), rows, None, notices)
    if layout is None:
        _check_corner(rows[0], rows[1:], notices)
    return "square", _cayley(rows[0], rows[1:], notices)


def _find_header(rows: list[Row]) -> int | None:
    names = ({cell.lower() for cell in row.cells} for row in rows[:50])
    return next((i for i, found in enumerate(names) if set(HEADER) <= found), None)


def find_split_column(rows: list[Row]) -> str | None:
    """Return the name of the extra column in which some row says `train`, if there is one."""
    if (header := _find_header(rows)) is None:
        return None
    names = rows[header].cells
    found = {
        name
        for row in rows[header + 1 :]
        for name, cell in zip(names, row.cells, strict=False)
        if cell.lower() == "train" and name.lower() not in ("", *HEADER) and row.cells != names
    }
    if len(found) > 1:
        raise InputError(f"each of {sorted(found)} is a split; name one in task.split_column")
    return next(iter(found), None)


def _is_headerless_list(rows: list[Row], notices: list[str]) -> bool:
    """Return whether the rows are examples without a header. Such a file has three columns, too
    many rows for a Cayley table, and a first row whose symbols all appear again."""
    if len(rows) <= 3 or max(len(row.cells) for row in rows) != 3:
        return False
    if rows[0].cells == ["0", "1", "2"]:
        doubt = (
            f"line {rows[0].line}, 0,1,2, looks like a default header. Rename the columns "
            f"a,b,result; or for a square table {_ADD_LABELS}; or if it is an example, set "
            "task.layout = 'rows'"
        )
        others = {tuple(row.cells[2:]) for row in rows[1:] if row.cells[:2] == ["0", "1"]}
        if len(rows) == 4 or others - {("2",)}:
            raise InputError(doubt)
        notices.append(doubt)
    return set(rows[0].cells) <= {cell for row in rows[1:] for cell in row.cells}


def _note_short_rows(rows: list[Row], width: int, notices: list[str]) -> None:
    short = [row.line for row in rows if row.written < width]
    if short and len(short) < len(rows):
        notices.append(
            f"line {short[0]} has fewer cells than other rows; "
            "if one was lost, the rest have shifted"
        )


def _listed(header: Row, rows: list[Row], split: str | None, notices: list[str]) -> Iterator[Entry]:
    names, wanted = (
        [cell.lower() for cell in header.cells],
        HEADER + ([split.lower()] if split else []),
    )
    for name in wanted:
        if names.count(name) != 1:
            problem = "two columns are" if name in names else f"of {header.cells}, no column is"
            raise InputError(f"line {header.line}: {problem} named {name!r}")
    for name in header.cells:
        if name and name.lower() not in wanted:
            notices.append(f"the column {name!r} is not used")
    columns = [names.index(name) for name in wanted]
    _note_short_rows(rows, max(columns) + 1, notices)
    for row in rows:
        if row.cells == header.cells and header.line:
            continue
        if len(row.cells) > len(names):
            raise InputError(
                f"line {row.line}: {len(row.cells)} cells under {len(names)} columns; "
                "quote a symbol that holds the delimiter"
            )
        entry = Entry(row.line, *(row.cells[i] if i < len(row.cells) else "" for i in columns))
        if not (entry.a and entry.b):
            raise InputError(f"line {row.line}: a row needs both a and b, but is {row.cells}")
        yield entry


def _check_corner(header: Row, rows: list[Row], notices: list[str]) -> None:
    """Refuse or warn of a square without labels, whose first result would pass for the corner."""
    corner, columns = header.cells[0], header.cells[1:]
    if not corner or corner in columns:
        return
    doubt = f"the table seems to lack its labels; {_ADD_LABELS}, or set task.layout"
    if any(corner in row.cells for row in rows):
        raise InputError(
            f"line {header.line}: the corner, {corner!r}, is also a symbol, so {doubt}"
        )
    if all(map(_NUMBER.fullmatch, header.cells)):
        notices.append(f"line {header.line}: the corner, {corner!r}, is a number, so {doubt}")


def _cayley(header: Row, rows: list[Row], notices: list[str]) -> Iterator[Entry]:
    columns, labels = header.cells[1:], {row.cells[0] for row in rows}
    known = set(columns)
    if len(columns) == 2 and known.isdisjoint(labels):
        raise InputError(f"line {header.line}: name the columns a,b,result, not {header.cells}")
    # One side may lack symbols, as division has no column for 0, unless the corner is a symbol.
    nested = (known < labels or labels < known) and header.cells[0] not in known | labels
    if (
        not known
        or "" in known | labels
        or len(known) < len(columns)
        or not (known == labels or nested)
    ):
        odd = [f"{row.cells[0]!r} on line {row.line}" for row in rows if row.cells[0] not in known]
        odd = odd[:2] + [f"column {symbol!r}" for symbol in sorted(known - labels)][:2]
        raise InputError(
            f"line {header.line} is neither the header a,b,result nor the top of a square Cayley "
            + (f"table (without a match: {', '.join(odd)})" if odd else "table")
            + f". Rename the columns a,b,result; or, if its labels are missing or default ones, "
            f"{_ADD_LABELS}, once each"
        )
    if nested:
        side, lacking = ("column", labels - known) if known < labels else ("row", known - labels)
        notices.append(f"there is no {side} for {', '.join(map(repr, sorted(lacking)[:5]))}")
    _note_short_rows(rows, len(header.cells), notices)
    for row in rows:
        if len(row.cells) > len(header.cells):
            raise InputError(
                f"line {row.line}: {len(row.cells) - 1} results under {len(columns)} columns"
            )
        for b, result in zip(columns, row.cells[1:], strict=False):
            yield Entry(row.line, row.cells[0], b, result)
