"""Pickles whose large arrays are in the narrowest type that holds nearly all of their items. Nothing is lost.

A byte costs about ten times as much to move through Spark as to convert. Nothing stored uses this.
"""

from __future__ import annotations

import io
import pickle
from typing import Any

import numpy as np

from fregata_py.core.rows import Array, cached_parts

_FEWEST_ITEMS, _SAMPLE, _MOST_MISFITS = 1 << 14, 1 << 10, 1 / 16
_NARROWER: dict[Any, Any] = {np.dtype(np.float64): [np.float32], np.dtype(np.int64): [np.int8, np.int16, np.int32]}


def dumps(value: Any) -> memoryview:
    """For `pickle.loads`."""
    file = io.BytesIO()
    with np.errstate(all="ignore"):
        _NarrowingPickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getbuffer()


class _NarrowingPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is not np.ndarray or value.size < _FEWEST_ITEMS or not value.flags.c_contiguous:
            return NotImplemented
        flat = value.reshape(-1)
        for kind in _NARROWER.get(flat.dtype, ()):
            middle = _items(flat, slice(len(flat) // 2, len(flat) // 2 + _SAMPLE))
            if (middle.astype(kind) != middle).mean() < _MOST_MISFITS and (parts := _narrowed(flat, kind)):
                return _widened, (*parts, value.shape)
        return NotImplemented


def _items(flat: Array, part: slice) -> Array:
    """Whole numbers go as their differences, which are small for sorted ids. Overflow wraps round, and back again."""
    own = flat[part]
    return own if flat.dtype.kind == "f" else np.diff(own, prepend=flat[part.start - 1] if part.start else 0)


def _narrowed(flat: Array, kind: Any) -> tuple[Array, Array, bytes] | None:
    """The items, and the places and values of those that do not fit. None if they are many."""
    narrow, places, misfits, room = np.empty(len(flat), kind), [], [], len(flat) * _MOST_MISFITS
    for part in cached_parts(flat):
        items, own = _items(flat, part), narrow[part]
        own[:] = items
        at = np.flatnonzero(own != items)
        if (room := room - len(at)) < 0:
            return None
        places.append(part.start + at)
        misfits.append(items[at].tobytes())
    return narrow, np.concatenate(places), b"".join(misfits)


def _widened(narrow: Array, places: Array, misfits: bytes, shape: tuple[int, ...]) -> Array:
    flat = narrow.astype(np.float64 if narrow.dtype.kind == "f" else np.int64)
    flat[places] = np.frombuffer(misfits, flat.dtype)
    return (flat if flat.dtype.kind == "f" else np.cumsum(flat, out=flat)).reshape(shape)
