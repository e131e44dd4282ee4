"""The `fregata` command, mostly in this process, where it shares the tests' Spark session."""

import csv
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from fregata_py.classification import LogisticRegression
from fregata_py.cli.arguments import build_parser
from fregata_py.cli.main import FREGATA, main
from fregata_py.cli.session import settings
from fregata_py.readers.files import DataFile
from fregata_py.readers.sniffing import Dialect
from fregata_py.regression import LinearRegressionModel

LIBSVM = "-1 0:1 2:1\n+1 1:1 2:1\n" * 20


def facts(out):
    return dict(line.split(": ", 1) for line in out.splitlines())


@pytest.mark.versions
def test_a_table_is_trained_on_predicted_and_evaluated(spark, fregata, tmp_path):
    random = np.random.default_rng(0)
    sizes, towns = random.normal(size=300), random.choice(["Oslo", "Rome"], 300)
    truth = sizes + (towns == "Rome") + random.normal(scale=0.5, size=300) > 0.5
    labels = np.where(truth, "sold, it's ${gone}", "kept")
    data, bare, model, output = (tmp_path / name for name in ("data.csv", "bare.csv", "model", "out.csv"))
    rows = list(zip(sizes, towns, labels, strict=True))
    data.write_text("size,town,fate\n" + "".join(f'{size},{town},"{label}"\n' for size, town, label in rows))
    bare.write_text("Town;Size\n" + "".join(f"{town};{size}\n" for size, town, _ in rows))

    trained = facts(fregata("train", data, "--test", data, "--model", model, "--passes", 3, "--partitions", 1))
    assert (trained["rows"], trained["features"], trained["partitions"]) == ("300", "3", "1")
    fregata("predict", bare, "--model", model, "--output", output)
    header, *predicted = csv.reader(output.read_text().splitlines())
    assert header == ["prediction", "probability_kept", "probability_sold, it's ${gone}"]

    bare.write_text("town,size\n,\n" + "".join(f"{town},{size}\n" for size, town, _ in rows[:2]))
    assert list(csv.reader(fregata("predict", bare, "--model", model).splitlines()))[2:] == predicted[:2]

    chances = [float(row[2]) for row in predicted]
    measured = facts(fregata("evaluate", data, "--model", model))
    expected = {
        "AUC": roc_auc_score(truth, chances),
        "accuracy": accuracy_score(labels, [row[0] for row in predicted]),
        "log-loss": log_loss(truth, chances),
    }
    assert expected["AUC"] > 0.9
    for name, value in expected.items():
        assert float(measured[name]) == float(trained[f"test {name}"]) == pytest.approx(value, abs=1e-3)


