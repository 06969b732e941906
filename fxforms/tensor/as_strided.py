"""What `as_strided` gets for a tensor.

NumPy gives it no hook. It makes a plain array of its argument, and then reads from that array's
address by whatever strides it was told, which may lead beyond a view into the rest of its base. So
the array has to lie in memory that is laid out as the base would be, and the strides are checked.
"""

import operator
from collections.abc import Callable, Iterable

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fxforms.core.errors import UnsupportedError
from fxforms.core.types import Array, Shape
from fxforms.tensor.handle import Handle
from fxforms.tensor.layout import axis_order, c_strides, strided
from fxforms.tensor.views import ComplexPart, SwapBytes, read_through

_INSTEAD = (
    "Use np.lib.stride_tricks.sliding_window_view, or index with arrays, as in "
    "x[np.arange(rows)[:, None] + np.arange(columns)]."
)


def within_base(
    tensor: Handle,
    shape: Iterable[int] | None,
    strides: Iterable[int] | None,
    to_array: Callable[[Handle], Array],
) -> Array:
    """`tensor` as a view into a plain copy of its base, which these strides do not leave."""
    base = tensor._root
    order = axis_order(base.strides)
    start = _start(tensor, base, order)
    sizes = tensor.shape if shape is None else tuple(map(operator.index, shape))
    if strides is None:  # NumPy then keeps the array's, unless it is contiguous
        is_contiguous = strided(tensor.shape, tensor._known_strides(".flags")) is None
        contiguous = [int(step) * base.itemsize for step in c_strides(sizes)]
        strides = contiguous if is_contiguous else tensor.strides
    if 0 not in sizes:
        _check_reach(base, start, sizes, [*map(operator.index, strides)])
    memory = np.ravel(to_array(base).transpose(order))
    if memory.itemsize != base.itemsize:  # it holds a pointer to each element
        raise _refusal(f"a traced {base.dtype} tensor has no memory for strides to step through")
    return as_strided(memory[start:], tensor.shape, tensor.strides, writeable=False)


def _start(tensor: Handle, base: Handle, order: list[int]) -> int:
    """Where `tensor` starts among the elements of its base, whose axes lie in memory in `order`."""
    in_memory = tuple(base.shape[axis] for axis in order)
    has_gaps = strided(in_memory, [base.strides[axis] / base.itemsize for axis in order])
    if has_gaps or any(isinstance(step, ComplexPart | SwapBytes) for step in tensor._steps):
        raise _refusal("the memory around this tensor's elements is not known. Call .copy() first")
    offsets = np.arange(base.size).reshape(in_memory).transpose(np.argsort(order).tolist())
    covered = read_through(offsets, tensor._steps)
    if not isinstance(covered, np.ndarray | np.generic):
        raise _refusal("a traced index decides where this tensor lies in memory")
    return int(covered.flat[0]) if covered.size else base.size


def _check_reach(base: Handle, start: int, sizes: Shape, strides: list[int]) -> None:
    moves = [(size - 1, step) for size, step in zip(sizes, strides, strict=True) if size > 1]
    if any(step % base.itemsize for _, step in moves):
        raise _refusal("these strides lead into the middle of an element")
    reaches = [count * step // base.itemsize for count, step in moves]
    first = start + sum(reach for reach in reaches if reach < 0)
    last = start + sum(reach for reach in reaches if reach > 0)
    if first < 0 or last >= base.size:
        raise _refusal("these strides lead outside the array that the function was given")


def _refusal(reason: str) -> UnsupportedError:
    return UnsupportedError(f"as_strided: {reason}. {_INSTEAD}")
