"""Snapshots of plain arrays, which user code may overwrite before a backward pass reads them."""

import functools
import weakref
import zlib
from typing import Any

import numpy as np

from fxforms.core.errors import MutationError
from fxforms.core.levels import live_interpreters
from fxforms.core.types import Array, same_bits
from fxforms.interpreters.reverse import Reverse

# Up to here a copy costs about as much as deciding whether one is needed.
_ALWAYS_COPY_BYTES = 32 << 10
# A copy is several times quicker than a checksum, so checksums are only for where memory counts.
_COPY_BYTES = 32 << 20

# The copies that a tape still holds, so that an array used at every step of a loop is stored once.
_copies: weakref.WeakValueDictionary[tuple[Any, ...], Array] = weakref.WeakValueDictionary()


def live_tapes() -> list[Reverse]:
    return [interpreter for interpreter in live_interpreters() if isinstance(interpreter, Reverse)]


def may_change(array: Array, through_base: bool) -> bool:
    """Whether `array` can be written to; with `through_base`, by way of what it is a view of."""
    if array.flags.writeable or not through_base:
        return array.flags.writeable
    base = array.base
    return base is not None and (not isinstance(base, np.ndarray) or may_change(base, True))


def snapshot(array: Array, broadcast: bool = False) -> Array:
    """`array` as it is now, for an op whose backward pass may read it. Its flags are left alone."""
    if array.nbytes <= _ALWAYS_COPY_BYTES:
        return array.copy("K")
    if 0 in array.strides:
        core = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
        if core.size < array.size:
            return np.broadcast_to(snapshot(core, broadcast=True), array.shape)
    tapes = live_tapes()
    lasting = any(tape.lasting for tape in tapes)
    # A read-only view is the user's promise for one call, unless it is of a kind that NumPy makes
    # read-only by itself: a broadcast, sliding windows or a diagonal.
    promised = not (lasting or broadcast or 0 in array.strides) and array.flags.forc
    if not may_change(array, through_base=not promised):
        return array
    # With none live, this is a thread that the function started, and it cannot see the tapes.
    if live_interpreters() and not tapes:
        return array
    if array.nbytes <= _COPY_BYTES or not tapes or lasting:
        return _shared_copy(array)
    checksum = _checksum(array)
    for tape in tapes:
        tape.final_checks.append(functools.partial(_verify, array, checksum, tape.name))
    return array


def _shared_copy(array: Array) -> Array:
    place = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
    copy = _copies.get(place)
    if copy is None or not same_bits(copy, array):
        copy = _copies[place] = array.copy("K")
        copy.flags.writeable = False
    return copy


def _checksum(array: Array) -> int:
    checksum = 0
    flags: Any = ["external_loop", "buffered"]
    operand_flags: Any = ["readonly", "contig"]
    chunks: Any = np.nditer(array, flags, operand_flags, buffersize=1 << 16)
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def _verify(array: Array, checksum: int, name: str) -> None:
    if _checksum(array) != checksum:
        raise MutationError(
            f"{name}: a plain array of shape {array.shape} was overwritten after an op had used "
            f"it, but the backward pass needs its old values, and it is too large to copy "
            f"unasked. Give that op array.copy(), or write to a new array."
        )
