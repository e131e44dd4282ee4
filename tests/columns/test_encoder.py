"""The encoder, with no Spark, beside pandas' own encoding of the same cells."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from functools import reduce
from itertools import pairwise
from operator import add
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fregata_py.columns import levels, zones
from fregata_py.columns.choice import Style, chosen
from fregata_py.columns.design import Design
from fregata_py.columns.encoder import Encoder
from fregata_py.columns.records import as_batch
from fregata_py.columns.terms import InputColumn
from fregata_py.columns.times import TimeCounts
from fregata_py.core.errors import InputError
from tests.solver.tables import counted

pytestmark = pytest.mark.versions  # They lean on pyarrow.

LINEAR = Style(1000)


def fitted(cells, *columns, crosses=(), style=LINEAR, parts=1):
    design = Design(list(columns), [*((at,) for at in range(len(columns))), *crosses])
    batch = as_batch(design, records(cells))
    ends = np.linspace(0, len(batch), parts + 1).astype(int)
    counts = levels.TableCounts.summed([counted(design, batch[start:stop]) for start, stop in pairwise(ends)])
    return chosen(design, counts, style, len(batch), len(batch)).encoder


def records(cells):
    return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]


def encoded(encoder, rows):
    """Each row as a dict from the names of its features."""
    found = encoder.rows(as_batch(encoder.design, records(rows) if isinstance(rows, dict) else rows))
    matrix = sparse.csr_matrix((found.values, found.indices, found.indptr), (len(found), encoder.width)).toarray()
    return [
        {name: value for name, value in zip(encoder.names.to_pylist(), row, strict=True) if value} for row in matrix
    ]


@given(
    st.lists(
        st.tuples(st.none() | st.text("aé= ", max_size=2), st.none() | st.integers(-3, 3)), min_size=1, max_size=30
    ),
    st.integers(1, 4),
)
def test_levels_numbers_and_crosses_are_those_of_pandas_in_any_partitions(rows, parts):
    cells = {"t": [each[0] for each in rows], "c": [each[1] for each in rows], "n": [each[1] for each in rows]}
    columns = InputColumn("t", "text"), InputColumn("c", "code"), InputColumn("n", "number")
    encoder = fitted(cells, *columns, crosses=[(0, 1)], parts=parts)
    table = pd.DataFrame({name: [f"{name}={'(missing)' if v is None else v}" for v in cells[name]] for name in "tc"})
    numbers = pd.Series(cells["n"], dtype=float)
    expected = pd.get_dummies(table.assign(x=table.t + " & " + table.c), prefix="", prefix_sep="", dtype=float)
    expected = expected.assign(n=numbers.fillna(numbers.mean()).fillna(0), **{"n=(missing)": numbers.isna() * 1.0})
    assert encoded(encoder, cells) == [
        pytest.approx({name: value for name, value in row.items() if value}) for row in expected.to_dict("records")
    ]
    np.testing.assert_allclose(encoder.means, expected[encoder.names.to_pylist()].mean(), atol=1e-12)
    assert encoder.names.equals(fitted(cells, *columns, crosses=[(0, 1)]).names)


def test_what_training_never_met_counts_for_nothing():
    encoder = fitted({"t": ["a", "b"], "n": [1, 5]}, InputColumn("t", "text"), InputColumn("n", "number"))
    assert encoded(encoder, {"t": ["z", None], "n": [2, None]}) == [{"n": 2}, {"n": 3}]


def test_a_code_is_one_level_whatever_its_type():
    encoder = fitted({"c": [7, 10, 2**62 + 1, 0.1]}, InputColumn("c", "code"))
    assert encoder.names.to_pylist() == ["c=7", "c=10", "c=0.1", f"c={2**62 + 1}"]
    for seven in 7, 7.0, "7", "7.0", Decimal("7.00"), np.int8(7):
        assert encoded(encoder, {"c": [seven]}) == encoded(encoder, pd.DataFrame({"C": [seven]})) == [{"c=7": 1}]
    assert encoded(encoder, pd.DataFrame({"c": np.float32([0.1, np.nan])})) == [{"c=0.1": 1}, {}]
    assert encoded(encoder, {"c": [2**62 + 1, 2**62]}) == [{f"c={2**62 + 1}": 1}, {}]


CODES = st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 2) | st.floats(-1e6, 1e6, width=32) | st.floats(-1, 1)


@given(st.lists(CODES, min_size=1, max_size=6))
def test_a_codes_level_depends_on_neither_its_spelling_nor_the_other_rows(codes):
    encoder = fitted({"c": codes}, InputColumn("c", "code"))
    alone = [encoded(encoder, {"c": [each]})[0] for each in codes]
    assert all(len(each) == 1 for each in alone)
    for form in codes, list(map(str, codes)), list(map(Decimal, codes)):
        assert encoded(encoder, {"c": form}) == alone


def test_a_code_keeps_its_level_through_wider_types_or_is_refused():
    encoder = fitted({"c": [0, 0.1, 2**60 + 1]}, InputColumn("c", "code"))
    wide = pa.array([Decimal(0), Decimal("0.1"), Decimal(2**60 + 1), None], pa.decimal128(38, 10))
    assert encoded(encoder, pa.table({"c": wide})) == [{"c=0": 1}, {"c=0.1": 1}, {f"c={2**60 + 1}": 1}, {}]
    assert encoded(encoder, {"c": [float(np.float32(0.1))]}) == [{"c=0.1": 1}]
    lists = fitted({"c": [[2**60 + 1]]}, InputColumn("c", "tokens", has_ids=True))
    for model, rows in (
        (encoder, pd.DataFrame({"c": [2**60 + 1, None]})),
        (encoder, {"c": [2.0**60]}),
        (lists, {"c": [np.array([2**60 + 1, np.nan])]}),
    ):
        with pytest.raises(InputError, match=r"as a float.*Int64"):
            encoded(model, rows)


def test_vectors_as_spark_writes_them_to_files():
    encoder = fitted({"v": [[1.0, 2.0]]}, InputColumn("v", "vector", width=2))
    cells = [{"type": 1, "values": [3.0, 4.0]}, {"type": 0, "size": 2, "indices": [1], "values": [5.0]}]
    assert encoded(encoder, {"v": cells}) == [{"v[0]": 3, "v[1]": 4}, {"v[1]": 5}]


def test_lists_maps_and_vectors():
    cells = {
        "t": [["a", "a", None], None, []],
        "m": [{"k": 2.0, "gap": None}, {}, None],
        "w": [{1: "x"}, {1: "y"}, {}],
        "v": [[1.0, 0.0], [np.nan, 1.0], None],
    }
    vector = InputColumn("v", "vector", width=2, labels={0: "age", 1: "town"}, levels={1: ["Oslo", "Rome"]})
    columns = InputColumn("t", "tokens"), InputColumn("m", "map"), InputColumn("w", "map", True, True), vector
    assert encoded(fitted(cells, *columns), cells) == [
        {"t=a": 2, "t=(missing)": 1, "m[k]": 2, "m[gap]=(missing)": 1, "w[1]=x": 1, "age": 1, "town=Oslo": 1},
        {"t=(missing)": 1, "w[1]=y": 1, "age=(missing)": 1, "town=Rome": 1},
        {"m=(missing)": 1, "town=(missing)": 1, "v=(missing)": 1},
    ]
    crossed = encoded(fitted(cells, *columns[:2], crosses=[(0, 1)]), cells)[0]
    assert (crossed["t=a & m[k]"], crossed["t=(missing) & m[gap]=(missing)"]) == (4, 1)


def test_a_time_gives_its_trend_and_calendar_however_it_is_written():
    times = pd.Series(pd.date_range("1969-12-01 00:30", periods=300, freq="1013min", tz="UTC"))
    encoder = fitted({"at": times}, InputColumn("at", "instant", zone="Asia/Tokyo")).with_time_zone("Asia/Tokyo")
    expected = [{"at": each.timestamp() / 86400, f"at weekday={each:%a}": 1, f"at hour={each:%H}": 1} for each in times]
    naive = times.dt.tz_convert("Asia/Tokyo").dt.tz_localize(None)
    zones = [each.to_pydatetime().astimezone(timezone(timedelta(hours=at % 5))) for at, each in enumerate(times)]
    for form in (
        times,
        naive,
        naive.astype(str),
        times.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        naive.dt.strftime("%Y-%m-%dT%H:%M:%S.000000001"),
        pd.Series([datetime.fromtimestamp(each.timestamp()) for each in times], dtype=object),
        pd.Series(zones, dtype=object),
    ):
        found = encoded(encoder, form.to_frame("at"))
        assert all(sum("period" in name for name in row) == 1 for row in found)
        others = [{name: value for name, value in row.items() if "period" not in name} for row in found]
        assert others == list(map(pytest.approx, expected))


def test_with_no_session_times_with_no_zone_need_one_unless_the_machine_agrees(monkeypatch):
    monkeypatch.setattr(zones, "_session_zone", lambda: "")
    monkeypatch.setattr(zones, "time", SimpleNamespace(localtime=lambda _: SimpleNamespace(tm_gmtoff=9 * 3600)))
    cells, naive = {"at": ["2024-01-01T00:00:00Z", "2024-01-03T00:00:00Z"]}, {"at": ["2024-01-02 09:00:00"]}
    with pytest.raises(InputError, match=r"trained was UTC.*with_time_zone"):
        encoded(fitted(cells, InputColumn("at", "instant")), naive)
    with pytest.warns(UserWarning, match="read in Asia/Tokyo"):
        assert encoded(fitted(cells, InputColumn("at", "instant", zone="Asia/Tokyo")), naive)[0]["at"] == 19724


def test_a_calendar_level_counts_only_once_it_has_come_round_again():
    days = [date(2024, 1, 1), date(2024, 1, 2), date(2024, 1, 8), date(2024, 2, 7), date(2025, 1, 2), None]
    cells, columns = {"d": days, "t": ["a"] * 6}, (InputColumn("d", "date"), InputColumn("t", "text"))
    encoder = fitted(cells, *columns, crosses=[(0, 1)], parts=3)
    assert encoder.names.to_pylist()[:5] == ["d", "d=(missing)", "d month=Jan", "d weekday=Mon", "d period=(earlier)"]
    assert encoded(encoder, {"d": [date(2025, 2, 3)], "t": ["a"]}) == [
        {"d": 20090, "d (days outside the periods)": 32, "d period=(later)": 1, "d weekday=Mon": 1}
        | {"t=a": 1, "d weekday=Mon & t=a": 1}
    ]
    trees = fitted({"d": list(pd.date_range("1970-01-01", periods=81).date)}, columns[0], style=Style(9, flagged=0))
    found = encoded(trees, {"d": ["1970-01-02", "1970-03-22", "1970-03-23", "1971-01-01"]})
    assert [row["d"] for row in found] == pytest.approx([2, 80, 80.08, 80.08], abs=0.01)
    assert trees.names.to_pylist() == ["d", "d weekday"]


@given(st.integers(0, 2**32), st.integers(2, 6))
def test_a_times_periods_do_not_depend_on_the_partitions(seed, parts):
    micros = np.random.default_rng(seed).integers(-(10**14), 10**14, 6000)
    whole = TimeCounts.of(micros, np.ones(6000))
    summed = reduce(add, (TimeCounts.of(each, np.ones(len(each))) for each in np.array_split(micros, parts)))
    assert (summed.periods(6000)[0], summed.repeated()) == (whole.periods(6000)[0], whole.repeated())


def test_the_rarest_levels_go_and_trees_get_their_ranks():
    cells, column = {"t": list("aaaabbbccdde"), "n": [1.0] * 11 + [None]}, InputColumn("t", "text")
    tied = [fitted(cells, column, style=Style(3), parts=parts).names.to_pylist() for parts in (1, 4)]
    assert tied[0] == tied[1] and tied[0] in (["t=a", "t=b", "t=c"], ["t=a", "t=b", "t=d"])
    with pytest.raises(ValueError, match="give no feature"):
        fitted({"t": list("abcde")}, column, style=Style(3))
    trees = fitted(cells, column, InputColumn("n", "number"), style=Style(2, flagged=2))
    found, rank = encoded(trees, {"t": list("aedcz"), "n": [0, 0, 0, 0, None]}), "t (rank of a rare level)"
    assert found[:4] == [{"t=a": 1}, {rank: 1}, {rank: 3}, {rank: 2}] and np.isnan(*found[4].values())
    coded = fitted(cells, column, style=Style(4, flagged=0))
    assert encoded(coded, {"t": list("abez")}) == [{"t": 1}, {"t": 2}, {}, {}]


def test_it_is_stored_whole():
    cells = {"é": ["a", "ü"], "n": [1.0, None], "v": [[1.0], [0.0]]}
    columns = InputColumn("é", "text"), InputColumn("n", "number"), InputColumn("v", "vector", levels={0: ["x", "y"]})
    encoder = fitted(cells, *columns, crosses=[(0, 1)])
    assert encoded(Encoder.taken_from(*encoder.stored()), cells) == encoded(encoder, cells)
    facts, arrays = encoder.stored()
    with pytest.raises(ValueError, match="do not fit"):
        Encoder.taken_from(facts, arrays | {"encoder.positions": encoder.positions + 1})


@pytest.mark.parametrize(
    ("kind", "good", "bad", "words"),
    [
        ("text", "007", 7, "takes text"),
        ("number", 1, "many", "'x'"),
        ("number", 1, np.inf, "inf"),
        ("boolean", True, 2, "booleans"),
        ("code", 1, "one", "numbers"),
        ("code", 1, [0, 1], "numbers"),
        ("date", date(2024, 1, 2), "01/02/2024", "2024-01-31"),
        ("clock", datetime(2024, 1, 2), 1704153600, "dates"),
        ("tokens", ["a"], "abc", "not a list"),
        ("map", {"a": 1}, ["abc"], "'x'"),
        ("vector", [1.0], [1.0, 2.0], "2 features"),
    ],
)
def test_a_value_of_another_kind_is_refused(kind, good, bad, words):
    encoder = fitted({"x": [good]}, InputColumn("x", kind, width=1))
    assert len(encoded(encoder, {"x": [None]})) == 1
    with pytest.raises(InputError, match=words):
        encoded(encoder, {"x": [bad]})
    with pytest.raises(InputError, match="named 'x'"):
        encoded(encoder, {"y": [good]})


@given(
    st.lists(st.tuples(st.none() | st.text("ab", max_size=2), st.none() | st.integers(-3, 3)), min_size=1), st.data()
)
def test_a_long_batch_is_encoded_by_its_distinct_cells_as_short_ones_are_by_each(rows, data):
    rows = [rows[at] for at in np.random.default_rng(data.draw(st.integers(0, 9))).integers(0, len(rows), 300)]
    texts, codes = map(list, zip(*rows, strict=True))
    cells = {"t": texts, "c": codes, "f": [None if each is None else each / 2 for each in codes]}
    columns = InputColumn("t", "text"), InputColumn("c", "code"), InputColumn("f", "code")
    long, short = (fitted(cells, *columns, crosses=[(0, 1)], parts=parts) for parts in (1, 3))
    assert long.names == short.names and np.array_equal(long.means, short.means)
    assert encoded(long, cells) == [each for at in (0, 150) for each in encoded(short, records(cells)[at : at + 150])]
