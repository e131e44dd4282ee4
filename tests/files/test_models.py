"""The commands' flags for families, losses, curves, factors, text and groups, and their export."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from deepforest_spark import cli as forest
from fregata_py.cli import actions, column_flags
from fregata_py.cli.arguments import build_parser
from fregata_py.cli.main import FREGATA
from fregata_py.core.errors import InputError
from fregata_py.readers.schema import CATEGORY, GROUP, LABEL, NUMBER, OFFSET, TEXT, WEIGHT, Field, FileSchema
from fregata_py.regression import GeneralizedLinearRegression
from tests import engines
from tests.files.test_command import facts

ROLES = {"age": NUMBER, "area": CATEGORY, "note": TEXT, "w": WEIGHT, "years": OFFSET, "who": GROUP, "claims": LABEL}
SCHEMA = FileSchema([Field(name, role) for name, role in ROLES.items()])


@pytest.fixture
def policies(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": random.integers(18, 60, 400), "area": random.choice(["town", "farm's"], 400)})
    table["years"] = np.log(random.choice([0.5, 1, 4], 400))
    table["w"] = random.integers(1, 4, 400)
    table["claims"] = random.poisson(np.exp(table.years + table.age / 40 - (table.area == "town")))
    table.to_csv(tmp_path / "policies.csv", index=False)
    return table


def estimator_of(program, line, numeric=True):
    args = build_parser(program).parse_args(["train", "data", *line.split()])
    return program.estimator(args, numeric), column_flags.params(args, SCHEMA)


@pytest.mark.parametrize(
    ("program", "line", "kind", "params"),
    [
        (FREGATA, "--family tweedie --link log", "GeneralizedLinearRegression", {"variancePower": 1.5, "link": "log"}),
        (FREGATA, "--offset years", "GeneralizedLinearRegression", {"family": "gaussian"}),
        (FREGATA, "--factors 4 --family Poisson --group who", "FMRegressor", {"factorSize": 4, "family": "poisson"}),
        (forest.DEEP_FOREST, "--loss quantile --quantile 0.9", "DeepForestRegressor", {"quantile": 0.9}),
    ],
)
def test_flags_choose_the_estimator(program, line, kind, params):
    estimator, _ = estimator_of(program, line)
    assert type(estimator).__name__ == kind
    assert {name: estimator.getOrDefault(name) for name in params} == params


def test_flags_name_columns_in_any_case_or_by_number():
    assert estimator_of(FREGATA, "--curves AGE --falling 1 --cross area,note")[1] == {
        "featuresCols": ["age", "area", "note"],
        "categoricalCols": ["area"],
        "textCols": ["note"],
        "curveCols": ["age"],
        "crosses": [["area", "note"]],
        "monotone": {"age": -1},
        "weightCol": "w",
        "offsetCol": "years",
        "groupCol": "who",
        "labelCol": "claims",
    }


@pytest.mark.parametrize(
    ("program", "line", "message"),
    [
        (FREGATA, "--factors 2 --reg-param 0", "--reg-param does not go with --factors"),
        (FREGATA, "--group who", "Add --factors"),
        (FREGATA, "--variance-power 1.2", "is for --family tweedie"),
        (FREGATA, "--cross age", "two columns or more"),
        (FREGATA, "--cross age,claims", "'claims' is not among the table's features"),
        (FREGATA, "--rising age --falling age", "in --rising and in --falling"),
        (forest.DEEP_FOREST, "--quantile 0.9", "is for --loss quantile"),
    ],
)
def test_flags_that_would_be_passed_over_are_refused(program, line, message):
    with pytest.raises(InputError, match=message):
        estimator_of(program, line)


def test_a_glm_is_that_of_python_and_its_exports_predict_the_same(spark, fregata, policies, tmp_path):
    data, model = tmp_path / "policies.csv", tmp_path / "model"
    flags = "--label claims --family poisson --offset years --weight w --curves age --rising age"
    assert "training mean deviance" in facts(fregata("train", data, *flags.split(), "--model", model))
    policies[["years", "area", "age"]].to_csv(data, index=False)
    predicted = np.array(fregata("predict", data, "--model", model).split()[1:], float)

    params = {"offsetCol": "years", "weightCol": "w", "curveCols": ["age"], "monotone": {"age": 1}}
    peer = GeneralizedLinearRegression(featuresCols=["age", "area"], family="poisson", labelCol="claims", **params)
    np.testing.assert_allclose(predicted, peer.fit(spark.createDataFrame(policies)).toLocal().predict(policies), 1e-3)

    expression = fregata("export", "--model", model, "--format", "sql", "--dialect", "duckdb")
    np.testing.assert_allclose(duckdb.sql(f"SELECT {expression} AS y FROM policies").df().y, predicted, rtol=1e-9)

    onnxruntime = pytest.importorskip("onnxruntime")
    fregata("export", "--model", model, "--format", "onnx", "--output", tmp_path / "model.onnx")
    inputs = {name: policies[[name]].to_numpy(float) for name in ("age", "years")} | {"area": policies[["area"]].values}
    (found,) = onnxruntime.InferenceSession(str(tmp_path / "model.onnx")).run(["prediction"], inputs)
    np.testing.assert_allclose(found.ravel(), predicted, rtol=1e-5)


@pytest.mark.slow
def test_factors_learn_from_text_and_a_large_file_is_measured_on_a_sample(spark, fregata, tmp_path, monkeypatch):
    monkeypatch.setattr(actions, "_MOST_MEASURED_ROWS", 100)
    monkeypatch.setattr(actions, "_SAMPLED_ROWS", 100)
    counted = []
    measure = actions._measure
    monkeypatch.setattr(actions, "_measure", lambda *args: (counted.append(args[1].count()), measure(*args)))
    rows = (f"{at // 3},item {at} was {'good' if at < 200 else 'bad'},{at < 200}\n" for at in range(400))
    (tmp_path / "data").write_text("who,review,label\n" + "".join(rows))
    trained = facts(fregata("train", tmp_path / "data", "--text", "review", "--factors", 2, "--group", "who"))
    assert (trained["rows"], trained["training AUC"]) == ("400", "1.0000")
    assert 70 < counted[0] < 130


@pytest.mark.slow
def test_a_forest_learns_rates_by_group_and_its_export_predicts_the_same(spark, policies, tmp_path, capsys):
    def run(*args):
        assert forest.main(list(map(str, args))) == 0
        return capsys.readouterr().out

    data, model = tmp_path / "policies.csv", tmp_path / "model"
    policies.assign(who=policies.index // 4).to_csv(data, index=False)
    flags = "--label claims --loss poisson --offset years --group who --ignore w --trees 8"
    assert facts(run("train", data, *flags.split(), "--model", model))["features"] == "2"
    predicted = np.array(run("predict", data, "--model", model).split()[1:], float)
    true_means = np.exp(policies.years + policies.age / 40 - (policies.area == "town"))
    assert np.corrcoef(predicted, true_means)[0, 1] > 0.95

    run("export", "--model", model, "--format", "onnx", "--output", tmp_path / "model.onnx")
    found = engines.in_onnxruntime(pytest.importorskip("onnx").load(tmp_path / "model.onnx"), pa.table(policies))
    np.testing.assert_allclose(found.ravel(), predicted, rtol=1e-9)
