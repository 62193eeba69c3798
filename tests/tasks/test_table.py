import re

import numpy as np
import pytest

from grokops import InputError, RunSpec
from grokops.tasks import splits
from grokops.tasks.tables.reading import read_table
from tests import lab

SYMBOLS = ["01", "1", "1e3", "NA"]
ROWS = [
    f"{a},{b},{SYMBOLS[(i + 2 * j) % 4]}"
    for i, a in enumerate(SYMBOLS)
    for j, b in enumerate(SYMBOLS)
]
CLEAN = "\n".join(["a,b,result", *ROWS]) + "\n"
CAYLEY = ",01,1,1e3,NA\n01,01,1e3,01,1e3\n1,1,NA,1,NA\n1e3,1e3,01,1e3,01\nNA,NA,1,NA,1\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "t.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return read_table(tmp_path / "t.csv")

    return read


def test_symbols_stay_as_typed(read):
    table = read(CLEAN)
    assert list(table.symbols) == SYMBOLS
    assert table.results().tolist() == [[(i + 2 * j) % 4 for j in range(4)] for i in range(4)]


@pytest.mark.parametrize("text", [CLEAN, CAYLEY], ids=["rows", "cayley"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\n"),
        lambda text: text + ",,\n,,\n,,\n,,\n",
        lambda text: "My table, saved today\n\n" + text,
        lambda text: "My table;;\n" + text.replace(",", ";"),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("\n", ",,\n"),
        lambda text: "".join(f",{line}\n" for line in text.splitlines()),
        lambda text: text.replace("a,b,result", "A,B,Result"),
        lambda text: "\n".join(text.splitlines()[:1] + text.splitlines()[:0:-1]),
        lambda text: "\n".join('"' + line.replace(",", '","') + '"' for line in text.splitlines()),
    ],
)
def test_a_file_as_people_save_it_is_the_clean_table(read, text, save):
    assert read(save(text)) == read(CLEAN)


def test_no_header_repeated_rows_and_other_columns(read):
    assert read("\n".join(ROWS)) == read(CLEAN + ROWS[0]) == read(CLEAN)
    moved = [f"{r},note,{a},{b}" for a, b, r in (row.split(",") for row in CLEAN.splitlines())]
    assert read("\n".join(moved)) == read(CLEAN)


