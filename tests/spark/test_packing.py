"""A wide table's numbers and texts go to the workers packed, and score as they do unpacked."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fregata_py.classification import LogisticRegression
from fregata_py.columns import packing
from fregata_py.columns.terms import TEXT, InputColumn
from tests.frames import column

cells = (
    st.none() | st.text("a\x1f\x1e\0é😀", max_size=15) | st.sampled_from([packing.SEPARATOR[:-1], packing.NULL[:-1]])
)


@given(st.lists(st.tuples(*[cells] * 4), min_size=1, max_size=9), st.integers(0, 2))
def test_any_texts_come_back(rows, skipped):
    joined = ["".join(packing.SEPARATOR + (packing.NULL if cell is None else cell) for cell in row) for row in rows]
    batch = {packing.TEXTS: pa.array([""] * skipped + joined)[skipped:]}
    found = packing.unpacked([InputColumn(name, TEXT) for name in "abcde"], batch)
    assert list(zip(*(found[at].to_pylist() for at in range(1, 5)), strict=True)) == rows


@pytest.mark.versions
def test_a_wide_table_scores_as_its_local_twin_does(spark):
    numbers = [
        "nullif(id % 5, 0) + 16777216",
        "float(id % 7 / 10)",
        "cast(id % 3 / 7 as decimal(20, 9))",
        "tinyint(id % 4)",
    ]
    numbers += ["if(id % 9 = 0, double('nan'), id % 9)"]
    texts = [f"nullif(repeat('é', int(id % {each})), 'é')" for each in (3, 4, 5, 7, 11)]
    features = [f"{each} as `c {at}`" for at, each in enumerate(texts + numbers)]
    rows = spark.range(500, numPartitions=1).selectExpr("id", *features, "int(id % 5 + id % 7 + id % 3 > 6) as label")
    model = LogisticRegression(featuresCols=rows.columns[1:-1]).fit(rows)
    scored = model.transform(rows)
    assert scored.columns == [*rows.columns, "rawPrediction", "probability", "prediction"]
    wanted = model.toLocal().predict_proba(rows.toPandas())
    np.testing.assert_allclose(column(scored), wanted, atol=1e-9)
    assert model.evaluate(rows).accuracy == np.mean(wanted.argmax(axis=1) == column(rows, "label"))
    for name, value in ("c 3", "string(unhex('ff'))"), ("c 7", "double('inf')"):
        with pytest.raises(Exception, match=f"Column '{name}' has"):
            model.transform(rows.drop(name).selectExpr("*", f"{value} as `{name}`")).collect()
