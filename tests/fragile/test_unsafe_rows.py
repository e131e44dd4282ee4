import struct

import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from fregata_py.arrow import unsafe_rows
from fregata_py.spark import jvm

# Null bits; type; size; the offset and bytes of each list. Then each list: its length, its null bits and its items.
SPARSE = struct.pack("<qqq4i qq2i qq2d", 0, 0, 9, 24, 40, 32, 64, 2, 0, 1, 7, 2, 0, 0.5, -2.0)


@pytest.mark.classic
@pytest.mark.versions
def test_spark_holds_a_vector_in_the_bytes_that_we_expect(spark):
    packed = jvm.packed(spark.createDataFrame([(Vectors.sparse(9, [1, 7], [0.5, -2.0]),)], ["v"]), 100, True)
    assert packed is not None, "This Spark's JVM lacks a method that fregata_py/spark/jvm.py calls."
    found = packed.select(F.col("v").cast("binary")).first()[0]
    assert found == SPARSE, "This Spark lays rows out anew. Update fregata_py/arrow/unsafe_rows.py."


def test_those_bytes_are_read_in_place():
    sizes, indices, values = unsafe_rows.read(pa.array([SPARSE]), fields=4, index_bytes=4)
    lists = [each.items[each.starts[0] :][: each.lengths[0]].tolist() for each in (indices, values)]
    assert (sizes.tolist(), lists) == ([9], [[1, 7], [0.5, -2.0]])


@pytest.mark.parametrize("data", [SPARSE[:-8], SPARSE[:32], SPARSE[8:], b"\0" * 8 + SPARSE])
def test_another_layout_is_refused_by_name(data):
    with pytest.raises(RuntimeError, match="lays rows out"):
        unsafe_rows.read(pa.array([data]), fields=4, index_bytes=4)
