"""The sizes, dtypes, layouts and values that operands are drawn from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Vectors have 2 to 64 lanes, and a product's tiles have 4 to 64 rows or columns.
SHORT_SIZES = [1, 2, 3, 4, 5, 7, 8, 9]
RAGGED_SIZES = [3, 5, 7, 15, 17, 31, 33]
SIZES = [*SHORT_SIZES, *RAGGED_SIZES, 16, 32, 63, 65, 127, 129, 257, 1001]
# Long enough for reductions to be cut into chunks, and for kernels to be shared among threads.
LONG_SIZES = [4099, 40_003, 131_072, 400_009]

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
NATIVE_FLOATS = [np.dtype(np.float32), np.dtype(np.float64)]
DTYPES = [
    np.dtype(bool),
    *INTEGERS,
    *NATIVE_FLOATS,
    *map(np.dtype, (np.float16, np.longdouble, np.complex64, np.complex128)),
]
# The operands that rewrites look for, and two that they don't.
SPECIAL_NUMBERS = [0, 0, 1, 1, -1, 2, 0.5, 3, -1.5, 0.3]


def pick(rng, options):
    return options[rng.integers(len(options))]


class Layout(NamedTuple):
    """`view(store(x))` equals `x`, and `store` gives a new C-contiguous array."""

    store: Callable
    view: Callable


def _spaced(step):
    return Layout(lambda x: np.stack([x] * step, -1), lambda x: x[..., step - 1])


LAYOUTS = {
    "C": Layout(lambda x: np.array(x, order="C"), lambda x: x),
    "Fortran": Layout(lambda x: np.array(x.T, order="C"), lambda x: x.T),
    "last axis first": Layout(
        lambda x: np.array(np.moveaxis(x, -1, 0), order="C"), lambda x: np.moveaxis(x, 0, -1)
    ),
    "reversed": Layout(lambda x: np.array(np.flip(x), order="C"), np.flip),
    "padded rows": Layout(
        lambda x: np.array(np.concatenate([x[..., :1], x], -1), order="C"), lambda x: x[..., 1:]
    ),
    "stride 2": _spaced(2),  # picked out of a contiguous load
    "stride 5": _spaced(5),  # gathered
}


def draw_layout(rng, shape):
    if not shape or 0 in shape or rng.random() < 0.5:
        return "C"
    return pick(rng, list(LAYOUTS))


def broadcastable(rng, shape):
    """A shape that broadcasts to `shape`."""
    kept = tuple(size if rng.random() < 0.5 else 1 for size in shape)
    return kept[rng.integers(len(shape) + 1) :] if rng.random() < 0.4 else kept


def any_integers(rng, shape, dtype):
    """Small ones, the extremes of the dtype, and any between."""
    limits = np.iinfo(dtype)
    small = rng.integers(max(limits.min, -9), 10, shape, dtype)
    anywhere = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    extreme = np.array([limits.min, limits.max], dtype)[rng.integers(2, size=shape)]
    return np.choose(rng.choice(3, shape, p=[0.6, 0.3, 0.1]), [small, anywhere, extreme])


def with_nans(rng, x):
    """`x` with about two of its elements NaN, so that most results stay numbers."""
    return np.where(rng.random(x.shape) * max(x.size, 4) < 2, np.nan, x).astype(x.dtype)
