"""Tables of effects beside statsmodels and pandas, and models of raw frames."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
from sklearn.model_selection import cross_val_score

from fregata_py.local import GeneralizedLinearRegression, LinearRegression, LogisticRegression, SoftmaxRegression


def policies(count=20_000, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"age": rng.uniform(18, 90, count), "area": rng.choice(list("abc"), count, p=[0.2, 0.5, 0.3])})
    years = rng.uniform(0.1, 1, count)
    return rows, rng.poisson(years * np.exp(true_age(rows.age) + 0.4 * (rows.area == "c"))), years


def true_age(ages):
    return np.exp((18 - ages) / 8) - 1


def test_relativities_are_statsmodels_treatment_contrasts():
    rows, claims, years = policies()
    formula, data = "claims ~ C(area, Treatment('b')) + age", rows.assign(claims=claims)
    oracle = sm.formula.glm(formula, data, family=sm.families.Poisson(), exposure=years).fit()
    model = GeneralizedLinearRegression(family="poisson", reg_param=0.0).fit(rows, claims, offset=np.log(years))
    table = pickle.loads(pickle.dumps(model)).effects(level=0.9).set_index("level")
    expected = np.exp(np.column_stack([oracle.params, oracle.conf_int(0.1)]))[1:]
    np.testing.assert_allclose(table.loc[["a", "c", "(per unit)"], "relativity":"relativityUpper"], expected, rtol=1e-4)
    assert table.loc["b", ["isBase", "relativity", "lower", "upper"]].tolist() == [True, 1, 0, 0]
    totals = data.assign(years=years, expected=oracle.mu).groupby("area").sum()
    np.testing.assert_allclose(table.exposure[1:], totals.years)
    rates = model.effects(rows, claims, offset=np.log(years), columns=["area"])[["actual", "expected"]]
    np.testing.assert_allclose(rates, totals[["claims", "expected"]].div(totals.years, axis=0), rtol=1e-5)


def test_a_curves_intervals_cover_the_truth():
    covered = []
    for seed in range(8):
        rows, claims, years = policies(seed=seed)
        model = GeneralizedLinearRegression(family="poisson", curve_cols=["age"]).fit(
            rows, claims, offset=np.log(years)
        )
        curve = model.effects(columns=["age"]).dropna(subset="value")
        truth = true_age(curve.value) - true_age(curve.value[curve.isBase].item())
        covered.append(truth.between(curve.lower, curve.upper).mean())
        assert curve.exposure.sum() == pytest.approx(years.sum()) and (curve.upper - curve.lower).median() < 0.45
    assert np.mean(covered) > 0.9


def mixed_frame(count=600):
    rng = np.random.default_rng(0)
    columns = {
        "$x$": rng.normal(size=count),
        "y": np.where(rng.random(count) < 0.1, np.nan, rng.lognormal(0, 2, count)),
        "town": rng.choice(["a=b", "_c", None], count),
        "shop": pd.Categorical(rng.integers(3, size=count)),
        "new": rng.random(count) < 0.5,
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(60, size=count), "D"),
        "tags": [["a", "b"][: at % 3] for at in range(count)],
        "who": [{"age": at % 50, "home": {"zone": f"z{at % 2}"}} for at in range(count)],
        "note": rng.choice(["not good", "Good!", "good, not bad"], count),
    }
    return pd.DataFrame(columns), rng


def test_a_raw_frame_is_fitted_explained_and_drawn(tmp_path):
    rows, rng = mixed_frame()
    labels = (rows.town.isna() + (rows.shop == 1) * 1 + (rows.note == "not good") + rng.normal(0, 0.1, len(rows))) > 0.5
    params = {
        "curve_cols": ["$x$", "y"],
        "text_cols": ["note"],
        "crosses": [["$x$", "y"], ["town", "y"], ["town", "shop"]],
    }
    model = LogisticRegression(**params).fit(rows, labels)
    assert cross_val_score(model, rows, labels, cv=3).min() > 0.97
    arrow = LogisticRegression(**params, categorical_cols=["shop"]).fit(pa.Table.from_pandas(rows), labels)
    np.testing.assert_allclose(arrow.predict_proba(rows), model.predict_proba(rows), atol=1e-6)

    parts = pd.DataFrame(model.contributions(rows))
    np.testing.assert_allclose(parts.sum(axis=1), model.decision_function(rows))
    assert {"who.age", "who.home.zone", "town & y"} < set(parts) and np.abs(parts.mean()[:-1]).max() < 1e-6
    table = model.effects(rows, labels)
    found = set(zip(table.column, table.level, strict=True))
    assert {
        ("town", "a=b"),
        ("note", "not good"),
        ("day weekday", "Mon"),
        ("town & y", "town=_c"),
        ("new", "true"),
    } < found
    titles = {axes.get_title() for axes in model.plot(tmp_path / "effects.png", X=rows, y=labels).axes}
    assert {"note", "town: actual and expected"} < titles and (tmp_path / "effects.png").stat().st_size > 10_000
    crosses = model.plot(columns=["$x$ & y", "town & y", "y"])
    assert {"$x$ & y", "town & y", "y"} <= {axes.get_title() for axes in crosses.axes}


def test_a_matrix_has_contributions_too():
    x = pd.DataFrame(np.random.default_rng(0).normal(3, 1, (300, 2)), columns=["a", "b"])
    parts = pd.DataFrame(LinearRegression(reg_param=0.0).fit(x, 2 * x.a - x.b).contributions(x))
    np.testing.assert_allclose(parts[["a", "b"]], (x - x.mean()) * [2, -1], atol=1e-8)
    model = SoftmaxRegression().fit(x.to_numpy(), x.a.round().clip(2, 4))
    (row,) = model.contributions(x.to_numpy()[:1])
    np.testing.assert_allclose(np.sum(list(row.values()), axis=0), model.decision_function(x.to_numpy()[:1])[0])


def test_a_segment_may_have_empty_columns_and_bands():
    rows = pd.DataFrame({"band": pd.cut(np.arange(40), 2), "note": np.nan, "town": np.nan, "size": None})
    model = LinearRegression(text_cols=["note"], curve_cols=["size"]).fit(rows, np.arange(40) // 20)
    np.testing.assert_allclose(model.predict(rows.assign(note="a b", town="c", size=2))[[0, -1]], [0, 1], atol=1e-6)


def test_a_label_among_the_features_is_refused():
    rows = pd.DataFrame({"x": range(9), "y": range(9)})
    with pytest.raises(ValueError, match="'y' is y"):
        LinearRegression().fit(rows, rows.y)
