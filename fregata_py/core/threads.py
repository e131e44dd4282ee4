"""Running work in threads, and keeping BLAS to one thread meanwhile."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")

_lock, _limit, _users = threading.Lock(), ExitStack(), [0]


def map_in_threads(threads: int, work: Callable[..., T], *arguments: Iterable[Any]) -> Iterator[T]:
    """As `map`. With one thread, the work stays in the caller's.

    glibc gives a new thread a heap of its own, and keeps tens of MB of it after they are freed.
    """
    if threads == 1:
        yield from map(work, *arguments)
    else:
        with ThreadPoolExecutor(threads) as pool:
            yield from pool.map(work, *arguments)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Beside a JVM or our own threads, BLAS's threads wait for each other: a small solve takes 50 times as long.

    The setting is the whole process's, so the last of any overlapping users puts it back.
    """
    with _lock:
        if not _users[0]:
            _limit.enter_context(threadpool_limits(1, "blas"))
        _users[0] += 1
    try:
        yield
    finally:
        with _lock:
            _users[0] -= 1
            if not _users[0]:
                _limit.close()
