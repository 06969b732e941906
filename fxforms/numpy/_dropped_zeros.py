"""Results that NumPy shortens by leaving out elements that happen to be zero.

Such an element has a derivative all the same, which the shorter array has no place for. So that
array has no derivative in it. But it remembers its leading zeros, and a function that reads it as a
polynomial takes them back, and so gets the true derivative.
"""

from dataclasses import dataclass

import numpy as np

from fxforms import ops
from fxforms.core.types import Value
from fxforms.numpy._operands import new_array
from fxforms.ops.undefined import undefined_in
from fxforms.tensor.convert import as_tensor, is_traced, value_of
from fxforms.tensor.layout import Strides
from fxforms.tensor.tensor import Tensor
from fxforms.tensor.views import Slice, ViewStep, read_through


@dataclass(slots=True)
class _Trim(ViewStep):
    """A slice whose extent depends on `zeros` being zero."""

    part: Slice
    zeros: Value
    generation: int  # of the base; after a write, what was left out no longer belongs to the rest

    def read(self, source: Value) -> Value:
        return undefined_in(self.part.read(source), self.zeros, (0,))

    def write(self, source: Value, new: Value, donate: bool) -> Value:
        return self.part.write(source, new, donate)

    def strides(self, source: Strides) -> Strides:
        return self.part.strides(source)


def trimmed(x: Tensor, key: tuple[slice, ...], zeros: Tensor | None = None) -> Tensor:
    """`x[key]`, where `zeros` decide the key. By default they are the elements that it omits."""
    x = as_tensor(x)
    window = ops.BasicIndex(range(size)[part] for size, part in zip(x.shape, key, strict=True))
    if window.shape == x.shape or x.dtype.kind not in "fc" or not is_traced(x):
        return as_tensor(x[key])
    if zeros is None:
        omitted = np.ones(x.shape, bool)
        omitted[key] = False
        zeros = x[omitted]
    return x._view([_Trim(Slice(window), value_of(zeros), x._root._generation)])


def shortened(p: Value, length: int, zeros: Value | None = None) -> Tensor:
    """A new polynomial of the `length` that NumPy gives it. What `p` has beyond that is zero."""
    p = new_array(p)
    return p if len(p) == length else trimmed(p, (slice(len(p) - length, None),), zeros)


def with_leading_zeros(p: Tensor) -> Tensor:
    """The polynomial `p`, with any leading zeros that were trimmed from it."""
    step = p._steps[-1] if type(p) is Tensor and p.ndim == 1 and p._steps else None
    if type(step) is not _Trim or step.generation != p._root._generation:
        return p
    whole = Tensor(read_through(p._root._read(), p._steps[:-1]))
    return whole if step.part.window == (range(len(whole) - len(p), len(whole)),) else p
