"""Synthetic tables with every kind of column that an export reads, and the local models that are fitted on them."""

from datetime import datetime
from decimal import Decimal
from functools import cache

import numpy as np
import pyarrow as pa

from fregata_py import local

AWKWARD = "a \"b' `c` \\ ${d} %s; --é"
"""A column's name."""
AWKWARD_LEVELS = [
    *("it's", 'say "no"', "back\\slash", "\\", "'); DROP TABLE given; --", "${spark.app.name}", "%s {0} ?"),
    *("(missing)", "None", " padded ", "two\nlines", "a|b", "a|.", "|!", "x & town=Oslo", "Åre", "東京", "😀", "oslo"),
]
FEATURES = ["town", "shop", "size", "price", "is_new", "day", "at", "clock", AWKWARD, "rate", "account"]
CATEGORICAL = ["shop", "rate", "account"]
_DAY = 86_400_000_000


@cache
def table(rows=3000, is_later=False):
    """Later rows have new levels, and numbers and times on both sides of the training range."""
    random = np.random.default_rng(rows + is_later)

    def with_gaps(values, kind=None):
        return pa.array(values, kind, mask=random.random(rows) < 0.05)

    towns = random.integers(0, 25 if is_later else 20, rows)
    shops = random.integers(-2, 9 if is_later else 6, rows)
    odd = random.integers(0, len(AWKWARD_LEVELS), rows)
    size = random.normal(0, 9 if is_later else 3, rows).round(1)
    price = random.lognormal(2, 2 if is_later else 1, rows)
    is_new = random.random(rows) < 0.4
    first, last = (-900, 2000) if is_later else (-200, 700)
    days = random.integers(first, last, rows)
    microseconds = random.integers(first * _DAY, last * _DAY, rows) + 19_000 * _DAY
    clock = random.integers(first * _DAY // 100, last * _DAY // 100, rows)
    rates = random.integers(0, 4, rows)
    accounts = random.integers(0, 4 + is_later, rows)
    effects = np.random.default_rng(0).normal(size=(6, 30))
    margin = effects[0, towns] + effects[1, shops] + effects[2, odd] + effects[3, rates] + effects[4, accounts]
    margin += np.sin(size) + np.log(price) * (is_new - 0.3) + effects[5, days % 7] + days / 400 + np.sin(days / 58)
    margin += np.sin(microseconds / _DAY * 2 * np.pi) + effects[0, towns] * effects[1, shops] + clock / (5 * _DAY)
    margin = (margin - margin.mean()) / margin.std()
    noisy = margin + random.normal(0, 0.3, rows)
    return pa.table(
        {
            "town": with_gaps([f"town {each}" for each in towns]),
            "shop": with_gaps(shops),
            "size": with_gaps(np.where(random.random(rows) < 0.03, np.nan, size)),
            "price": pa.array([Decimal(f"{each:.2f}") for each in price], pa.decimal128(12, 2)),
            "is_new": with_gaps(is_new),
            "day": with_gaps(days.astype(np.int32), pa.date32()),
            "at": with_gaps(microseconds, pa.timestamp("us", "UTC")),
            "clock": with_gaps(clock, pa.timestamp("us")),
            AWKWARD: with_gaps([AWKWARD_LEVELS[each] for each in odd]),
            "rate": with_gaps(np.array([0.1, 0.25, 3, 1e-7], np.float32)[rates]),
            "account": with_gaps(2**62 + accounts),
            "exposure": random.normal(0, 0.3, rows),
            "amount": noisy,
            "count": random.poisson(np.exp(margin / 2)),
            "positive": np.exp(noisy / 2),
            "flag": np.where(noisy > 0, "yes", "no"),
            "share": (noisy > 0) * 1.0,
            "grade": np.array(["a", "b'", "c\\", "d"])[np.digitize(noisy, [-1, 0, 1])],
        }
    )


def later(rows=700):
    return table(rows, True)


def fitted(kind, label, rows=3000, offset=None, **params):
    given = table(rows)
    model = kind(**{"features_cols": FEATURES, "categorical_cols": CATEGORICAL} | params)
    return model.fit(given, given[label].to_numpy(), **({"offset": given[offset].to_numpy()} if offset else {}))


def expected(model, rows):
    """By the encoder that `transform` uses, with a column for each class or one for the prediction."""
    if hasattr(model, "classes_"):
        return model.predict_proba(rows)
    has_offset = vars(model).get("needs_offset_")
    return model.predict(rows, **({"offset": rows["offset"].to_numpy()} if has_offset else {}))[:, None]


def with_offset(rows):
    return rows.append_column("offset", rows["exposure"])


CROSSES = [["town", AWKWARD], ["size", "is_new"], ["day", "shop"], ["price", "rate", "account"], ["at", "is_new"]]
CURVE_CROSSES = [["size", "is_new"], ["size", "price"], ["price", AWKWARD, "size"], ["size", "day"]]
_FEW = {"features_cols": ["town", "size", "is_new"], "categorical_cols": []}
_GLM = local.GeneralizedLinearRegression
LINEAR = {
    "logistic": (local.LogisticRegression, "flag", {}),
    "two-class softmax": (local.SoftmaxRegression, "flag", _FEW),
    "softmax": (local.SoftmaxRegression, "grade", {"reg_param": 0.01}),
    "crosses": (local.LinearRegression, "amount", {"crosses": CROSSES, "reg_param": 0.01}),
    "curves": (local.LinearRegression, "amount", {"curve_cols": ["size", "price"]}),
    "crossed curves": (
        local.LinearRegression,
        "amount",
        {"curve_cols": ["size", "price"], "crosses": CURVE_CROSSES, "rows": 300, "max_levels": 2000},
    ),
    "times and flags as levels": (
        local.LinearRegression,
        "amount",
        {"categorical_cols": ["day", "at", "clock", "is_new", "price", "size"], "reg_param": 0.1, "rows": 300},
    ),
    "lasso": (local.LogisticRegression, "flag", {"reg_param": 0.02, "elastic_net_param": 1.0}),
    "Poisson with an offset": (_GLM, "count", {"family": "poisson", "offset": "exposure"}),
    **{
        f"{family}, {link}": (_GLM, label, _FEW | {"family": family, "link": link})
        for family, label, links in [
            ("binomial", "share", ["logit", "probit", "cloglog"]),
            ("gamma", "positive", ["inverse", "identity"]),
            ("poisson", "count", ["sqrt"]),
            ("gaussian", "positive", ["identity", "log"]),
        ]
        for link in links
    },
    "Tweedie": (_GLM, "count", _FEW | {"family": "tweedie", "variance_power": 1.5}),
}


@cache
def linear_model(name):
    kind, label, params = LINEAR[name]
    return fitted(kind, label, **params)


def rows_for(name):
    """Some training rows, later ones, and the ends of the calendar."""
    trained = table(LINEAR[name][2].get("rows", 3000))[:150]
    ends = later()[:3]
    moments = [datetime(1, 1, 2), datetime(2000, 2, 29, 23, 59, 59), datetime(9999, 12, 30, 23, 59, 59)]
    for column in "day", "at", "clock":
        cells = pa.array(moments, pa.timestamp("us")).cast(ends[column].type, safe=False)
        ends = ends.set_column(ends.column_names.index(column), column, cells)
    return with_offset(pa.concat_tables([trained, later(), ends]).combine_chunks())
