"""What a worker runs to explain a linear model's scores."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from fregata_py.arrow import labels
from fregata_py.arrow.batches import RowLayout
from fregata_py.reports import contributions
from fregata_py.spark.broadcast import Broadcast


def contributing(
    compute: Callable[[pa.RecordBatch], Any], scorer: Broadcast[Any], layout: RowLayout, batch: pa.RecordBatch
) -> dict[str, pa.Array]:
    """The columns of `compute`, and each score's parts."""
    encoder, names = layout.encoder.get(), layout.names
    offsets = {names.offset: labels.offsets(batch, names)} if names.offset else {}
    parts = contributions.splitter(encoder, scorer.get().state).parts(encoder.rows(batch), offsets)
    return compute(batch) | {"contributionsCol": contributions.as_maps(*parts)}
