"""The one way kernels are compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
from numba import extending

from fregata_py.core import kernel_cache

intrinsic: Any = extending.intrinsic  # It drops a function's first argument, which its type hints do not say.


def kernel(function: Callable[..., Any], **more: Any) -> Any:
    """Compile on first use, and keep the code on disk where a cache folder can be written.

    Kernels check no bounds, so their callers check the input. They release the GIL.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True} | more
    return kernel_cache.attach(numba.njit(**options)(function))


def lean(function: Callable[..., Any]) -> Any:
    """A kernel that allocates no array. With no references to count, it compiles in half the time."""
    return kernel(function, _nrt=False)


def inlined(function: Callable[..., Any]) -> Any:
    """A part of a kernel's inner loop. It is compiled into its caller."""
    return numba.njit(error_model="numpy", inline="always")(function)
