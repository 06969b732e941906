"""Byte order. Values are always native, and a tensor only notes that NumPy's would be swapped.

That note is exact for a swapped argument, the result of `astype`, and views and copies of those.
Some other functions, such as `sort`, also keep a swapped order in NumPy. So once a transform has
met one, the bytes of a tensor with no note are in doubt, and reading them is refused.
"""

import weakref

from fxforms.core.errors import UnsupportedError
from fxforms.core.levels import Interpreter, live_interpreters
from fxforms.core.types import DType
from fxforms.tensor.handle import Handle

# The outermost interpreters inside which a swapped array has been seen.
_met_swapped: weakref.WeakSet[Interpreter] = weakref.WeakSet()


class SwappedArrays:
    """Whether this process has seen any. Most never do, and hot paths ask this first."""

    seen = False


def is_swapped(x: object) -> bool:
    """Whether `x` is an array or a tensor whose byte order is not this machine's."""
    return not getattr(getattr(x, "dtype", None), "isnative", True)


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def note_swapped() -> None:
    SwappedArrays.seen = True
    _met_swapped.update(live_interpreters()[:1])


def in_doubt() -> bool:
    return SwappedArrays.seen and any(outer in _met_swapped for outer in live_interpreters()[:1])


def set_order(tensor: Handle, swapped: bool) -> None:
    """Note the byte order that NumPy would have given `tensor`."""
    tensor._swapped = swapped
    if swapped:
        note_swapped()


def check_order_is_known(tensor: Handle, use: str) -> None:
    if tensor._swapped is None and tensor._value.dtype.itemsize > 1 and in_doubt():
        raise UnsupportedError(
            f"{use} depends on this tensor's byte order, which is not known in a function that "
            f"mixes byte orders. Choose one first, as in t.astype('<i4') or t.astype('>i4')."
        )
