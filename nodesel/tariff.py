"""What a task may cost before it runs, and what it is charged after."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from nodesel import meters
from nodesel.errors import InputError, amount
from nodesel.ledger import Ledger, PerNode
from nodesel.placement.base import Ending, Executor
from nodesel.worker import Report

_LEEWAY = 1.2
_SHORTEST_SECONDS = 0.1  # Counters are too coarse to give the power of a shorter task.


class Tariff:
    def __init__(self, ledger: Ledger, meter: Any, peaks: Any, deadline: float, lag: float) -> None:
        self._ledger, self.meter, self.lag = ledger, meters.as_meter(meter), amount("cancelLag", lag)
        self.peaks = None if peaks is None else PerNode("peakPower", peaks, positive=True)
        self._longest = deadline + self.lag
        if self.peaks is None and not isinstance(self.meter, meters.PowerModel):
            raise InputError("A meter of your own needs peakPower, so that the guard knows what a round can cost.")

    def _peak(self, executor: Executor) -> float:
        if self.peaks:
            return self.peaks.of([executor.node]).item()
        assert isinstance(self.meter, meters.PowerModel)
        return max(self.meter._peak(executor.cores), self._ledger.peak(executor.node))

    def reserve(self, executor: Executor) -> float:
        return self._peak(executor) * self._longest

    def charges(
        self, executors: Sequence[Executor], endings: Sequence[Ending], reports: Sequence[Report]
    ) -> list[tuple[float, bool]]:
        """Each task's joules, and whether they were measured.

        One that could not report is charged its peak power for as long as it may have run.
        """
        used = [
            meters.Usage(executor.node, executor.host, *report.used[:3], executor.cores, report.used[3])
            for executor, report in zip(executors, reports, strict=True)
            if report.used
        ]
        usages = {usage.node: usage for usage in meters.shared(used)}
        return [
            self._read(executor, usages[executor.node])
            if executor.node in usages
            else (self._peak(executor) * (self._longest if ending.late else ending.seconds), False)
            for executor, ending in zip(executors, endings, strict=True)
        ]

    def _read(self, executor: Executor, usage: meters.Usage) -> tuple[float, bool]:
        (energy, measured), peak = self.meter._read(usage), self._peak(executor)
        watts = energy / max(usage.seconds, _SHORTEST_SECONDS)
        # A user's model may have a fixed cost, so only its total is held to the peak.
        by_power = measured or isinstance(self.meter, meters.PowerModel)
        if energy > peak * self._longest or (by_power and watts > _LEEWAY * peak):
            if self.peaks is None:
                self._ledger.peak(executor.node, _LEEWAY * watts)
            warnings.warn(
                f"Node {executor.node!r} drew {watts:,.0f} W, over its peak of {peak:,.0f} W. Set peakPower to what it "
                "can draw, or its budget can be exceeded.",
                stacklevel=2,
            )
        return energy, measured
