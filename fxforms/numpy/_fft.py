"""The functions of `numpy.fft`."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fxforms import ops
from fxforms.core.types import Value
from fxforms.numpy._shared.registry import implements
from fxforms.ops import fft as transforms
from fxforms.tensor.convert import as_tensor, result_tensor, value_of
from fxforms.tensor.tensor import ArrayLike, Tensor


def _norm(norm: str | None, opposite: bool = False) -> str:
    norm = "backward" if norm is None else norm
    if norm not in transforms.OPPOSITE_NORM:
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return transforms.OPPOSITE_NORM[norm] if opposite else norm


def _points(n: Any, default: int) -> int:
    count = default if n is None else operator.index(n)
    if count < 1:
        raise ValueError(f"Invalid number of FFT data points ({count}) specified.")
    return count


def _fitted(x: Value, axis: int, size: int) -> Value:
    """`x` cropped, or padded with zeros, to `size` along `axis`."""
    missing = size - x.shape[axis]
    if missing <= 0:
        return ops.slice_axis(x, axis, range(size)) if missing else x
    return ops.concatenate(x, ops.full(ops.resized(x.shape, axis, missing), 0, x.dtype), axis=axis)


def _as_complex(x: Value) -> Value:
    return ops.astype(x, np.result_type(x.dtype, 1j))


@implements(np.fft.fft, using=(False,))
@implements(np.fft.ifft, using=(True,))
def complex_fft(
    inverse: bool, a: ArrayLike, n: Any = None, axis: int = -1, norm: Any = None, out: None = None
) -> Tensor:
    x = _as_complex(value_of(a, saved=False))
    axis = normalize_axis_index(axis, x.ndim)
    x = _fitted(x, axis, _points(n, x.shape[axis]))
    return result_tensor(transforms.fft(x, axis=axis, inverse=inverse, norm=_norm(norm)))


@implements(np.fft.rfft)
def rfft(a: ArrayLike, n: Any = None, axis: int = -1, norm: Any = None, out: None = None) -> Tensor:
    x = value_of(a, saved=False)
    if x.dtype.kind == "c":
        raise TypeError(
            f"rfft needs real input, but got {x.dtype}. Use fft, or take the real part."
        )
    x = ops.astype(x, np.finfo(np.result_type(x.dtype, 1j)).dtype)
    axis = normalize_axis_index(axis, x.ndim)
    x = _fitted(x, axis, _points(n, x.shape[axis]))
    return result_tensor(transforms.rfft(x, axis=axis, norm=_norm(norm)))


@implements(np.fft.irfft)
def irfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: None = None) -> Tensor:
    x = value_of(a, saved=False)
    axis = normalize_axis_index(axis, x.ndim)
    size = _points(n, 2 * (x.shape[axis] - 1))
    spectrum = _fitted(_as_complex(x), axis, size // 2 + 1)
    signal = transforms.irfft(spectrum, size=size, axis=axis, norm=_norm(norm))
    return result_tensor(ops.astype(signal, x.dtype) if x.dtype.kind == "f" else signal)


@implements(np.fft.hfft)
def hfft(a: ArrayLike, n: Any = None, axis: int = -1, norm: Any = None, out: None = None) -> Tensor:
    return irfft(np.conj(a), n, axis, _norm(norm, opposite=True))


@implements(np.fft.ihfft)
def ihfft(a: ArrayLike, n: Any = None, axis: int = -1, norm: Any = None, out: None = None) -> Any:
    return np.conj(rfft(a, n, axis, _norm(norm, opposite=True)))


def _sizes_and_axes(x: Tensor, s: Any, axes: Any) -> list[tuple[int | None, int]]:
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    if s is None:
        return [(None, axis) for axis in axes]
    if len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(s, axes, strict=True)]


def _over_axes(function: Any, along_last: Any, along_others: Any, default_axes: Any) -> None:
    """Register a transform over several axes. One that ends with a real signal goes last."""

    @implements(function)
    def transform(
        a: ArrayLike, s: Any = None, axes: Any = default_axes, norm: Any = None, out: None = None
    ) -> Tensor:
        x = as_tensor(a)
        passes = [(along_others, *pair) for pair in _sizes_and_axes(x, s, axes)]
        if along_last is not along_others:
            passes[-1] = along_last, *passes[-1][1:]
        for one_axis, n, axis in passes if along_last is irfft else reversed(passes):
            x = one_axis(x, n, axis, norm)
        return x


fft, ifft = functools.partial(complex_fft, False), functools.partial(complex_fft, True)
for _name, _last, _others in [
    ("fft", fft, fft),
    ("ifft", ifft, ifft),
    ("rfft", rfft, fft),
    ("irfft", irfft, ifft),
]:
    _over_axes(getattr(np.fft, f"{_name}n"), _last, _others, None)
    _over_axes(getattr(np.fft, f"{_name}2"), _last, _others, (-2, -1))


@implements(np.fft.fftshift, using=(1,))
@implements(np.fft.ifftshift, using=(-1,))
def roll_by_half(direction: int, x: Any, axes: Any = None) -> Any:
    x = as_tensor(x)
    axes = range(x.ndim) if axes is None else np.atleast_1d(axes).tolist()
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], tuple(axes))
