"""Learning what a table's columns are, on Spark, and reading later files as it was read."""

import gzip
import json
from argparse import Namespace
from datetime import datetime, timezone

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fregata_py.cli import column_flags
from fregata_py.core.errors import InputError
from fregata_py.readers.files import DataFile
from fregata_py.readers.lines import ORDER
from fregata_py.readers.schema import FileSchema
from fregata_py.readers.sniffing import Dialect

TRAIN = "a.b,`to wn`,y\n1,Zürich,no\n?,Oslo,yes\n5,,yes\n0,Oslo,no\n"
ROWS = [(1, "Zürich", "no"), (None, "Oslo", "yes"), (5, None, "yes"), (0, "Oslo", "no")]
SAVED = {  # Format 1, which every later release must read.
    "version": 1,
    "fields": [
        {"name": "a.b", "role": "number", "fill": 2.0, "values": None},
        {"name": "`to wn`", "role": "category", "fill": None, "values": ["", "Oslo", "Zürich"]},
        {"name": "y", "role": "label", "fill": None, "values": ["no", "yes"]},
    ],
    "decimal": ".",
    "zero_based": False,
    "target": "class",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


def train(spark, path, text=None, encoding=None, dates=None, target=None, note=lambda note: None, **flags):
    if text is not None:
        path.write_text(text, encoding=encoding or "utf-8")
    file = DataFile(spark, str(path), Dialect(encoding=encoding, dates=dates), note)
    return file.for_training(column_flags.choices(Namespace(**flags), target))


def like(spark, path, text=None, labelled=True, note=lambda note: None, schema=None):
    if text is not None:
        path.write_text(text, encoding="utf-8")
    return DataFile(spark, str(path), Dialect(), note).like(schema or FileSchema.from_json(SAVED), labelled)


def contents(frame):
    return [tuple(cell if cell == cell else None for cell in row) for row in frame.collect()]


@pytest.mark.parametrize("encoding", [None, "cp1252", "utf-16"])
def test_cells_become_numbers_words_and_gaps(spark, path, encoding):
    frame, schema = train(
        spark, path, TRAIN.replace("0,Oslo,no", "0,Oslo,\uff4e\uff4f") if encoding != "cp1252" else TRAIN, encoding
    )
    assert contents(frame) == ROWS
    assert schema.params == {"featuresCols": ["a.b", "`to wn`"], "categoricalCols": ["`to wn`"], "labelCol": "y"}
    assert FileSchema.from_json(json.loads(json.dumps(schema.to_json()))) == schema
    if encoding:
        with pytest.raises(InputError, match="Pass its --encoding"):
            train(spark, path)


@pytest.mark.versions
def test_parquet_gives_what_text_gives(spark, path):
    columns = {"a.b": [1, None, 5, 0], "`to wn`": ["Zürich", "Oslo", None, "Oslo"], "y": ["no", "yes", "yes", "no"]}
    times = [datetime(2024, 1, day, 23, 30) for day in (1, 2, 3, 4)]
    instants = pa.array([each.replace(tzinfo=timezone.utc) for each in times])
    pq.write_table(pa.table({"at": instants} | columns), path)
    assert contents(train(spark, path)[0]) == [(time, *row) for time, row in zip(times, ROWS, strict=True)]


def test_columns_with_no_names_go_by_their_numbers(spark, path):
    text = "0.5 a 7 1\n1.5 b 8 NA\n2.5 c 7 3\n"
    frame, _ = train(spark, path, text, label="1", ignore=["2"], categorical=["3"], target="quantity")
    assert contents(frame) == [(0.5, "7", 1), (1.5, "8", None), (2.5, "7", 3)]
    assert frame.columns == ["column 1", "column 3", "column 4"]


def test_a_later_file_is_matched_by_name(spark, path):
    notes = []
    text = "Y;more;`TO WN`;A.B\nYES.;x;Zu\u0308rich;1,5\nno;x;Rome;\nno;x;OSLO;1.000,5\n"
    found = contents(like(spark, path, text, note=notes.append))
    assert found == [(1.5, "Zürich", "yes"), (None, "Rome", "no"), (1000.5, "Oslo", "no")]
    assert len(notes) == 1 and notes[0].endswith("'Rome'.")


def test_the_order_of_day_and_month_comes_from_the_file_the_flag_or_training(spark, path):
    unclear = ",day,label\n0,01/02/2024,a\n1,03/02/2024,b\n"
    frame, schema = train(spark, path, unclear, dates="month-first")
    assert contents(frame) == [(datetime(2024, 1, 2), "a"), (datetime(2024, 3, 2), "b")]
    assert contents(like(spark, path, "day,label\n05/06/2024,a\n", schema=schema)) == [(datetime(2024, 5, 6), "a")]
    assert contents(like(spark, path, "day,label\n25/06/2024,a\n", schema=schema)) == [(datetime(2024, 6, 25), "a")]


@pytest.mark.classic
def test_a_quoted_cell_is_whole_though_spark_cuts_the_file_inside_it(spark, path):
    rows = [(float(at), "1,a,no\n" * 30 + str(at % 2), "ab"[at % 2]) for at in range(20)]
    spark.conf.set("spark.sql.files.maxPartitionBytes", 2000)
    try:
        frame, _ = train(spark, path, "x,note,label\n" + "".join(f'{x},"{note}",{y}\n' for x, note, y in rows))
        assert contents(frame) == rows
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")


def test_parts_without_labels_keep_their_order(spark, tmp_path):
    folder = tmp_path / "parts [1] 100%"
    folder.mkdir()
    (folder / "a.csv").write_text("`to wn`,a.b\nOslo,0\n")
    (folder / "b.csv.gz").write_bytes(gzip.compress(b"`to wn`,a.b\nOslo,1\nOslo,2\n"))
    (folder / "c.csv").write_text("".join(f"Oslo,{value}\n" for value in range(3, 200)))
    assert [row[0] for row in like(spark, folder, labelled=False).sort(*ORDER).collect()] == list(range(200))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n" + "1,a\n2,b\n" * 100 + "oops,a\n", "column 'x' has 'oops'.*--categorical"),
        ("x,y\n" + "1,a\n2,b\n" * 100 + "3\n", "line '3': the table has 2 columns"),
        ("x,y\n$1,a\n$2,b\n$1,a\n$2,b\n", r"'\$1'.*without units"),
        ("y,x\na,1\nb,2\na,3\n", "not clearly the label. Pass --label"),
        ("x,y\n1,a\n2,\n3,b\n", "is missing in 1 of the rows.*--label"),
        ("x,y\n1,a\n2,A\n3,b\n", "'A', 'a', which differ only in their case"),
        (
            "x,,d,e,label\n$1,1,01/02/2024,2024-02-30,a\n$2,2,02/02/2024,2024-02-03,b\n",
            "4 columns need a flag.*--ignore 'x'.*column 2 has no name.*--dates day-first or month-first.*1 of its 2",
        ),
    ],
    ids=["stray word", "ragged", "units", "label", "no label", "case", "all at once"],
)
def test_a_doubtful_training_file_is_refused(spark, path, text, message):
    with pytest.raises(InputError, match=message):
        train(spark, path, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.b,y\n1,no\n", "lacks columns.*'`to wn`'"),
        ("1,Oslo\n", "has 2 columns, but the training file had 3"),
        ("1,Oslo,maybe\n", "labels that training did not: 'maybe'"),
        ("1,Oslo,no\ninf,Oslo,no\n", "column 1 has 'inf'"),
        ("1 1:1\n", "is LIBSVM"),
    ],
)
def test_a_later_file_that_does_not_fit_is_refused(spark, path, text, message):
    with pytest.raises(InputError, match=message):
        like(spark, path, text)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 4}, "Upgrade"), ({"fields": []}, "damaged"), ({"fields": [{"name": "x"}]}, "damaged")],
)
def test_a_newer_or_damaged_encoding_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        FileSchema.from_json(SAVED | change)


def test_format_2_is_read_as_it_was_written():
    fields = [
        {"name": "day", "role": "date", "values": None, "order": "month-first", "zone": None},
        {"name": "y", "role": "label", "values": ["no", "yes"], "order": None, "zone": None},
    ]
    saved = SAVED | {"version": 2, "fields": fields, "in_spark": None}
    assert FileSchema.from_json(saved).to_json() == saved | {"version": 3}


def test_a_row_of_sums_is_not_taken_for_data(spark, path):
    summed = TRAIN + "6,Grand Total,no\n"
    for read in train, like:
        with pytest.raises(InputError, match="has 'Total' in one row"):
            read(spark, path, summed)
    train(spark, path, summed, categorical=["2"])
    train(spark, path, TRAIN.replace("Oslo", "Total"))
