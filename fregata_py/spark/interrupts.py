"""Ctrl-C on classic Spark, where an interrupt must not be raised while PySpark waits for the JVM.

py4j answers one by having the JVM close every connection, a moment later. That breaks other threads' calls and our own
clean-up, and loses the thread's job group and pool. `toArrow` answers one by waiting for its job to end.

So the signal is held until PySpark's call returns. Python reports that moment only to a `sys.setprofile` hook, which is
set for that long alone. `tests/fragile/test_interrupts.py` fails if the hook stops reporting it.
"""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

_SPARK = "pyspark", "py4j"
_OURS = "fregata_py", "deepforest_spark", "nodesel"


@contextmanager
def held_back(cancel: Callable[[], None]) -> Iterator[None]:
    """Answer such an interrupt with `cancel`, and raise it when Spark's call ends. A second one is raised at once."""
    handler: Any = signal.getsignal(signal.SIGINT)
    raises = handler is signal.default_int_handler or str(getattr(handler, "__module__", "")).startswith("pyspark.")
    if not raises or threading.current_thread() is not threading.main_thread():
        yield  # A program's own handler may not mean to stop. Other threads get no signals.
        return
    held, ended = threading.Event(), threading.Event()

    def keep_cancelling() -> None:  # A job that is not yet submitted cannot be cancelled.
        with suppress(Exception):  # Under spark-submit the same key ends the JVM.
            while not ended.wait(0.05):
                cancel()

    def hold(number: int, frame: FrameType | None) -> None:
        call = _call_of_spark(frame)

        def watch(current: FrameType, event: str, _: object) -> None:
            if current is call and event == "return":  # With a value or an error.
                sys.setprofile(None)
                handler(number, current)

        if held.is_set():
            sys.setprofile(None)
            call = None
        if call is None:
            handler(number, frame)
        held.set()
        threading.Thread(target=keep_cancelling, daemon=True).start()
        sys.setprofile(watch)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    except Exception:
        if not held.is_set():
            raise
    finally:
        signal.signal(signal.SIGINT, handler)
        ended.set()
    if held.is_set():  # The call was one of py4j's finalizers, in which Python ignores what is raised.
        handler(signal.SIGINT, None)


def _call_of_spark(frame: FrameType | None) -> FrameType | None:
    """The function of Spark's that our code is waiting for."""
    call = None
    while frame and (package := frame.f_globals.get("__name__", "").partition(".")[0]) not in _OURS:
        call, frame = frame if package in _SPARK else call, frame.f_back
    return call
