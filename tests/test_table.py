import pytest

from grokops import InputError, RunSpec
from grokops.specs.table import read_table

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
