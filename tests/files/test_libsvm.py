"""The LIBSVM parser against its slow twin, and `read_libsvm` on Spark."""

import gzip
import math
import re

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark.ml.linalg import Vectors

from fregata_py.core.errors import InputError
from fregata_py.core.rows import OPEN_WIDTH
from fregata_py.io import read_libsvm
from fregata_py.readers import lines
from fregata_py.readers.libsvm import recognise
from fregata_py.readers.libsvm_parser import Rules, parse


def parsed(texts, **rules):
    rows = parse(pa.array(texts, pa.string()), Rules(**rules))
    pairs = list(zip(rows.indices.tolist(), rows.values.tolist(), strict=True))
    return [(label, pairs[rows.indptr[at] : rows.indptr[at + 1]]) for at, label in enumerate(rows.labels.tolist())]


def slowly_parsed(texts):
    def finite(text):
        if not math.isfinite(float(text)):
            raise ValueError(text)
        return float(text)

    rows = []
    for tokens in filter(None, (text.partition("#")[0].split() for text in texts)):
        pairs = [token.split(":") for token in tokens[1:] if not token.startswith("qid:")]
        row = {int(index) - 1: finite(value) for index, value in pairs if index.isdigit()}
        if len(row) < len(pairs) or not all(0 <= index < 2**31 - 1 for index in row):
            raise ValueError(tokens)
        rows.append((finite(tokens[0]), sorted(row.items())))
    return rows


NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
ROWS = st.lists(st.tuples(NUMBERS, st.dictionaries(st.integers(0, 2**31 - 2), NUMBERS, max_size=5)), max_size=6)


@given(ROWS, st.booleans(), st.sampled_from([" ", "\t", "  "]), st.sampled_from(["", " ", "\r", " # 1:2"]))
def test_written_rows_come_back(rows, zero_based, space, end):
    texts = ["# about", ""]
    for label, row in rows:
        pairs = [f"{index + (not zero_based)}:{value!r}" for index, value in row.items()]
        texts += [space.join([f"{label:+}", "qid:3", *pairs]) + end, space]
    assert parsed(texts, zero_based=zero_based) == [(label, sorted(row.items())) for label, row in rows]


PIECES = [
    "1",
    "2",
    "0",
    " 3:1",
    " 2:.5",
    " 10:",
    ":",
    " ",
    "-",
    "+",
    ".",
    "e",
    "e999",
    "nan",
    "#",
    "qid:",
    "é",
    "9" * 19,
]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=5).map(lambda parts: "1" + "".join(parts)), max_size=20))
def test_damaged_lines_are_read_or_refused_as_the_slow_parser_does(texts):
    for text in texts:
        try:
            expected = slowly_parsed([text])
        except ValueError:
            with pytest.raises(lines.BadLine) as caught:
                parsed(["", "1 1:1", text])
            assert caught.value.row == 2
        else:
            assert parsed([text]) == expected


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("1 0:1", "zeroBased=True"),
        ("1 5:1 2:1 5:2", "index 5 is repeated"),
        ("1 2:1:3", "'2:1:3' is not of the form"),
        ("1 -2:1", "'-2:1' is not of the form"),
        ("1 2:inf", "value in '2:inf'"),
        ("1 2:1,5", "value in '2:1,5'"),
        ("nan 2:1", "label 'nan'"),
        ("2:1 3:1", "label '2:1'"),
        ("1 18446744073709551616:1", "does not fit in 64 bits"),
        ("1 10:1", "numFeatures=9"),
    ],
)
def test_each_fault_is_named(text, reason):
    with pytest.raises(lines.BadLine, match=re.escape(reason)):
        parsed([text], width=9)


def test_labels_are_optional_for_predictions():
    (first, pairs), second = parsed(["3:1 1:2", "1 2:5"], needs_labels=False)
    assert math.isnan(first) and pairs == [(0, 2), (2, 1)] and second == (1, [(1, 5)])


def test_long_batches_are_cut_and_long_lines_refused(monkeypatch):
    monkeypatch.setattr(lines, "PIECE_BYTES", 10)
    batch = pa.RecordBatch.from_pydict({lines.LINE: [b"1234", b"1234", b"x" * 30, b"", b"1"]})
    assert [len(piece) for piece in lines.pieces([batch])] == [2, 3]
    with pytest.raises(lines.BadLine, match="longer than"):
        lines.decode(batch[lines.LINE], 20)


def test_libsvm_is_told_from_tables():
    assert recognise([b"# about", b"-1", b"+1 qid:2 3:1 4:1e-3", b"1 3:x oops"])
    assert not recognise([b"when,y", b"2020-01-01 12:30,1", b"2020-01-01 12:31,0"])
    assert not recognise([b"1 2 3", b"4 5 6"])


def test_a_folder_of_untidy_parts_reads_as_the_clean_file(spark, tmp_path):
    folder = tmp_path / "parts [1] {é} 100%"
    folder.mkdir()
    (folder / "a").write_bytes(b"\xef\xbb\xbf# about\r\n+1\t4:2 1:.5 \r\n\r\n-1\r\n")
    (folder / "b.gz").write_bytes(gzip.compress(b"2 qid:7 2:1e2 # note"))
    (folder / "_SUCCESS").write_text("not data")
    frame = read_libsvm(spark, folder)
    assert frame.schema["features"].metadata == {OPEN_WIDTH: True}
    assert frame.columns == ["label", "features"]
    assert {row.label: row.features for row in frame.collect()} == {
        1: Vectors.sparse(4, {0: 0.5, 3: 2}),
        -1: Vectors.sparse(4, {}),
        2: Vectors.sparse(4, {1: 100}),
    }


def test_a_given_width_is_exact(spark, tmp_path):
    (tmp_path / "data").write_text("1 0:3 2:1\n")
    frame = read_libsvm(spark, tmp_path / "data", numFeatures=5, zeroBased=True)
    assert frame.schema["features"].metadata == {}
    assert frame.collect()[0].features == Vectors.sparse(5, {0: 3, 2: 1})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a b", b"1 1:1\n" * 30_000 + b"1 0:1 2:1\n" + b"1 1:1\n" * 30_000, "a b, line '1 0:1 2:1': .*zeroBased=True"),
        ("latin", b"1 1:1 # caf\xe9\n", "not UTF-8"),
        ("empty", b"", "no data rows"),
        ("cut.gz", gzip.compress(b"1 1:1\n" * 1000)[:-12], "damaged"),
        ("absent", None, "does not exist"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gives_one_line_at_the_call(spark, tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message) as caught:
        read_libsvm(spark, tmp_path / name)
    assert str(caught.value).startswith(str(tmp_path / name)) and "\n" not in str(caught.value)


@pytest.mark.parametrize("width", [0, 2.5, True, 2**31])
def test_a_bad_width_is_refused(width):
    with pytest.raises(InputError, match="numFeatures"):
        read_libsvm(None, "data", numFeatures=width)
