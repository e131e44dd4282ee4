"""A linear fit on chosen executors: each pass is a queue of shards, taken a few in a round."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from fregata_py.engine import shards
from fregata_py.engine.journal import Journal
from fregata_py.engine.receipts import Receipts
from fregata_py.engine.shipping import Shipped
from fregata_py.engine.source import Glimpse, Source
from fregata_py.gsa import rounds, schedule
from fregata_py.gsa.merge import Tally
from fregata_py.gsa.passes import Pass
from fregata_py.gsa.schedule import Outcome, Schedule
from fregata_py.gsa.state import State
from fregata_py.linear.tasks import Task
from nodesel.shards import Dealer, Queue, prepare

_ROUNDS = 16
_FEWEST_ROWS, _MOST_BYTES = 100, 256 << 20  # In a shard.


def count_shards(rows: int, glimpse: Glimpse, dealer: Dealer) -> int:
    """Enough rounds to learn who is quick, of shards that take seconds at most."""
    many = min(_ROUNDS * dealer.width, rows // _FEWEST_ROWS)
    return max(1, many, math.ceil(rows * glimpse.row_bytes / _MOST_BYTES))


def train(
    source: Source, glimpse: Glimpse, receipts: Receipts, task: Task,
    start: State, plan: Schedule, journal: Journal, dealer: Dealer,
) -> Outcome:  # fmt: skip
    """`source` has a partition for each shard."""
    with journal.step("cut the rows into shards", shuffles=1):
        rows = source.shards(glimpse)
        prepare(rows.rdd)

    def run(state: State, step: Pass) -> tuple[State, Tally]:
        queue, total, seen = Queue(rows.rdd), Tally(), []
        with journal.step(f"pass {step.number}, on chosen executors"):
            while queue:
                with Shipped(source.spark, rounds.opening(state)) as shipped:
                    work = rows.work(partial(task.one_pass, shipped, step, 1), receipts)
                    terms, counted = shards.values(dealer.deal(queue, rows.rdd, work))
                state, tally = rounds.closing(state, terms, task.settings)
                seen += counted
                total += tally
                if total.models:
                    step = replace(step, pace=1.0)  # The state now has this pass's pace.
        receipts.confirmed(seen)
        return state, total

    journal.expect(plan.most)
    return schedule.train(run, start, task.settings, plan)
