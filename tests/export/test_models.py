"""The Spark models' exports against `transform`, on columns that only Spark has, and what the exports refuse."""

from datetime import date, datetime, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.feature import StringIndexer
from pyspark.sql import Row

from deepforest_spark import RandomDecisionTreesClassifier
from deepforest_spark.local import ForestClassifier
from fregata_py import local
from fregata_py.classification import LogisticRegression, SoftmaxRegression
from fregata_py.core.errors import InputError
from fregata_py.export import record, sql
from fregata_py.regression import GeneralizedLinearRegression
from tests import engines
from tests.export import tables
from tests.frames import column

pytestmark = pytest.mark.filterwarnings("ignore")
COLUMNS = [
    "id",
    "nullif(concat('t', id % 130), 't3') as town",
    "named_struct('zone', string(id % 3), 'floor', id % 5) as address",
    "nullif(id % 7, 0) as `a.b`",
    "timestamp_seconds(id * 9999) as at",
    "log(1 + id % 2) as exposure",
    "id % 130 % 3 + id % 5 + id % 7 as count",
    "id % 130 % 3 + int(id % 7 > 3) as label",
]
FEATURES = ["town", "address", "a.b", "at"]


@pytest.fixture(scope="module")
def rows(spark):
    return spark.range(900, numPartitions=1).selectExpr(*COLUMNS)


def flat(rows):
    """With a struct's fields under names such as `a.b`."""
    return pa.Table.from_pandas(rows.toPandas().assign(at=lambda frame: frame["id"] * 9999.0)).flatten()


def test_fields_offsets_and_another_time_zone(spark, rows):
    model = GeneralizedLinearRegression(featuresCols=FEATURES, labelCol="count", family="poisson", offsetCol="exposure")
    model = model.setCrosses([["at", "address.zone"]]).setRegParam(0.01).fit(rows)
    wanted = column(model.transform(rows), "prediction")
    np.testing.assert_allclose(engines.in_onnxruntime(model.toONNX(), flat(rows))[:, 0], wanted, rtol=1e-9)
    zone = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "America/St_Johns")
    try:
        rows.createOrReplaceTempView("exported")
        found = spark.sql(f"SELECT id, {model.toSQL()} AS prediction FROM exported")
        np.testing.assert_allclose(column(found, "prediction"), wanted, rtol=1e-11)
    finally:
        spark.conf.set("spark.sql.session.timeZone", zone)
    no_offset = rows.limit(1).selectExpr(*(f"`{name}`" for name in FEATURES), "double(null) as exposure")
    assert no_offset.selectExpr(model.toSQL()).first()[0] is None


@pytest.mark.classic
def test_an_indexed_column_and_thresholds(rows):
    indexed = StringIndexer(inputCol="town", outputCol="index", handleInvalid="keep").fit(rows).transform(rows)
    model = SoftmaxRegression(featuresCols=["index", "a.b"], regParam=0.1, thresholds=[0.1, 1, 0.3, 0.2]).fit(indexed)
    scored = model.transform(indexed).selectExpr("*", f"{model.toSQL()} as found")
    assert np.array_equal(column(scored, "found"), column(scored, "prediction"))
    np.testing.assert_allclose(engines.in_onnxruntime(model.toONNX(), flat(indexed)), column(scored), atol=1e-12)
    np.testing.assert_allclose(model.predictProbability(indexed.first()), column(scored)[0], atol=1e-12)


def test_random_trees_with_flags_and_ranks(rows, tmp_path):
    RandomDecisionTreesClassifier(featuresCols=FEATURES, numTrees=5).fit(rows).save(f"{tmp_path}/model")
    model = RandomDecisionTreesClassifier._model_class.load(f"{tmp_path}/model")
    found = engines.in_onnxruntime(model.toONNX(), flat(rows))
    np.testing.assert_allclose(found, column(model.transform(rows)), atol=1e-12)
    with pytest.raises(InputError, match="toONNX"):
        model.toSQL()


def test_a_model_of_vectors(rows):
    vectors = rows.selectExpr("id", "array(id % 7 * 1d, id % 3 * 1d) as x", "label")
    model = LogisticRegression(featuresCol="x").fit(vectors)
    found = engines.in_onnxruntime(model.toONNX(), pa.Table.from_pandas(vectors.toPandas()))
    np.testing.assert_allclose(found, column(model.transform(vectors)), atol=1e-12)
    with pytest.raises(InputError, match="featuresCols"):
        model.toSQL()


def fitted_on(cells, name="odd", **params):
    return local.LogisticRegression(**params).fit(pa.table({"plain": ["a", "b"] * 30, name: cells * 30}), [0, 1] * 30)


@pytest.mark.parametrize(
    ("cells", "params", "words"),
    [
        ([["a"], ["b"]], {}, "holds arrays"),
        ([[1.0], [2.0]], {}, "holds vectors"),
        (["so good", "so bad"], {"text_cols": ["odd"]}, "holds sentences"),
        (["x" * 300, "y"], {}, "in full"),
        (["x" * 290, "y"], {"crosses": [["plain", "odd"]]}, "in full"),
    ],
)
def test_a_column_that_cannot_be_expressed_is_refused_by_name(cells, params, words):
    model = fitted_on(cells, **params)
    for export in model.to_sql, model.to_onnx:
        with pytest.raises(InputError, match=f"odd' .*{words}.*toLocal"):
            export()
    assert model.predict({"plain": "b", "odd": cells[1]}).tolist() == [1]


