"""What a fit is doing: as job labels, as a progress bar, and as a list for the summary."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pyspark.sql import SparkSession
from tqdm import tqdm

from fregata_py.engine.jobs import labelled

QUIET_SECONDS = 2.0


class Step(NamedTuple):
    """One Spark action of a fit."""

    purpose: str
    scans: int
    """Full reads of the training data."""
    shuffles: int
    """Shuffles of the training rows."""
    reduces: int
    """Shuffles of partial models."""
    seconds: float


class Journal:
    """The bar shows in terminals and notebooks, once a fit has taken `QUIET_SECONDS`."""

    def __init__(self, spark: SparkSession, title: str, expected_steps: int) -> None:
        self._spark, self._title = spark, title
        self.steps: list[Step] = []
        self._began = time.perf_counter()
        self._finished = threading.Event()
        self._bar = tqdm(
            desc=title,
            total=expected_steps,
            delay=QUIET_SECONDS,
            miniters=0,
            leave=False,
            disable=not (sys.stderr.isatty() or "ipykernel" in sys.modules),
            bar_format="{desc} |{bar:20}| {n}/{total} [{elapsed}]",
        )
        self._clock = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Journal:
        self._clock.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._clock.join()
        self._bar.close()

    def _tick(self) -> None:
        while not self._finished.wait(0.25):
            self._bar.update(0)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def expect(self, more_steps: int) -> None:
        self._bar.total = len(self.steps) + more_steps

    @contextmanager
    def step(self, purpose: str, scans: int = 1, shuffles: int = 0, reduces: int = 0) -> Iterator[None]:
        text, began = f"{self._title}: {purpose}", time.perf_counter()
        self._bar.total = max(self._bar.total, len(self.steps) + 1)
        self._bar.set_description_str(text, refresh=False)
        try:
            with labelled(self._spark, text):
                yield
        finally:  # A fit may start again after a step that fails.
            self.steps.append(Step(purpose, scans, shuffles, reduces, time.perf_counter() - began))
        self._bar.update()
