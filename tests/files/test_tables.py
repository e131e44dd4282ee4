"""Learning a table's encoding on Spark, and applying it to later files."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fregata_py.core.errors import InputError
from fregata_py.readers.encoding import Encoding
from fregata_py.readers.files import read_like, read_training
from fregata_py.readers.learning import Choices
from fregata_py.readers.lines import ORDER
from fregata_py.readers.sniffing import Dialect

TRAIN = "a.b,`to wn`,y\n1,Zürich,no\n?,Oslo,yes\n5,,yes\n0,Oslo,no\n"
ROWS = [[1, 0, 0, 1], [2, 0, 1, 0], [5, 1, 0, 0], [0, 0, 1, 0]]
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


def train(spark, path, text=None, **choices):
    if text is not None:
        path.write_text(text, encoding="utf-8")
    return read_training(spark, str(path), Dialect(), Choices(**choices), lambda note: None)


def like(spark, path, text=None, labelled=True, note=lambda note: None):
    if text is not None:
        path.write_text(text, encoding="utf-8")
    return read_like(spark, str(path), Dialect(), Encoding.from_json(SAVED), labelled, note)


def contents(frame):
    rows = frame.collect()
    return [row.features.toArray().tolist() for row in rows], [row.label for row in rows]


def test_gaps_are_filled_and_words_become_indicators(spark, path):
    frame, encoding = train(spark, path, TRAIN)
    assert contents(frame) == (ROWS, [0, 1, 1, 0])
    assert json.loads(json.dumps(encoding.to_json())) == SAVED


def test_parquet_gives_what_text_gives(spark, path):
    columns = {"a.b": [1, None, 5, 0], "`to wn`": ["Zürich", "Oslo", None, "Oslo"], "y": ["no", "yes", "yes", "no"]}
    pq.write_table(pa.table(columns), path)
    frame, encoding = train(spark, path)
    assert contents(frame) == (ROWS, [0, 1, 1, 0]) and encoding.to_json() == SAVED


def test_a_regressor_keeps_gaps_and_targets(spark, path):
    text = "0.5 a 7 1\n1.5 b 8 NA\n2.5 c 7 3\n"
    frame, _ = train(spark, path, text, label="1", ignore=["2"], categorical=["3"], target="quantity", keep_gaps=True)
    features, labels = contents(frame)
    np.testing.assert_array_equal(features, [[1, 0, 1], [0, 1, np.nan], [1, 0, 3]])
    assert labels == [0.5, 1.5, 2.5]


def test_a_later_file_is_matched_by_name(spark, path):
    notes = []
    text = "Y;more;`TO WN`;A.B\nyes.;x;Zu\u0308rich;1,5\nno;x;Rome;\n"
    assert contents(like(spark, path, text, note=notes.append)) == ([[1.5, 0, 0, 1], [2, 0, 0, 0]], [1, 0])
    assert len(notes) == 1 and "'Rome'" in notes[0]


def test_parts_without_labels_keep_their_order(spark, tmp_path):
    folder = tmp_path / "parts [1] 100%"
    folder.mkdir()
    (folder / "a.csv").write_text("`to wn`,a.b\nOslo,0\n")
    (folder / "b.csv.gz").write_bytes(gzip.compress(b"`to wn`,a.b\nOslo,1\nOslo,2\n"))
    (folder / "c.csv").write_text("".join(f"Oslo,{value}\n" for value in range(3, 200)))
    features, _ = contents(like(spark, folder, labelled=False).sort(*ORDER))
    assert [row[0] for row in features] == list(range(200))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n" + "1,a\n2,b\n" * 100 + "oops,a\n", "column 'x' has 'oops'.*--categorical"),
        ("x,y\n" + "1,a\n2,b\n" * 100 + "3\n", "line '3': the table has 2 columns"),
        ("x,y\n$1,a\n$2,b\n$1,a\n$2,b\n", r"'\$1'.*without thousands separators or units"),
        ("id,x,y\n" + "".join(f"r{row},1,{row % 2}\n" for row in range(40)), "identifier. Pass --ignore 'id'"),
        ("y,x\na,1\nb,2\na,3\n", "not clearly the label. Pass --label"),
        ("x,y\n1,a\n2,\n3,b\n", "is missing in 1 of the rows"),
        (",x,y\n0,1,a\n1,2,b\n", "column 1 has no name.*--ignore 1"),
    ],
    ids=["stray word", "ragged", "units", "identifier", "label", "no label", "index"],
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
    [({"version": 2}, "Upgrade"), ({"fields": []}, "damaged"), ({"fields": [{"name": "x"}]}, "damaged")],
)
def test_a_newer_or_damaged_encoding_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        Encoding.from_json(SAVED | change)


def test_a_row_of_sums_is_not_taken_for_data(spark, path):
    summed = TRAIN + "6,Grand Total,no\n"
    for read in train, like:
        with pytest.raises(InputError, match="one row has 'Total' in column"):
            read(spark, path, summed)
    train(spark, path, summed, categorical=["2"])
    train(spark, path, TRAIN.replace("Oslo", "Total"))