def test_a_trend_in_a_date_goes_on_and_the_model_serves_in_python(spark, fregata, tmp_path):
    days, noise = pd.date_range("2024-01-01", periods=130).repeat(5), np.random.default_rng(0).normal(0, 0.3, 650)
    table = pd.DataFrame({"day": days, "prediction": np.arange(650) % 7, "label": np.arange(650) // 5 / 10 + noise})
    early, late, model = tmp_path / "early.csv", tmp_path / "late.csv", tmp_path / "model"
    table[:500].to_csv(early, date_format="%d/%m/%Y")
    table[500:].to_csv(late, date_format="%b %d, %Y", index=False)
    assert float(facts(fregata("train", early, "--test", late, "--model", model))["test RMSE"]) < 0.35
    assert LinearRegressionModel.load(str(model)).coefficientTable.set_index("feature").coefficient[
        "day"
    ] == pytest.approx(0.1, rel=0.05)


def test_a_model_from_python_scores_files_and_its_labels_stay_text_in_a_spreadsheet(spark, fregata, tmp_path):
    labels = "element_at(array('=1+1', '-2', '@x'), int(id % 3) + 1) as label"
    rows = spark.range(90).selectExpr(
        "id % 3 as code", "id % 2 = 0 as flag", "timestamp_seconds(id * 9999) as at", labels
    )
    model = LogisticRegression(featuresCols=["code", "flag", "at"], categoricalCols=["code"]).fit(rows)
    model.save(str(tmp_path / "model"))
    rows.coalesce(1).write.parquet(str(tmp_path / "rows.parquet"))
    rows.coalesce(1).write.csv(str(tmp_path / "rows.csv"), header=True)
    from_text, from_parquet = (
        fregata("predict", tmp_path / name, "--model", tmp_path / "model") for name in ("rows.csv", "rows.parquet")
    )
    assert from_text == from_parquet and [line.split(",")[0] for line in from_text.split()[1:4]] == [
        "'=1+1",
        "-2",
        "'@x",
    ]


def test_libsvm_keeps_its_base_and_labels_at_any_width(spark, fregata, tmp_path):
    data, later, model = tmp_path / "data", tmp_path / "later", tmp_path / "model"
    data.write_text(LIBSVM)
    later.write_text("1:1 9:1\n0:1\n")
    assert facts(fregata("train", data, "--zero-based", "--model", model, "--passes", 1))["classes"] == "2 ('-1', '1')"
    out = fregata("predict", later, "--model", model)
    assert [line.split(",")[0] for line in out.splitlines()] == ["prediction", "1", "-1"]


@pytest.mark.versions
def test_parquet_vectors_give_a_folder_of_predictions(spark, fregata, tmp_path):
    data, model, output = tmp_path / "data", tmp_path / "model", tmp_path / "out"
    rows = [(Vectors.sparse(3, {at: 1.0}), name) for at, name in enumerate("abc")] * 10
    spark.createDataFrame(rows, ["the.vector", "label"]).coalesce(1).write.parquet(str(data))
    trained = facts(fregata("train", data, "--model", model, "--passes", 1))
    assert trained["training accuracy"] == "1.0000" and "training AUC" not in trained
    fregata("predict", data, "--model", model, "--output", f"{output}/")
    lines = [line for part in sorted(output.glob("part*")) for line in part.read_text().splitlines()[1:]]
    assert [line[0] for line in lines] == list("abc") * 10


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent", "absent does not exist"),
        ("train data --test absent", "absent does not exist"),
        ("train data --model model", "Pass --overwrite"),
        ("train data --model papers --overwrite", "is not a saved model"),
        ("train data --model data/model", "model overlaps "),
        ("train data --passes 0", "--passes: '0' is not a whole number from 1"),
        ("train data --reg-param nan", "--reg-param"),
        ("train data --encoding zip", "'zip' is not an encoding"),
        ("train data --pass 2", "unrecognized"),
        ("predict data", "required: --model"),
        ("predict data --model model --output data --overwrite", "data overlaps "),
        ("predict data --model model --output papers/thesis", "Pass --overwrite"),
        ("export --model model --format onnx", "Pass --output"),
        ("export --model model --format sql --output papers/thesis", "Pass --overwrite"),
        ("export --model model --format sql --output out/", "one file on this machine"),
        ("evaluate data --model absent", "absent does not exist"),
    ],
)
def test_a_mistake_is_one_line_before_spark_starts(fregata, tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fregata_py.cli.runner.session", None)
    for folder in ("model/metadata", "papers"):
        (tmp_path / folder).mkdir(parents=True)
    for file in ("data", "papers/thesis"):
        (tmp_path / file).write_text(LIBSVM)
    error = fregata(*line.split(), code=2)
    assert error.startswith("fregata: error: ") and message in error and error.count("\n") == 1


def test_spark_stays_on_loopback_unless_told_otherwise(monkeypatch):
    def chosen(*flags):
        return settings(build_parser(FREGATA).parse_args(["train", "data", *flags]))

    assert chosen()["spark.master"] == "local[*]" and chosen()["spark.driver.bindAddress"] == "127.0.0.1"
    assert "spark.driver.bindAddress" not in chosen("--master", "yarn")
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "1")
    assert chosen() == {}


