"""What a task may cost before it runs, and what it is charged after."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from nodesel.energy import meters
from nodesel.errors import SettingError, amount
from nodesel.ledger import Ledger, PerNode

_LEEWAY = 1.2
_SHORTEST_SECONDS = 0.1  # Counters are too coarse to give the power of a shorter task.


class Charge(NamedTuple):
    energy: float
    """Joules."""
    measured: bool


class Billing:
    def __init__(self, ledger: Ledger, meter: Any, peaks: Any, deadline: float, lag: float) -> None:
        self._ledger, self.meter, self.lag = ledger, meters.as_meter(meter), amount("cancelLag", lag)
        self.peaks = None if peaks is None else PerNode("peakPower", peaks, positive=True)
        self._longest = deadline + self.lag
        if self.peaks is None and not isinstance(self.meter, meters.PowerModel):
            raise SettingError("A meter of your own needs peakPower, so that the guard knows what a round can cost.")

    def _peak(self, node: str, cores: int) -> float:
        if self.peaks:
            return self.peaks.of([node]).item()
        assert isinstance(self.meter, meters.PowerModel)
        return max(self.meter._peak(cores), self._ledger.peak(node))

    def reserve(self, node: str, cores: int) -> float:
        """The most that a task can cost."""
        return self._peak(node, cores) * self._longest

    def unreported(self, node: str, cores: int, seconds: float | None) -> Charge:
        """A task that could not report pays its peak power for as long as it ran, or if None, as it may have run."""
        return Charge(self._peak(node, cores) * (self._longest if seconds is None else seconds), False)

    def metered(self, usages: Sequence[meters.Usage]) -> dict[str, Charge]:
        """By node, for the tasks of one round."""
        return {usage.node: self._read(usage) for usage in meters.shared(usages)}

    def _read(self, usage: meters.Usage) -> Charge:
        (energy, measured), peak = self.meter._read(usage), self._peak(usage.node, usage.cores)
        watts = energy / max(usage.seconds, _SHORTEST_SECONDS)
        # A user's model may have a fixed cost, so only its total is held to the peak.
        by_power = measured or isinstance(self.meter, meters.PowerModel)
        if energy > peak * self._longest or (by_power and watts > _LEEWAY * peak):
            if self.peaks is None:
                self._ledger.peak(usage.node, _LEEWAY * watts)
            warnings.warn(
                f"Node {usage.node!r} drew {watts:,.0f} W, over its peak of {peak:,.0f} W. Set peakPower to what it "
                "can draw, or its budget can be exceeded.",
                stacklevel=2,
            )
        return Charge(energy, measured)
