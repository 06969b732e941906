"""How far rounding may have moved each eigenvalue or singular value.

A few steps at the size of the largest value is a bound for any matrix. The small values of a
diagonal or badly scaled one can be far more accurate than that. So the error is measured: from the
sizes of the entries that a value's vectors meet, and from the residual that LAPACK left there.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fxforms.core.primitive import Primitive
from fxforms.core.types import Array, ArrayType
from fxforms.ops.families import all_with_batch
from fxforms.ops.linalg.clusters import NOISE_STEPS, noise_floor
from fxforms.ops.linalg.matrices import adjoint, real_dtype, triangle_mask
from fxforms.ops.linalg.solve_inv import inv


def _error_bound(a: Any, w: Array, right: Array, image: Array, left: Array) -> Array:
    """A first-order bound for each value, where `a @ right` should be `image * w`."""
    rounding = abs(a) @ (abs(right) * np.finfo(w.dtype).eps)
    residual = abs(a @ right - image * w[..., None, :])
    noise = NOISE_STEPS * np.sum(abs(left) * (rounding + residual), axis=-2)
    return np.asarray(np.fmin(noise, np.inf))  # NaN means that there is no bound


def _with_neighbours(w: Array, noise: Array) -> Array:
    """A value that lies within the noise of another is no better separated than that one."""
    reaches = abs(w[..., None] - w[..., None, :]) <= noise[..., None, :]
    return np.asarray(np.where(reaches, noise[..., None, :], noise[..., None]).max(axis=-1))


def _eigh_noise(a: Array, w: Array, v: Array, *, lower: bool) -> Array:
    floor: Array = np.broadcast_to(noise_floor(w), w.shape)
    if not np.any(np.diff(w) <= floor[..., 1:]):
        return floor.copy()
    whole = np.where(triangle_mask(a.shape[-1], lower, False), a, adjoint(a))
    return _with_neighbours(w, np.minimum(floor, _error_bound(whole, w, v, v, v)))


def _svd_noise(a: Array, s: Array, u: Array, v: Array, *, complete: bool) -> Array:
    floor: Array = np.broadcast_to(noise_floor(s), s.shape)
    if not np.any(-np.diff(s, append=0) <= floor):
        return floor.copy()
    u, v = u[..., : s.shape[-1]], v[..., : s.shape[-1]]
    both_sides = _error_bound(a, s, v, u, u) + _error_bound(adjoint(a), s, u, v, v)
    return _with_neighbours(s, np.minimum(floor, both_sides))


def _eig_noise(a: Array, w: Array, v: Array) -> Array:
    """It can be above the floor, since an ill-conditioned value magnifies rounding."""
    return _with_neighbours(w, _error_bound(a, w, v, v, np.asarray(inv(v, check=False)).mT))


_BY_KIND: dict[str, Callable[..., Array]] = {
    "eigh": _eigh_noise,
    "svd": _svd_noise,
    "eig": _eig_noise,
}


def _noise(a: Array, *factors: Array, kind: str, **options: bool) -> Array:
    with np.errstate(all="ignore"):
        return _BY_KIND[kind](a, *factors, **options)


# (a, values, *vectors): a real bound for each value.
value_noise: Primitive = Primitive(
    "value_noise",
    _noise,
    lambda a, w, *vectors, **params: ArrayType(w.shape, real_dtype(w.dtype)),
    lambda batch, *args, **params: value_noise(*all_with_batch(batch, args), **params),
)
