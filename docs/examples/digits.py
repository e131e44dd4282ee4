"""Fit scikit-learn's handwritten digits with nothing tuned, beside MLlib. Then save the model and load it."""

import os
import sys
import tempfile

from pyspark.ml import classification as mllib
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession
from sklearn.datasets import load_digits

from fregata_py.classification import LogisticRegression, LogisticRegressionModel

os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
spark = SparkSession.builder.config("spark.ui.showConsoleProgress", "false").getOrCreate()
spark.sparkContext.setLogLevel("ERROR")

images, digits = load_digits(return_X_y=True)
rows = [(float(digit), Vectors.dense(image)) for image, digit in zip(images, digits, strict=True)]
train = spark.createDataFrame([row for at, row in enumerate(rows) if at % 4], ["label", "features"]).cache()
test = spark.createDataFrame(rows[::4], ["label", "features"])

model = LogisticRegression().fit(train)
print(f"fregata-py: accuracy {model.evaluate(test).accuracy:.3f}, from {model.summary.scans} scans of the data")
peer = mllib.LogisticRegression().fit(train)
print(f"MLlib:      accuracy {peer.evaluate(test).accuracy:.3f}, from {peer.summary.totalIterations} iterations")

with tempfile.TemporaryDirectory() as folder:
    model.save(f"{folder}/digits")
    scored = LogisticRegressionModel.load(f"{folder}/digits").transform(test)
    print(f"Saved and loaded, it gets {scored.where('prediction = label').count()} of {test.count()} digits right.")
spark.stop()
