"""`trim_zeros`, and results that NumPy shortens by dropping elements that happen to be zero.

The slightest change to such an element would change the result's shape, so the derivative with
respect to it is undefined. But the result is a view that remembers its leading zeros. A function
that reads it as a polynomial puts them back, and so gets the true derivative.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.core.types import Value
from fxforms.numpy._shared.arguments import new_array
from fxforms.numpy._shared.registry import implements
from fxforms.ops.undefined import undefined_in
from fxforms.tensor.concrete import static
from fxforms.tensor.convert import as_tensor, is_traced, value_of
from fxforms.tensor.layout import Strides
from fxforms.tensor.tensor import Tensor
from fxforms.tensor.views import Slice, ViewStep


@dataclass(slots=True)
class _Trim(ViewStep):
    """A slice whose extent depends on `zeros` being zero."""

    part: Slice
    zeros: Value
    write_count: int  # after another write, the omitted zeros no longer belong with the rest

    def read(self, source: Value) -> Value:
        return undefined_in(self.part.read(source), self.zeros, (0,))

    def write(self, source: Value, new: Value, donate: bool) -> Value:
        return self.part.write(source, new, donate)

    def strides(self, source: Strides) -> Strides:
        return self.part.strides(source)


def trimmed(x: Tensor, key: tuple[slice, ...], zeros: Tensor | None = None) -> Tensor:
    """`x[key]`, where `zeros` decide the key. By default they are the elements that it omits."""
    x = as_tensor(x)
    window = ops.Window(range(size)[part] for size, part in zip(x.shape, key, strict=True))
    if window.shape == x.shape or x.dtype.kind not in "fc" or not is_traced(x):
        return as_tensor(x[key])
    if zeros is None:
        omitted = np.ones(x.shape, bool)
        omitted[key] = False
        zeros = x[omitted]
    return x._view([_Trim(Slice(window), value_of(zeros), x._write_count())])


def shortened(p: Any, length: int, zeros: Any = None) -> Tensor:
    """A new polynomial of the `length` that NumPy gives it. What `p` has beyond that is zero."""
    p = new_array(p)
    return p if len(p) == length else trimmed(p, (slice(len(p) - length, None),), zeros)


def with_leading_zeros(p: Tensor) -> Tensor:
    """The polynomial `p`, with any leading zeros that were trimmed from it."""
    step = p._last_step() if type(p) is Tensor and p.ndim == 1 else None
    if type(step) is not _Trim or step.write_count != p._write_count():
        return p
    whole = Tensor(p._read_before_last_step())
    return whole if step.part.window == (range(len(whole) - len(p), len(whole)),) else p


@implements(np.trim_zeros, exact=True)
def trim_zeros(filt: Any, trim: str = "fb", *args: Any, **kwargs: Any) -> Any:
    values = np.asarray(static(filt, "np.trim_zeros"))
    # Each nonzero element is replaced by its number, so what is left shows where it lay.
    numbers = np.arange(1, values.size + 1).reshape(values.shape)
    kept = np.trim_zeros(numbers * (values != 0), trim, *args, **kwargs)  # type: ignore[arg-type]
    if not values.ndim:
        return filt
    starts: Any = [0] * values.ndim
    if kept.any():
        inner = np.argwhere(kept)[0]
        starts = np.unravel_index(kept[tuple(inner)] - 1, values.shape) - inner
    key = tuple(slice(start, start + size) for start, size in zip(starts, kept.shape, strict=True))
    return trimmed(filt, key) if type(filt) is Tensor else filt[key if len(key) > 1 else key[0]]
