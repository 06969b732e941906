"""A stable `argsort` along the last axis: a bottom-up merge sort whose merges have no branch."""

import math
from collections.abc import Callable

import numpy as np

from fxforms.compiler.kernels.library import CallSite, KernelRequest, LibraryKernel, library_kernel
from fxforms.compiler.llvm import scalar_ops, vectors
from fxforms.compiler.llvm.builder import Function, Reg, i64
from fxforms.compiler.llvm.maths.lanes import Lanes, where
from fxforms.core.types import DType
from fxforms.ops.sorting import argsort

_POSITION: DType = np.dtype(np.int64)


def _read(pointer: Reg, index: Lanes, dtype: DType = _POSITION) -> Lanes:
    f, type = index.f, scalar_ops.memory_type(dtype)
    loaded = f.op(type, f"load {type}, {vectors.advance(f, pointer, index.reg, type)}")
    return Lanes(f, scalar_ops.from_memory(f, loaded, dtype), dtype)


def _write(pointer: Reg, index: Lanes, position: Lanes) -> None:
    index.f.do(f"store {position.reg}, {vectors.advance(index.f, pointer, index.reg, 'i64')}")


def _merge_runs(
    source: Reg, merged: Reg, length: int, run: Lanes, key: Callable[[Lanes], Lanes]
) -> None:
    """Merge each pair of neighbouring sorted runs, of `run` positions each."""
    f, position = run.f, run.with_register
    with f.loop(0, ((run * 2 + (length - 1)) / (run * 2)).reg) as (pair, _):
        start = position(pair) * run * 2
        middle, stop = ((start + run * n).intrinsic("smin", length) for n in (1, 2))
        with f.loop(start.reg, stop.reg, carried=[start.reg, middle.reg]) as (slot, heads):
            left, right = map(position, heads)
            # A run that has ended is still read, inside the row, and then ignored.
            first, second = (_read(source, i.intrinsic("smin", length - 1)) for i in (left, right))
            x, y = key(first), key(second)
            overtakes = (y < x) | (x.differs(x) & y.equals(y))  # NaN comes last
            from_right = (right < stop) & ((left >= middle) | overtakes)
            _write(merged, position(slot), where(from_right, second, first))
            step = from_right.converted("zext", _POSITION)
            heads[:] = (left + 1 - step).reg, (right + step).reg


@library_kernel(argsort, contiguous=True)
def _lower(request: KernelRequest, *, kind: str | None) -> LibraryKernel | None:
    ((shape, dtype, _),) = request.operands
    # The other kinds stay with NumPy, so that ties fall as they do there.
    if kind not in ("stable", "mergesort") or not scalar_ops.has_type(dtype):
        return None
    size, length = math.prod(shape), shape[-1]
    passes = (length - 1).bit_length()

    def emit(f: Function, site: CallSite) -> None:
        one = Lanes(f, i64(1), _POSITION)
        with f.loop(0, size, length) as (row, _):
            keys = vectors.advance(f, site.operands[0], row, scalar_ops.memory_type(dtype))
            order = vectors.advance(f, site.results[0], row, "i64")
            # The two buffers swap after each pass, and the last pass must fill the result.
            buffers = [site.scratch, order] if passes % 2 else [order, site.scratch]
            with f.loop(0, length) as (i, _):
                _write(buffers[0], one.with_register(i), one.with_register(i))
            with f.loop(0, passes, carried=buffers) as (level, current):
                run = one << one.with_register(level)
                _merge_runs(current[0], current[1], length, run, lambda i: _read(keys, i, dtype))
                current.reverse()

    return LibraryKernel(emit, work=10 * size * passes, scratch_bytes=8 * length)
