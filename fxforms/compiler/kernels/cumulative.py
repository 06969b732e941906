"""Running sums, products and recurrences along the last axis, in NumPy's order."""

import functools
import math
from collections.abc import Callable

from fxforms import ops
from fxforms.compiler.kernels.library import CallSite, KernelRequest, LibraryKernel, library_kernel
from fxforms.compiler.llvm import scalar_ops, vectors
from fxforms.compiler.llvm.builder import Function, Reg
from fxforms.core.primitive import AnyPrimitive

# `step(apply, previous, *elements)` gives the next result. `apply(primitive, x, y)` emits one op.
_Recurrence = Callable[..., Reg]


def _lower(step: _Recurrence, request: KernelRequest) -> LibraryKernel | None:
    ((shape, dtype),) = request.results
    if not scalar_ops.has_type(dtype):
        return None
    size, element = math.prod(shape), vectors.element_type(dtype)

    def emit(f: Function, site: CallSite) -> None:
        def read(pointer: Reg, index: Reg) -> Reg:
            loaded = vectors.load(f, vectors.advance(f, pointer, index, element), dtype, 0, 1, 1)
            return scalar_ops.from_memory(f, loaded, dtype)

        def write(value: Reg, index: Reg) -> Reg:
            address = vectors.advance(f, site.results[0], index, element)
            vectors.store(f, scalar_ops.to_memory(f, value, dtype), address, dtype, 0, 1)
            return value

        def apply(primitive: AnyPrimitive, x: Reg, y: Reg) -> Reg:
            return scalar_ops.emit(f, primitive, [x, y], [dtype, dtype], dtype)

        with f.loop(0, size, shape[-1]) as (row, _):
            first = write(read(site.operands[-1], row), row)
            start, stop = f.binary("add", row, 1), f.binary("add", row, shape[-1])
            with f.loop(start, stop, carried=[first]) as (index, state):
                elements = [read(pointer, index) for pointer in site.operands]
                state[0] = write(step(apply, state[0], *elements), index)

    return LibraryKernel(emit, work=4 * size)


_RECURRENCES: dict[AnyPrimitive, _Recurrence] = {
    ops.cumsum: lambda apply, total, x: apply(ops.add, total, x),
    ops.cumprod: lambda apply, total, x: apply(ops.multiply, total, x),
    ops.recurrence: lambda apply, last, a, b: apply(ops.add, b, apply(ops.multiply, a, last)),
}
for _primitive, _step in _RECURRENCES.items():
    library_kernel(_primitive, contiguous=True)(functools.partial(_lower, _step))
