"""Packing booleans into bytes, and unpacking them."""

from typing import Any

import numpy as np

from fxforms.numpy._shared.registry import implements
from fxforms.tensor.convert import as_tensor
from fxforms.tensor.tensor import AnyArray, ArrayLike


def _bit_shifts(bitorder: str) -> AnyArray:
    np.packbits([0], bitorder=bitorder)  # type: ignore[call-overload]
    return np.arange(8, dtype=np.uint8)[:: -1 if bitorder.startswith("b") else 1]


@implements(np.packbits)
def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: str = "big") -> Any:
    x = np.atleast_1d(as_tensor(a))
    if x.dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    bits = np.moveaxis(x.flatten() if axis is None else x, axis or 0, -1) != 0
    bits = np.pad(bits, [(0, 0)] * (bits.ndim - 1) + [(0, -bits.shape[-1] % 8)])
    octets = bits.reshape(*bits.shape[:-1], bits.shape[-1] // 8, 8)
    return np.moveaxis((octets << _bit_shifts(bitorder)).sum(-1, np.uint8), -1, axis or 0)


@implements(np.unpackbits)
def unpackbits(a: ArrayLike, /, axis: Any = None, count: Any = None, bitorder: str = "big") -> Any:
    x = np.atleast_1d(as_tensor(a))
    if x.dtype != np.uint8:
        raise TypeError("Expected an input array of unsigned byte data type")
    octets = np.moveaxis(x.flatten() if axis is None else x, axis or 0, -1)
    size = 8 * octets.shape[-1]
    if count is not None and count < -size:
        raise ValueError("-count larger than number of elements")
    bits = ((octets[..., None] >> _bit_shifts(bitorder)) & 1).reshape(*octets.shape[:-1], size)
    bits = np.pad(bits, [(0, 0)] * (bits.ndim - 1) + [(0, max((count or 0) - size, 0))])
    return np.moveaxis(bits[..., :count], -1, axis or 0)
