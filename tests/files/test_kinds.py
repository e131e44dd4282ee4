"""What a column is taken for, from its cells alone, and the layouts of public files."""

import csv
import json
import sys
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest

from fregata_py.core.errors import InputError
from fregata_py.readers import learning
from fregata_py.readers.learning import Choices
from fregata_py.readers.schema import CATEGORY, DATE, LABEL, NUMBER, UNUSED
from fregata_py.readers.survey import profile
from fregata_py.readers.tables import Table
from tests.files.test_tables import contents, like, train

ROWS = 60


def learnt(monkeypatch, cells, name="x", **flags):
    """The role of a column beside a label, and the notes."""
    columns = [pa.array(map(str, cells)), pa.array(["a", "b"] * (len(cells) // 2))]
    monkeypatch.setattr(learning, "survey", lambda _, wanted: {at: profile(columns[at % 2], ".") for at in wanted})
    notes = []
    table = Table("data", [name, "label", "other", "more"], 3, None)
    schema = learning.learn(table, Choices({"--ignore": (UNUSED, ["other"])} | flags), None, notes.append)
    return schema.fields[0].role, " ".join(notes)


@pytest.mark.parametrize(
    ("cells", "role", "note"),
    [
        (["54ee7fb3", "12345678", "1234e567", "394e0801"] * 15, CATEGORY, ""),
        (["54ee7fb3", "bc5bfaab", "12345678"] * 20, CATEGORY, ""),
        ([536365, 536366, 536367, "C536379"] * 15, CATEGORY, "numbers in 45 of"),
        (["lamp", "mug"] * 29 + ["lamp", 20713], CATEGORY, "numbers in 1 of"),
        ([10**19 + 7919 * at for at in range(ROWS)], UNUSED, "like an identifier"),
        ([4_000_000_000 + 7919 * at for at in range(ROWS)], UNUSED, "--numeric"),
        ([f"r{at}" for at in range(ROWS)], UNUSED, "--text"),
        ([10**19 + at % 5 for at in range(ROWS)], CATEGORY, "read as a category"),
        ([1_700_000_000 + 7919 * at for at in range(ROWS)], NUMBER, ""),
        ([50_000 + 7919 * at for at in range(ROWS)], NUMBER, ""),
        ([14102100 + at % 24 for at in range(ROWS)], NUMBER, ""),
    ],
)
def test_codes_and_identifiers_are_told_from_quantities(monkeypatch, cells, role, note):
    found, notes = learnt(monkeypatch, cells)
    assert found == role
    assert note in notes if note else not notes


@pytest.mark.parametrize("stray", ["$12", "about 12", "12kg", "#DIV/0!", "1200kg"])
@pytest.mark.parametrize("count", [2, 40])
def test_quantities_with_stray_words_are_refused(monkeypatch, stray, count):
    with pytest.raises(InputError, match="not a finite number"):
        learnt(monkeypatch, [*range(990, 990 + ROWS - count), *[stray] * count])


def test_a_flag_keeps_long_numbers_as_a_quantity(monkeypatch):
    cells = [4_000_000_000 + 7919 * at for at in range(ROWS)]
    assert learnt(monkeypatch, cells, **{"--numeric": (NUMBER, ["x"])}) == (NUMBER, "")


def write(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def hex_codes(random, levels):
    """The first level looks like a number."""
    names = ["12345678", *(f"{each:07x}f" for each in random.integers(1 << 28, size=levels))]
    return random.choice(names, ROWS).tolist()


def roles(schema):
    return [each.role for each in schema.fields]


def test_the_layout_of_criteo(spark, tmp_path):
    random = np.random.default_rng(0)
    counts = [[each if each % 4 else "" for each in random.integers(-2, 500, ROWS).tolist()] for _ in range(13)]
    codes = [hex_codes(random, 1 + at) for at in range(26)]
    codes[-1][::2] = [""] * (ROWS // 2)
    rows = list(zip([0, 1] * (ROWS // 2), *counts, *codes, strict=True))
    path = write(tmp_path / "train.txt", rows, delimiter="\t")
    frame, schema = train(spark, path, label="1")
    assert roles(schema) == [LABEL] + [NUMBER] * 13 + [CATEGORY] * 26
    assert contents(frame) == [tuple(None if cell == "" else cell for cell in row) for row in rows]


def test_the_layout_of_avazu(spark, tmp_path):
    random = np.random.default_rng(0)
    columns = {
        "id": random.integers(10**18, 2**64, ROWS, np.uint64).tolist(),
        "click": [0, 1] * (ROWS // 2),
        "hour": [14102100 + at // 3 for at in range(ROWS)],
        "site_id": hex_codes(random, 5),
        "device_ip": hex_codes(random, 5000),
        "C21": random.integers(1, 80, ROWS).tolist(),
    }
    path = write(tmp_path / "train.csv", [list(columns), *zip(*columns.values(), strict=True)])
    frame, schema = train(spark, path, label="click")
    assert roles(schema) == [UNUSED, LABEL, DATE, CATEGORY, UNUSED, NUMBER]
    assert contents(frame)[-1][1] == datetime(2014, 10, 21, 19)
    later = like(spark, path, "id,hour,site_id,C21\n1,20010112,12345678,3\n", labelled=False, schema=schema)
    assert contents(later)[0][:3] == (datetime(2020, 1, 1, 12), "12345678", 3)


def test_the_layout_of_online_retail(spark, tmp_path):
    header = ["InvoiceNo", "StockCode", "Description", "Quantity", "InvoiceDate", "UnitPrice", "CustomerID", "Country"]
    rows = [
        ["536365", "85123A", 'FRAME 7" SINGLE, WHITE', 6, "12/1/2010 8:26", 2.55, 17850, "United Kingdom"],
        ["536366", "71053", "GIFT VOUCHER £40", 1, "12/13/2010 14:03", 34.04, "", "EIRE"],
        ["C536379", "22423", "20713", -1, "1/4/2011 9:41", 27.5, 14527, "France"],
    ]
    path = write(tmp_path / "data.csv", [header, *rows * 20], "latin-1")
    frame, _ = train(spark, path, encoding="latin-1", label="Quantity", target="quantity")
    times = [datetime(2010, 12, 1, 8, 26), datetime(2010, 12, 13, 14, 3), datetime(2011, 1, 4, 9, 41)]
    expected = [(*row[:4], time, row[5], row[6] or None, row[7]) for row, time in zip(rows, times, strict=True)]
    assert contents(frame) == expected * 20


@pytest.mark.versions
def test_json_lines_keep_their_order_of_keys_and_need_no_duckdb(spark, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)  # Importing it now fails.
    records = [{"size": 1, "fate": "no"}, {"size": 2.5, "town": "Zürich", "a.b": "2024-01-05", "fate": "yes"}]
    text = "".join(f"{json.dumps(each)}\n" for each in records)
    frame, schema = train(spark, tmp_path / "data", text)
    assert schema.label.name == "fate"
    assert contents(frame) == [(1, None, None, "no"), (2.5, "Zürich", datetime(2024, 1, 5), "yes")]
    with pytest.raises(InputError, match=r"""line '\{"size": 3,': it is not JSON"""):
        train(spark, tmp_path / "data", text + '{"size": 3,\n')
    with pytest.raises(InputError, match=r"needs DuckDB.*pip install"):
        train(spark, tmp_path / "data", "size,fate\n1,no\n2,yes\n")
