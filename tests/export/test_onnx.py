"""Forests and factors in onnxruntime, and the form of every ONNX model."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from deepforest_spark.local import ForestClassifier, ForestRegressor
from deepforest_spark.trees.linear import LinearVoter
from fregata_py import local
from fregata_py.core.errors import InputError
from tests import engines
from tests.export import tables

onnx = pytest.importorskip("onnx")  # The environments of older Spark versions have none.
pytestmark = pytest.mark.filterwarnings("ignore")
SMALL = {"num_trees": 8, "rows": 1500, "max_layers": 3}
FORESTS = {
    "two classes": (ForestClassifier, "flag", SMALL),
    "four classes": (ForestClassifier, "grade", SMALL),
    "squared error": (ForestRegressor, "amount", SMALL),
    "Poisson with an offset": (ForestRegressor, "count", SMALL | {"loss": "poisson", "offset": "exposure"}),
    "quantile with an offset": (ForestRegressor, "amount", SMALL | {"loss": "absolute", "offset": "exposure"}),
}


def check(model, rows):
    found = engines.in_onnxruntime(model.to_onnx(), rows)
    np.testing.assert_allclose(found, tables.expected(model, rows), rtol=1e-9, atol=1e-9)


def check_matrix(model, x):
    (found,) = engines.onnx_session(model.to_onnx()).run(None, {"features": x})
    np.testing.assert_allclose(found, tables.expected(model, x), rtol=1e-9, atol=1e-9)


def stacked(model):
    """With a second layer that splits on the first one's class vectors, whether or not the fit kept one.

    It is the first layer again, with its splits on the last features moved to the class vectors.
    """
    stack = model._scorer
    first, layout = stack.layers[0], stack.bins.layout
    forests = []
    for member in first.forests:
        if not isinstance(member, LinearVoter):
            nodes = member.nodes.copy()
            moved = np.flatnonzero((nodes[:, 1] >= 0) & (nodes[:, 0] >= 0))[::2]
            columns = layout.dense + np.arange(len(moved)) % (len(first.forests) * stack.targets.outputs)
            nodes[moved, 0] = columns << 9 | nodes[moved, 0] & 511
            member = replace(member, nodes=nodes)
        forests.append(member)
    model._fitted = replace(stack, layers=[first, replace(first, forests=forests, carry=0.25)], floor=0.5)
    return model


@pytest.mark.parametrize("name", FORESTS)
def test_a_forest(name):
    kind, label, params = FORESTS[name]
    model = pickle.loads(pickle.dumps(tables.fitted(kind, label, **params)))
    rows = tables.with_offset(pa.concat_tables([tables.table(1500)[:100], tables.later()]))
    check(model, rows)
    check(stacked(model), rows)
    one = rows[:1].to_pylist()[0]
    np.testing.assert_allclose(
        model._means(one), model._means(rows)[:1], rtol=1e-12, err_msg="a record is encoded as a table is"
    )


def test_a_forest_with_many_levels_and_a_linear_member():
    random = np.random.default_rng(0)
    users, items = random.integers(0, 400, (2, 12_000))
    tastes = random.normal(size=(2, 400, 2))
    y = np.einsum("rf,rf->r", tastes[0, users], tastes[1, items]) + tastes[0, users, 0] + tastes[1, items, 1]
    rows = pa.table({"user": users.astype(str), "item": items.astype(str)})
    model = ForestRegressor(num_trees=4).fit(rows[:11_000], y[:11_000])
    members = [each for layer in model._scorer.layers for each in layer.forests]
    assert any(isinstance(each, LinearVoter) and each.vectors.any() for each in members)
    check(model, rows[10_500:])


def test_a_forest_with_wild_labels():
    random = np.random.default_rng(1)
    x = random.normal(size=(1200, 3))
    y = np.where(x[:, 0] > 2.2, 1e9 * x[:, 1], x[:, 2])
    model = ForestRegressor(num_trees=8).fit(x[:1000], y[:1000])
    assert model._scorer.targets.has_wild_means
    check_matrix(model, x)
    check_matrix(stacked(model), x)


def test_a_forest_of_wide_sparse_rows_with_gaps():
    x = sparse.random(900, 400, 0.02, random_state=0, data_rvs=np.random.default_rng(0).standard_normal).toarray()
    y = x[:, :40].sum(axis=1) > 0
    x[::7, 3] = np.nan
    model = ForestClassifier(num_trees=8).fit(x[:700], y[:700])
    assert model._scorer.bins.layout.sparse
    check_matrix(model, x)
    check_matrix(stacked(model), x)


@pytest.mark.parametrize(
    ("kind", "label", "params"),
    [(local.FMClassifier, "flag", {}), (local.FMRegressor, "count", {"family": "poisson", "offset": "exposure"})],
)
def test_factors(kind, label, params):
    model = tables.fitted(
        kind, label, rows=20_000, features_cols=["town", "shop", "price", "is_new"], categorical_cols=["shop"], **params
    )
    assert model.factors_.any()
    check(model, tables.with_offset(tables.later()))
    with pytest.raises(InputError, match="toONNX"):
        model.to_sql()


def test_factors_of_a_matrix():
    x = np.random.default_rng(0).normal(size=(2000, 3))
    model = local.FMRegressor().fit(x, x[:, 0] * x[:, 1])
    assert model.factors_.any()
    check_matrix(model, x)


def test_the_model_is_standard_and_describes_itself():
    exported = tables.linear_model("softmax").to_onnx()
    onnx.checker.check_model(exported, full_check=True)
    assert {each.domain for each in exported.opset_import} == {"", "ai.onnx.ml"}
    assert json.loads(exported.metadata_props[0].value) == ["a", "b'", "c\\", "d"]
    session = engines.onnx_session(exported)
    assert [(each.name, each.shape) for each in session.get_inputs()] == [(name, ["n", 1]) for name in tables.FEATURES]
    assert [(each.name, each.shape) for each in session.get_outputs()] == [("probability", ["n", 4])]
    texts = {each.name for each in session.get_inputs() if each.type == "tensor(string)"}
    assert texts == {"town", tables.AWKWARD, "account"}


@pytest.mark.parametrize("count", [0, 1, 256, 257])
def test_any_number_of_rows(count):
    model, rows = tables.linear_model("softmax"), tables.later()[:count]
    found = engines.in_onnxruntime(model.to_onnx(), rows)
    np.testing.assert_allclose(found, model.predict_proba(tables.later())[:count], atol=1e-12)


def test_a_gap_in_text_is_the_chosen_string_or_pythons_own():
    model = local.LinearRegression().fit(pa.table({"a": ["x", "", None] * 50}), [1, 2, 5] * 50)
    with pytest.raises(InputError, match=r"'a' has the level ''.*missing="):
        model.to_onnx()
    cells = np.array([["x"], [""], ["?"], [None], [np.nan]], object)
    (found,) = engines.onnx_session(model.to_onnx(missing="?")).run(["prediction"], {"a": cells})
    np.testing.assert_allclose(found[:, 0], [1, 2, 5, 5, 5], atol=1e-2)