def test_partial_tables(read):
    assert read("a,b,result\nx,x,y\nx,y,\ny,y,x\n") == read("*,x,y\nx,y,\ny,,x\n")
    assert read("*,x,y\nx,y\ny,,x\n").results().tolist() == [[1, -1], [-1, 0]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "01,1,NA\n", "line 3 and line 18 conflict"),
        (CLEAN.replace("a,b,result", "x,y,z"), "line 1: name the columns a,b,result"),
        ("0,1,2,3\n1,2,3,0\n2,3,0,1\n3,0,1,2\n", "lack its labels"),
        (CLEAN.replace("01,1,1e3", "01,1,1,5"), "line 3: 4 cells"),
        (CLEAN.replace("01,1,1e3", ",1,1e3"), "line 3: a row needs both"),
        (CLEAN + "made on Monday\n", "line 18"),
        (CAYLEY.replace("\nNA,", "\nna,"), "'na' on line ., column 'NA'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("", "empty"),
        ("a,b,result\n", "no results"),
        ("a,b,result\n" + "".join(f"{i},0,0\n" for i in range(2000)), "more than 1024 symbols"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_an_ambiguous_file_gets_a_message(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_content_and_not_path_is_the_identity(tmp_path):
    hashes = []
    for name, text in (("a", CLEAN), ("b", CAYLEY), ("a", CLEAN.replace("NA,NA,1", "NA,NA,NA"))):
        (tmp_path / name).write_text(text)
        hashes.append(RunSpec(task={"name": "table", "path": tmp_path / name}).spec_hash)
    assert hashes[0] == hashes[1] != hashes[2]


def examples(table):
    return {
        (table.symbols[a], table.symbols[b]): table.symbols[result]
        for (a, b), result in np.ndenumerate(table.results())
        if result >= 0
    }


def square(results, labels="0123", delimiter=",", corner=""):
    rows = [[corner, *labels], *([a, *row] for a, row in zip(labels, results, strict=True))]
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


SUMS = [[(a + b) % 4 for b in range(4)] for a in range(4)]
TRIPLES = [(a, b, SUMS[a][b]) for a in range(4) for b in range(4)]
LISTED = "a,b,result\n" + "".join(f"{a},{b},{c}\n" for a, b, c in TRIPLES)


@pytest.mark.parametrize(
    "text",
    [
        "a,b,result\n" + "".join(f"{a},{b},{c}.0\n" for a, b, c in TRIPLES),
        "".join(f"{a} + {b} = {c}\n" for a, b, c in TRIPLES),
        "".join(f"{a}∘{b}={c}\n" for a, b, c in TRIPLES),
        "".join(f"{a} {b} {c}\n" for a, b, c in TRIPLES),
        square(SUMS, delimiter=" ", corner="+"),
        square(SUMS, delimiter="  ", corner=" "),
    ],
)
def test_what_other_programs_write_is_the_clean_table_without_a_notice(read, text):
    table = read(text)
    assert examples(table) == {(str(a), str(b)): str(c) for a, b, c in TRIPLES}
    assert table.notices == ()


def test_labels_with_commas_between_tabs(read):
    labels = ["(0,0)", "(0,1)", "(1,0)", "(1,1)"]
    table = read(square([[labels[a ^ b] for b in range(4)] for a in range(4)], labels, "\t"))
    assert table.results().tolist() == [[a ^ b for b in range(4)] for a in range(4)]


def test_division_needs_no_column_for_zero(read):
    table = read("/,1,2\n0,0,0\n1,1,2\n2,2,1\n")
    assert table.results().tolist() == [[-1, 0, 0], [-1, 1, 2], [-1, 2, 1]]


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        (square([[c + 1 for c in row] for row in SUMS]), "never an operand.*'4'"),
        (LISTED.replace("3,3,2", "3,3,-"), "never an operand.*'-'"),
        (LISTED + "source,my notes,2024\n", "line 18"),
        (square(SUMS).replace("2,2,3,0,1", "2,2,0,1"), "line 4 has fewer cells"),
        (CLEAN.replace("NA,NA,1", "NA,na,1"), "'NA' and 'na'"),
        (LISTED.replace("3,3,2", "3,3,2."), "'2' and '2.'"),
        (LISTED.replace("\n", ",fold\n"), "'fold' is not used"),
    ],
)
def test_what_looks_like_a_mistake_gets_a_notice(read, text, notice):
    assert re.search(notice, "\n".join(read(text).notices))


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("".join(" ".join(f"{c:e}" for c in row) + "\n" for row in SUMS), "lack its labels"),
        ("0,1,2\n0,1,2\n1,2,0\n2,0,1\n", "default header"),
        (LISTED.replace("a,b,result", "0,1,2"), "Rename the columns a,b,result"),
        ('"","V1","V2","V3"\n"1",0,1,2\n"2",1,2,0\n"3",2,0,1\n', "along the top"),
    ],
)
def test_a_file_without_labels_is_told_the_remedy(read, text, remedy):
    with pytest.raises(InputError, match=remedy):
        read(text)


def test_layout_settles_a_file_that_could_be_either(tmp_path):
    (tmp_path / "t.csv").write_text("0,1,2\n1,1,0\n2,1,1\n")
    rows, square = (examples(read_table(tmp_path / "t.csv", how)) for how in ("rows", "square"))
    assert rows == {("0", "1"): "2", ("1", "1"): "0", ("2", "1"): "1"}
    assert square == {("1", "1"): "1", ("1", "2"): "0", ("2", "1"): "1", ("2", "2"): "1"}


def test_a_files_own_split_is_used_and_training_says_what_was_read(tmp_path, store, caplog):
    lines = [f"{a},{b},{c},{'train' if a <= b else 'Test'}" for a, b, c in TRIPLES]
    (tmp_path / "t.csv").write_text("\n".join(["a,b,result,fold", *lines]))
    task = {"name": "table", "path": tmp_path / "t.csv", "split_column": "fold"}
    caplog.set_level("INFO", "grokops")
    result = lab.run({"task": task, "steps": 1}, store)
    pairs = splits(result.spec.task)["test"][0]
    assert sorted(map(tuple, pairs.tolist())) == [(a, b) for a, b, _ in TRIPLES if a > b]
    assert "as rows: 4 symbols ('0', '1', '2', '3') and 16 pairs" in caplog.text
    assert "by the column 'fold' into 10 train, 6 test" in caplog.text


def test_a_column_in_scientific_notation_gets_a_notice(tmp_path):
    rows = (f"{a:.2E},{b},{(a + b) % 3}\n" for a in range(3) for b in range(3))
    (path := tmp_path / "t.csv").write_text("a,b,result\n" + "".join(rows))
    (notice,) = read_table(path).notices
    assert "'2' and '2.00E+00'" in notice
