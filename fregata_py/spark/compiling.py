"""A job in which each machine's workers share out the kernels that a fit is about to need.

Otherwise every worker would compile all of them, one after another, and some in stages that leave other cores idle.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from fregata_py.core import ahead
from fregata_py.spark import jvm, reduce
from fregata_py.spark.progress import labelled
from fregata_py.spark.training import TrainingData

_MOST_CONNECT_TASKS = 16
_asked: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


def share_out(data: TrainingData, listing: ahead.Listing) -> None:
    """Once in a session for each kernel. A scheduler's nodes are given no work that it has not chosen."""
    asked = _asked.setdefault(data.spark, set())
    if data.scheduled or listing.keys() <= asked:
        return
    tasks = jvm.live_slots(data.spark) if data.slots else min(data.label_counts.filled_partitions, _MOST_CONNECT_TASKS)
    if tasks > 1:
        with labelled(data.spark, "compile the kernels"):
            reduce.on_each_slot(data.spark, tasks, partial(_compile, listing))
        asked.update(listing)


def _compile(listing: ahead.Listing, index: int, batches: Iterable[Any]) -> list[tuple[int, Any]]:
    for _ in batches:
        ahead.compile_unclaimed(listing)
    return []
