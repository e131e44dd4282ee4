"""Linux's RAPL energy counters, as the kernel's powercap framework lays them out."""

from __future__ import annotations

import threading
from pathlib import Path

ROOT = "/sys/class/powercap"
SAMPLE_SECONDS = 10.0  # A counter can wrap within minutes, and only one wrap between two readings can be seen.


def zones(root: str) -> list[Path]:
    """Packages and their memory. Cores are counted in their package, and `psys` and MMIO zones count them again."""
    found = sorted(Path(root).glob("intel-rapl:*"))
    return [zone for zone in found if (zone / "name").read_text().startswith(("package", "dram"))]


class RaplCounter:
    """The host's joules while the block runs, or None where they cannot be read."""

    def __init__(self, root: str | None) -> None:
        self.joules: float | None = None
        self._root, self._stop = root, threading.Event()
        self._sampler = threading.Thread(target=self._sample, daemon=True)

    def __enter__(self) -> RaplCounter:
        try:
            self._zones = zones(self._root) if self._root else []
            self._ranges, self._last = self._read("max_energy_range_uj"), self._read("energy_uj")
        except (OSError, ValueError):  # Since Linux 5.10, only root may read them.
            return self
        if self._zones:
            self.joules = 0.0
            self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if self._sampler.ident:
            self._sampler.join()

    def _read(self, name: str) -> list[int]:
        return [int((zone / name).read_text()) for zone in self._zones]

    def _sample(self) -> None:
        stopped = False
        while not stopped and self.joules is not None:
            stopped = self._stop.wait(SAMPLE_SECONDS)
            try:
                now = self._read("energy_uj")
            except (OSError, ValueError):
                self.joules = None
                return
            steps = zip(self._last, now, self._ranges, strict=True)
            self.joules += sum(after - before + top * (after < before) for before, after, top in steps) / 1e6
            self._last = now
