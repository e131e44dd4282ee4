"""Every export of every linear model gives what the encoder and the scorer give."""

import numpy as np
import pytest

from fregata_py.export import record
from tests import engines
from tests.export import tables

pytestmark = pytest.mark.filterwarnings("ignore")
ON_EVERY_VERSION = "softmax", "crossed curves", "binomial, probit"
every_model = pytest.mark.parametrize("name", tables.LINEAR)


@pytest.fixture(scope="module")
def postgres():
    if not engines.postgres_programs():
        pytest.skip("needs a PostgreSQL server")
    with engines.postgres() as connection:
        yield connection


def check_sql(name, dialect, run):
    model, rows = tables.linear_model(name), tables.rows_for(name)
    wanted = tables.expected(model, rows)
    found = run(model.to_sql(dialect), rows)
    if wanted.shape[1] <= 2:
        np.testing.assert_allclose(found, wanted[:, -1], rtol=1e-11, atol=1e-11)
    else:
        np.testing.assert_array_equal(found, model.predict(rows))
        np.testing.assert_allclose(run(model.to_sql(dialect, model.classes_[2]), rows), wanted[:, 2], atol=1e-11)


@every_model
def test_duckdb(name):
    check_sql(name, "duckdb", engines.in_duckdb)


@every_model
def test_postgresql(name, postgres):
    check_sql(name, "postgresql", lambda expression, rows: engines.in_postgres(postgres, expression, rows))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.versions] * (name in ON_EVERY_VERSION)) for name in tables.LINEAR]
)
def test_spark(name, spark, tmp_path):
    check_sql(name, "spark", lambda expression, rows: engines.in_spark(spark, expression, rows, tmp_path))


@every_model
def test_onnxruntime(name):
    model, rows = tables.linear_model(name), tables.rows_for(name)
    found = engines.in_onnxruntime(model.to_onnx(), rows)
    np.testing.assert_allclose(found, tables.expected(model, rows), rtol=1e-9, atol=1e-9)


@every_model
def test_one_record(name):
    model, rows = tables.linear_model(name), tables.rows_for(name)
    encoder = model._encoder
    found = [record.rows_of(encoder, each) for each in rows.to_pylist()]
    assert None not in found
    margins = [model._scorer.state.margins(each)[0] for each in found]
    np.testing.assert_allclose(margins, model._apply(rows, model._scorer.state.margins), rtol=1e-11, atol=1e-11)
