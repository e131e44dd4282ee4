"""Strings that are no categories are refused, and those that are pass."""

import numpy as np
import pyarrow as pa
import pytest

from fregata_py.columns.misreadings import check_strings
from fregata_py.core.errors import InputError

pytestmark = pytest.mark.versions  # They lean on pyarrow.


def check(spell, rows, count=400):
    check_strings("c", pa.array([f"c={spell(at)}" for at in range(count)]), np.full(count, rows), np.arange(count))


@pytest.mark.parametrize(
    ("spell", "rows", "kind"),
    [
        (lambda at: at / 8, 9, "numbers"),
        (lambda at: "NA" if at == 3 else f"{at / 3:.2e}", 1, "numbers"),
        (lambda at: f"${at * 31.7:,.2f}", 2, "numbers"),
        (lambda at: f"{at},5 %", 2, "numbers"),
        (lambda at: f"{at * 1001:,}", 2, "numbers"),
        (lambda at: f"2024-01-02 10:{at // 60:02}:{at % 60:02}", 1, "times"),
        (lambda at: f"Order {at} came late, again.", 1, "sentences"),
        (lambda at: f"注文{at}はまた遅れて届きました", 1, "sentences"),
    ],
)
def test_what_is_no_category_is_refused_unless_it_has_few_values(spell, rows, kind):
    check(spell, rows, 40)
    with pytest.raises(InputError, match=f"'c' holds strings that look like {kind}.*categoricalCols"):
        check(spell, rows)


@pytest.mark.parametrize(
    ("spell", "rows"),
    [
        (lambda at: f"{at:05}", 1),
        (lambda at: at - 200, 1),
        (lambda at: f"10.0.{at // 200}.{at % 200}", 1),
        (lambda at: f"1.{at}.3", 5),
        (lambda at: f"{at * 7919:x}", 1),
        (lambda at: f"New Town{at}", 1),
        (lambda at: f"2024-{at // 28 + 1:02}-{at % 28 + 1:02}", 30),
        (lambda at: f"frozen peas, {at} g bag", 30),
    ],
)
def test_codes_and_names_that_recur_pass(spell, rows):
    assert check(spell, rows) is None