def test_other_refusals(monkeypatch):
    model = fitted_on(["x", "y"], "probability")
    with pytest.raises(InputError, match="'probability' has the name of the ONNX model's output"):
        model.to_onnx()
    with pytest.raises(InputError, match="'spark', 'duckdb' or 'postgresql'"):
        model.to_sql("mysql")
    with pytest.raises(InputError, match="no class 2"):
        model.to_sql(probability_of=2)
    with pytest.raises(InputError, match="63 bytes"):
        fitted_on(["x", "y"], "é" * 32).to_sql("postgresql")
    with pytest.raises(InputError, match="'plain' and 'PLAIN' are one"):
        fitted_on(["x", "y"], "PLAIN").to_sql("duckdb")
    with pytest.raises(InputError, match="'odd' is a curve"):
        fitted_on([1.0, 2.0], curve_cols=["odd"], crosses=[["odd", "odd"]])
    with pytest.raises(InputError, match="'odd' in full"):
        fitted_on([Decimal("12345678901234567.25"), Decimal("1.00")], categorical_cols=["odd"]).to_sql()
    monkeypatch.setattr(sql, "MOST_WEIGHTS", 3)
    with pytest.raises(InputError, match=r"the limit for SQL is 3\. Use toONNX"):
        model.to_sql()


def test_a_feature_that_is_called_offset_is_not_the_offset():
    random = np.random.default_rng(0)
    rows = pa.table({"offset": random.random(200), "offset_": random.random(200)})
    model = local.GeneralizedLinearRegression(family="poisson", features_cols=["offset"])
    model.fit(rows, random.poisson(2, 200), offset=rows["offset_"])
    wanted = model.predict(rows, offset=rows["offset_"])
    np.testing.assert_allclose(engines.in_duckdb(model.to_sql("duckdb"), rows), wanted)
    np.testing.assert_allclose(engines.in_onnxruntime(model.to_onnx(), rows)[:, 0], wanted)


def test_dates_as_labels_and_knots_that_nearly_touch():
    rows = pa.table({"size": [0, 1e-310, 1, 2.5] * 30})
    labels = np.array(["2024-01-01", "2024-01-01", "2024-01-02", "2024-01-03"] * 30, "datetime64[D]")
    model = local.SoftmaxRegression(curve_cols=["size"]).fit(rows, labels)
    assert engines.in_duckdb(model.to_sql("duckdb"), rows).tolist() == labels.astype(str).tolist()
    np.testing.assert_allclose(engines.in_onnxruntime(model.to_onnx(), rows), model.predict_proba(rows), atol=1e-9)


def test_a_forest_that_was_saved_without_its_levels_is_refused():
    model = ForestClassifier(num_trees=2).fit(pa.table({"town": ["a", "b"] * 30}), [0, 1] * 30)
    state = model.__getstate__()
    state["arrays"] = {name: each for name, each in state["arrays"].items() if "id_name" not in name}
    model.__setstate__(state)
    with pytest.raises(InputError, match=r"'town'.*earlier releases"):
        model.to_onnx()
    assert model.predict({"town": "b"}).tolist() == [1]


def test_names_that_the_exports_make_up_never_hide_a_column():
    random = np.random.default_rng(0)
    rows = pa.table({name: random.choice(["a", "b", "c\0d"], 200) for name in ("fregata_", "FREGATA_key", "fregata_0")})
    model = local.SoftmaxRegression(reg_param=0.01).fit(
        rows, rows["FREGATA_key"].to_numpy() + rows["fregata_"].to_numpy() > "b"
    )
    wanted = model.predict_proba(rows)
    np.testing.assert_allclose(engines.in_duckdb(model.to_sql("duckdb"), rows), wanted[:, 1], atol=1e-12)
    np.testing.assert_allclose(engines.in_onnxruntime(model.to_onnx(), rows), wanted, atol=1e-12)


CELLS = [
    *(None, float("nan"), float("inf"), 1e39, 3, 3.0, 0.25, -0.0, True, 2**62, 2.0**53, 10**40, Decimal("3.00")),
    *(
        np.float32(0.1),
        np.int64(3),
        np.str_("town 1"),
        "town 1",
        "3",
        "",
        "\ud800",
        b"3",
        [3],
        np.timedelta64(3),
        date(1971, 2, 3),
    ),
    *("1971-02-03", "1971-02-30", "2022-02-03T04:05:06Z", "2022-02-03 04:05:06.123", "2022-02-03T04:05:06+05:30"),
    *(datetime(1970, 1, 3, 4), datetime(2022, 2, 3, 4, tzinfo=timezone.utc), np.datetime64("1971-02-03")),
]


@pytest.mark.parametrize("name", tables.FEATURES)
def test_a_record_is_read_or_refused_just_as_by_the_encoder(name, monkeypatch):
    model = tables.linear_model("logistic")
    usual = tables.later()[:1].to_pylist()[0]

    def outcomes():
        for cell in CELLS:
            try:
                yield pytest.approx(model.decision_function(usual | {name: cell})[0], rel=1e-9, abs=1e-9)
            except InputError as error:
                yield str(error)

    quick = [getattr(each, "expected", each) for each in outcomes()]
    assert model.predict_proba([usual, Row(**usual)]).shape == (2, 2)
    monkeypatch.setattr(record, "rows_of", lambda encoder, given: None)
    assert quick == list(outcomes())
