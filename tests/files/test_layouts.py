"""Delimited text as people save it, through the sniffer and the splitter, which need no Spark."""

import csv
import io
import re
from dataclasses import replace

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fregata_py.core.errors import InputError
from fregata_py.readers.cells import to_numbers, to_text
from fregata_py.readers.delimited import Layout, columns, split
from fregata_py.readers.lines import BLOCK, FILE, LINE
from fregata_py.readers.sniffing import Dialect, Known, sniff

pytestmark = pytest.mark.versions  # They lean on pyarrow.

HEADER = "size,town,y\n"
BODY = "1.5,Paris,no\n2,Oslo,yes\n-3.25,Paris,yes\n4,Oslo,no\n5,Oslo,no\n"
CLEAN = HEADER + BODY


def batches_of(lines, rows=100, files="a"):
    places = {FILE: sorted(files * len(lines)), BLOCK: [0] * len(lines) * len(files)}
    return pa.table({LINE: lines * len(files)} | places).to_batches(rows)


def read(text, known=None, **dialect):
    layout = sniff("data", text.removeprefix("\ufeff").splitlines(), Dialect(**dialect), known or Known())
    batches = batches_of(text.encode().splitlines())
    ((_, cells),) = columns(batches, replace(layout, is_unsplit=True), list(range(layout.width)))
    return layout, list(map(to_text, cells))


HEADED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": "  " + CLEAN.replace(",", "   ").replace("2   ", "2\t"),
    "space after comma": CLEAN.replace(",", ", "),
    "quotes": CLEAN.replace("Paris", ' "Paris" ').replace("size", '"size"'),
    "quotes and spaces": CLEAN.replace(",", " ").replace("Paris", '"Paris"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "empty rows": CLEAN.replace("yes\n", 'yes\n\n,,\n  \n"","",""\n'),
    "title": "Sales, 2024\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "comments": "# from: a, b, c\n# today\n" + CLEAN,
    "repeated header": CLEAN.replace("4,", HEADER + "4,"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal comma": CLEAN.replace("1.5", '"1,5"').replace("-3.25", '"-3,25"'),
}
BARE = {
    "bare": BODY,
    "bare under junk": "|1x3 Cross validator\n" + BODY,
    "bare decimal comma": BODY.replace(",", ";").replace(".", ","),
    "bare decimal comma in every row": re.sub(r"(?m)^(\d);", r"\1,0;", BODY.replace(",", ";").replace(".", ",")),
    "bare decimal comma and spaces": BODY.replace("2,", "2.0,").replace(",", " ").replace(".", ","),
}


@pytest.mark.parametrize("name", [*HEADED, *BARE])
def test_every_layout_gives_the_clean_cells(name):
    layout, cells = read((HEADED | BARE)[name])
    assert (layout.header and layout.header[:3]) == (["size", "town", "y"] if name in HEADED else None)
    assert layout.last_filled == 2
    assert to_numbers(cells[0], layout.decimal).tolist() == [1.5, 2, -3.25, 4, 5]
    assert cells[1].to_pylist() == ["Paris", "Oslo", "Paris", "Oslo", "Oslo"]
    assert cells[2].to_pylist() == ["no", "yes", "yes", "no", "no"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "6,Oslo\n", "line '6,Oslo': the table has 3 columns, but this row has 2"),
        ("6,Oslo\n" + BODY, "line '6,Oslo': the table has 3 columns"),
        (CLEAN + '6,"New York,no\n7,Oslo,no\n', "line '6,.*quote does not close"),
        (CLEAN + '6,"New York,no\n7,"Oslo",no\n', "quote does not close"),
        (CLEAN + "town,size,y\nOslo,6,no\n", "header differs"),
        ("x;y\n1.234;a\n950;b\n", "--decimal comma"),
        ("x;y\n1,234;a\n2,345;b\n", "--decimal comma"),
        ("2020,2021,y\n" + "1,2,a\n1,2,b\n" * 3, "--header"),
        ("0,1,2\n5,6,1\n7,8,0\n", "--header"),
        ("oops,1,a\n1,2,a\n3,4,b\n", "--header"),
        (",,\n", "no data rows"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_header_as_r_writes_it_and_a_row_of_units():
    layout, cells = read(HEADER + "".join(f'"{at}",{line}\n' for at, line in enumerate(BODY.splitlines(), 1)))
    assert layout.header == ["", "size", "town", "y"] and cells[2].to_pylist()[:2] == ["Paris", "Oslo"]
    layout, cells = read("size,mass,y\ncm,kg,\n1,2,no\n3,4,yes\n")
    assert layout.titles == ["cm,kg,"] and cells[0].to_pylist() == ["1", "3"]


@given(st.lists(st.lists(st.text('a,"\n', max_size=5), min_size=2, max_size=2), min_size=1), st.integers(1, 5))
def test_cells_with_line_breaks_come_back_in_batches_of_any_size(rows, batch_rows):
    text, rows = io.StringIO(), [["1", *row] for row in rows]
    csv.writer(text, lineterminator="\n").writerows(rows)
    batches = batches_of(text.getvalue().encode().splitlines(), batch_rows)
    found = [cells for _, cells in columns(batches, Layout(",", 3, None, "", [], is_unsplit=True), [0, 1, 2])]
    for at in 1, 2:
        assert [cell for cells in found for cell in to_text(cells[at]).to_pylist()] == [row[at].strip() for row in rows]


def test_a_row_equal_to_a_header_of_numbers_is_kept():
    assert read("0,1,2\n5,6,1\n0,1,2\n", header=True)[1][0].to_pylist() == ["5", "0"]


def test_training_settles_short_files():
    known = Known(names={"size", "town"}, words={"oslo"}, has_numbers=True, decimal=",")
    assert read("?,Oslo\n", known)[0].header is None
    layout, cells = read("TOWN;Size\nOslo;1,234\n", known)
    assert layout.header == ["TOWN", "Size"] and to_numbers(cells[1], layout.decimal).tolist() == [1.234]
    assert read("town\nNew York\nSan Jose\n", Known({"town"}, set()))[1][0].to_pylist() == ["New York", "San Jose"]


@given(st.lists(st.text('a1é,;"\t|\\', max_size=4), min_size=2, max_size=4), st.sampled_from(",;\t|"), st.booleans())
def test_cells_written_by_the_csv_module_come_back(row, separator, quote_all):
    text = io.StringIO()
    quoting = csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="").writerow(row)
    cells, _ = split(pa.array([text.getvalue()]), separator)
    assert cells.to_pylist() == [row]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('Sizes,,\n,,\n\nsize,town,y\n,,\n1,Oslo,no\n\n"",\n2,Rome,no\n,,\n', ["", "1", "", "2", ""]),
        ("size,town\n1,Oslo\n,\nsize,town\n2,Rome\n", ["1", "", "2"]),
        ("size\ttown\n1\tOslo\n\t\n  \n2\tRome\n", ["1", "", "2"]),
        ('\nsize\n1\n""\n\n2\n', ["1", "", "", "2"]),
    ],
)
@pytest.mark.parametrize("batch_rows", [1, 100])
def test_for_predictions_a_row_of_empty_cells_is_a_row(text, expected, batch_rows):
    lines = text.encode().splitlines()
    known = Known({"size"}, set(), has_numbers=True)
    layout = sniff("data", text.splitlines(), Dialect(), known)
    found = columns(batches_of(lines, batch_rows, "ab"), replace(layout, keeps_empty_rows=True), [0])
    assert [cell for _, cells in found for cell in to_text(cells[0]).to_pylist()] == expected * 2
