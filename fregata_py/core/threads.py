"""Keeping BLAS to one thread for a while."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

_lock, _limit, _users = threading.Lock(), ExitStack(), [0]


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
