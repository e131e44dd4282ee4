"""Numbers and dates, as people write them."""

from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fregata_py.readers import dates
from fregata_py.readers.cells import to_numbers
from fregata_py.readers.survey import profile

pytestmark = pytest.mark.versions  # They lean on pyarrow.

SPELLINGS = {
    dates.DAY_FIRST: ["%d/%m/%Y", "%d.%m.%y", "%d-%m-%Y", "%d. %m. %Y"],
    "month-first": ["%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y"],
    "year-first": [
        *("%y-%m-%d", "%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y年%m月%d日", "%Y-%b-%d"),
        *("%d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y", "%b. %dth %Y", "%A, %d %B %Y"),
    ],
}


def parsed(texts, order=dates.DAY_FIRST):
    return dates.to_times(pa.array(texts), order)[0].tolist()


@given(st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)))
def test_every_spelling_gives_the_same_time(time):
    day = datetime(*time.timetuple()[:3])
    clocks = {"": day, "T%H:%M:%S.%f": time, " %I:%M %p": time.replace(second=0, microsecond=0)}
    for order, forms in SPELLINGS.items():
        texts = [time.strftime(form + clock) for clock in clocks for form in forms]
        assert parsed(texts, order) == [each for each in clocks.values() for _ in forms]


def test_offsets_months_and_what_is_no_date():
    assert (
        parsed(["2024-01-05 09:30+01:00", "2024-01-05T03:00-0530", "2024-01-05 08:30:00 UTC"])
        == [datetime(2024, 1, 5, 8, 30)] * 3
    )
    assert parsed(["2024-03", "03/2024", "March 2024"]) == [datetime(2024, 3, 1)] * 3
    assert parsed(["2023-02-29", "2024-01-05 25:00", "5 juin 2024", "May", "10:30", "1-2"]) == [None] * 6
    cells = pa.array(["May", "10:30", "1-2", "12ABC34", "5 juin 2024", "6 juin 2024"])
    assert profile(cells, "").counts["date"] == 2


@pytest.mark.parametrize(
    ("texts", "orders"),
    [
        (["05/01/2024", "14/03/2024"], ["day-first"]),
        (["05/01/2024", "03/14/2024"], ["month-first"]),
        (["05/01/2024", "06/01/2024"], ["day-first", "month-first"]),
        (["05.01.2024", "06.01.2024"], ["day-first"]),
        (["24-01-05", "23-12-31"], ["day-first", "year-first"]),
        (["14/03/2024", "03/14/2024"], []),
        ([str(date(2024, 1, 5))], ["day-first", "month-first", "year-first"]),
        (["14102100", "14103023"], [dates.HOURS]),
    ],
)
def test_the_cells_show_their_order(texts, orders):
    assert profile(pa.array(texts), "").date_orders == orders


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]), st.sampled_from("-\u2212"))
def test_thousands_and_minus_signs(cents, marks, minus):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.-", marks + minus))
    assert to_numbers(pa.array([text]), marks[1]).tolist() == [cents / 100]


def test_a_mark_that_could_be_either_is_no_number_until_the_decimal_mark_is_known():
    cells = pa.array(["1,234", "1,234,567", "1,234.5", "12,34", "1,23,456"])
    np.testing.assert_array_equal(to_numbers(cells), [np.nan, 1234567, 1234.5, np.nan, 123456])
    np.testing.assert_array_equal(to_numbers(cells, "."), [1234, 1234567, 1234.5, np.nan, 123456])


def test_full_width_digits_are_numbers():
    full_width = str.maketrans({chr(code): chr(code + 0xFEE0) for code in range(0x21, 0x7F)})
    cells = pa.array([text.translate(full_width) for text in ("12", "-1,234.5", "12a")] + ["10²"])
    np.testing.assert_array_equal(to_numbers(cells), [12, -1234.5, np.nan, np.nan])
    assert parsed(["2024/01/05".translate(full_width)]) == [datetime(2024, 1, 5)]