@pytest.mark.classic
@pytest.mark.slow
def test_in_its_own_process_it_prints_nothing_but_the_mistake(tmp_path):
    (tmp_path / "data").write_text(LIBSVM)
    environment = {name: value for name, value in os.environ.items() if "SPARK" not in name}
    command = [sys.executable, "-m", "fregata_py", "train", "data"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert "line '-1 0:1 2:1'" in done.stderr and "--zero-based" in done.stderr
    assert [each.name for each in tmp_path.iterdir()] == ["data"]


def test_values_that_differ_only_in_case_are_named(spark, capsys, tmp_path):
    (tmp_path / "towns.csv").write_text("town,label\n" + "Oslo,0\nRome,1\n" * 5 + "ROME,1\n")
    assert main(["train", str(tmp_path / "towns.csv")]) == 0
    assert "Column 'town' has 'ROME', 'Rome', which count as different" in capsys.readouterr().err


def test_a_spread_out_label_is_a_quantity_and_an_unclear_one_asks(spark, fregata, tmp_path):
    random, data, model = np.random.default_rng(0), tmp_path / "homes.csv", tmp_path / "model"
    rooms, coast = random.integers(1, 9, 400), random.choice(["yes", "no"], 400)
    prices = 50_000 * rooms + 90_000 * (coast == "yes") + random.integers(0, 2000, 400)
    rows = zip(rooms, prices, 20 + prices // 10_000, coast, strict=True)
    data.write_text("rooms,price,band,coast\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    assert (
        float(facts(fregata("train", data, "--label", "price", "--ignore", "band", "--model", model))["training R2"])
        > 0.999
    )
    predicted = np.array(fregata("predict", data, "--model", model).split()[1:], float)
    assert np.abs(predicted - prices).max() < 5000
    data.write_text("x,label\n" + "".join(f"{at},{at + 17}\n" for at in range(60)))
    assert "--regression if it is a quantity" in fregata("train", data, code=2)


@pytest.mark.versions
def test_ids_past_a_vectors_width_are_learnt_and_pruned(spark, fregata, tmp_path):
    data, narrow, model = tmp_path / "data", tmp_path / "narrow", tmp_path / "model"
    data.write_text("".join(f"{at % 2} {2**64 - 1 if at % 2 else 5}:1 {2**40 + at}:1\n" for at in range(100)))
    narrow.write_text("5:1\n")
    trained = facts(fregata("train", data, "--max-features", 2, "--model", model))
    assert (trained["features"], trained["training accuracy"]) == ("2", "1.0000") and int(
        trained["features pruned"]
    ) > 50
    assert fregata("predict", narrow, "--model", model).splitlines()[1].startswith("0,")


SEEDS = [f"u{at}" for at in [*range(0, 400, 4), 0, 9999]]


@pytest.mark.parametrize(
    ("header", "line", "column"),
    [("", "{}\r\n", None), ("\ufeffOur buyers, May\n\nUSER\n", "{}\n", None), ("shop;buyer\n", "a;{}\n", "buyer")],
)
def test_a_file_of_seeds_gives_them_all_however_it_is_laid_out(spark, tmp_path, header, line, column):
    (tmp_path / "seeds.txt").write_text(header + "".join(map(line.format, SEEDS)), encoding="utf-8")
    ids = DataFile(spark, str(tmp_path / "seeds.txt"), Dialect(), print).ids(column, "user")
    assert [row.id for row in ids.collect()] == SEEDS


def test_lookalike_writes_the_people_most_like_the_seeds(spark, fregata, tmp_path):
    people, seeds, output = (tmp_path / name for name in ("people.csv", "seeds.txt", "audience.csv"))
    people.write_text(
        "user,age,pet\n" + "".join(f"u{at},{at % 50},{'cat' if at % 4 else 'dog'}\n" for at in range(800))
    )
    seeds.write_text("shop;buyer\n" + "".join(f"a;{seed}\n" for seed in SEEDS))
    flags = "--seeds", seeds, "--seed-id", "buyer", "--id", "user", "--size", 100, "--output", output
    told = facts(fregata("lookalike", people, *flags))
    assert (told["seeds"], told["unknown seeds"], told["duplicate seeds"]) == ("100", "1", "1")
    assert "'pet=dog'" in told["top features"] and float(told["held-out AUC"]) > 0.8
    first, *rows = csv.reader(output.read_text().splitlines())
    assert first == ["user", "score"] and {row[0] for row in rows} == {f"u{at}" for at in range(400, 800, 4)}


def test_overwriting_a_folder_of_predictions_deletes_nothing_else(fregata, tmp_path):
    for name in "data", "model/metadata/part-0", "out/_SUCCESS", "out/part-0.csv", "out/notes.txt":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    flags = "--model", tmp_path / "model", "--output", f"{tmp_path}/out/", "--overwrite"
    assert "holds notes.txt" in fregata("predict", tmp_path / "data", *flags, code=2)
