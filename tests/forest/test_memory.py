"""What a task's members take, beside the budget that their rows were counted for."""

import threading
import tracemalloc

import numpy as np
import pytest

from deepforest_spark.boosting.objectives import FoldRows
from deepforest_spark.linear import member
from deepforest_spark.trees.cells import CellLayout, Cells
from deepforest_spark.trees.flat import Forest
from deepforest_spark.trees.layers import grow_voters
from deepforest_spark.trees.targets import Targets

BUDGET = 64 << 20


@pytest.mark.parametrize("width", [16, 64, member.MOST_COLUMNS])
def test_a_linear_member_on_its_most_rows_leaves_a_quarter_of_the_budget(width):
    layout = CellLayout.of_numbers(width)
    training = BUDGET // 4 // member.row_bytes(layout)
    count = training * 4 // 3
    rng = np.random.default_rng(0)
    bins = rng.integers(0, 250, (count, width), np.uint8)
    labels = (bins[:, 0] > 125) ^ (bins[:, 1] > 125) ^ (rng.random(count) < 0.1)
    rows = FoldRows(labels * 1.0, np.ones(count), np.arange(training), np.arange(training, count))
    given = Cells.of(bins), layout, rows, Targets(2), np.zeros(width, np.int64), BUDGET // 32, 0, np.zeros(width)
    member.fit_linear(*given)  # It compiles the kernels.
    tracemalloc.start()
    try:
        member.fit_linear(*given)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.75 * BUDGET


def test_a_task_of_one_core_starts_no_thread_with_a_heap_of_its_own():
    threads = set()

    def grower(number, gains):
        threads.add(threading.get_ident())
        return Forest.of_leaf(np.zeros(1))

    assert list(grow_voters(grower, [3, 5], width=2, threads=1).voters) == [3, 5]
    assert threads == {threading.get_ident()}
