"""Adam's running mean of squared gradients, for gradients of any size.

Half of a dtype's exponents have no square in it. So an element whose mean square is out of range is
stored as minus its root, which always fits. The others are stored as they are.
"""

import contextlib

import numpy as np

from fxforms.numpy._shared.arguments import root_of_squares
from fxforms.tensor.convert import contains_tensor, result_dtype
from fxforms.tensor.tensor import AnyArray


def updated_second_moment(
    stored: AnyArray, gradient: AnyArray, beta: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """`beta * stored + (1 - beta) * abs(gradient) ** 2`, as it is stored, and its root."""
    # A Python number or an integer would not overflow as NumPy's floats do.
    gradient = np.multiply(gradient, result_dtype(stored).type(1))
    if not contains_tensor([stored, gradient, beta]) and not np.any(stored < 0):
        with contextlib.suppress(FloatingPointError), np.errstate(over="raise", under="raise"):
            square = (beta * stored + (1 - beta) * _square(gradient)).astype(
                stored.dtype, copy=False
            )
            return square, np.sqrt(square)
    with np.errstate(over="ignore", under="ignore"):
        return _updated_at_any_size(stored, gradient, beta)


def _square(x: AnyArray) -> AnyArray:
    return (x * x.conjugate()).real if x.dtype.kind == "c" else x * x


def _updated_at_any_size(
    stored: AnyArray, gradient: AnyArray, beta: AnyArray
) -> tuple[AnyArray, AnyArray]:
    info = np.finfo(stored.dtype)
    is_root = stored < 0
    kept = np.where(is_root, root_of_squares(beta).astype(info.dtype), beta) * np.where(
        is_root, -stored, stored
    )
    # Extreme elements are multiplied by a power of two, which is exact, before they are squared.
    limit, shift = (np.ldexp(info.dtype.type(1), info.maxexp * n // 8) for n in (3, 6))
    limit_of_kept, size = np.where(is_root, limit, limit * limit), abs(gradient)
    huge = (size > limit) | (kept > limit_of_kept)
    tiny = (size < 1 / limit) & (kept * limit_of_kept < 1) & ((size > 0) | (kept > 0))
    scale, unscale = (
        np.where(huge, 1 / factor, np.where(tiny, factor, 1)) for factor in (shift, 1 / shift)
    )
    kept = kept * scale
    scaled = kept * np.where(is_root, kept, scale) + (1 - beta) * _square(gradient * scale)
    scaled = scaled.astype(info.dtype)
    square, root = scaled * unscale * unscale, root_of_squares(scaled) * unscale
    out_of_range = (square > info.max) | (tiny & (square < info.tiny))
    return np.where(out_of_range, -root, square)[()], root
