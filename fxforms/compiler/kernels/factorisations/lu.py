"""LU factors with partial pivoting, one strip of columns at a time from the left."""

import math

from fxforms.compiler.kernels.factorisations import stacks
from fxforms.compiler.kernels.factorisations.stacks import Matrix
from fxforms.compiler.kernels.factorisations.strips import Strip, StripShape, minus_multiple, spread
from fxforms.compiler.kernels.library import CallSite, KernelRequest, LibraryKernel, library_kernel
from fxforms.compiler.llvm import vectors
from fxforms.compiler.llvm.builder import Function, Index, Reg, literal
from fxforms.ops.linalg import lu


def _swap_rows(a: Matrix, first: Reg, second: Reg, column: Index, lanes: int = 1) -> None:
    values = a.read(first, column, lanes), a.read(second, column, lanes)
    a.write(first, column, values[1])
    a.write(second, column, values[0])


def _row_of_largest(f: Function, strip: Strip, start: Reg, lane: Reg) -> Reg:
    with f.loop(start, strip.shape.size, carried=[start, literal("double", -1)]) as (row, best):
        size = f.call("llvm.fabs.f64", [strip.entries.read(row, lane)], "double")
        is_larger = f.compare("fcmp ogt", size, best[1])
        best[:] = f.select(is_larger, row, best[0]), f.select(is_larger, size, best[1])
    return best[0]


def _clear_below(f: Function, strip: Strip, pivot_row: Reg, lane: Reg) -> None:
    """Eliminate one column below its pivot, and leave the multipliers there."""
    numbers = vectors.constants("i64", range(strip.shape.width))
    is_later = f.compare("icmp sgt", numbers, spread(f, lane, numbers.type))
    pivot, other = strip.entries.read(pivot_row, lane), strip[pivot_row]
    with (
        f.when(f.compare("fcmp une", pivot, 0)),
        f.loop(f.plus(pivot_row, 1), strip.shape.size) as (row, _),
    ):
        value, multiplier = strip[row], f.binary("fdiv", strip.entries.read(row, lane), pivot)
        strip[row] = f.select(is_later, minus_multiple(f, value, multiplier, other), value)
        strip.entries.write(row, lane, multiplier)


@library_kernel(lu)
def lower_lu(request: KernelRequest) -> LibraryKernel | None:
    operands, results, target = request
    if operands[0].dtype.char not in "fd":
        return None
    *stack, size, _ = results[0].shape
    shape = StripShape.for_factoring(max(size, 2), target)._replace(size=size)

    def emit(f: Function, site: CallSite, index: Reg) -> None:
        a = stacks.item(f, site.operands[0], operands[0], index)
        out, order, sign = (
            stacks.item(f, pointer, result, index, rank)
            for pointer, result, rank in zip(site.results, results, (2, 1, 0), strict=True)
        )
        order = order.transposed()
        order.fill(size, 1, lambda row, column: row)
        strip = Strip(f, site.scratch, shape)
        factors = strip.square()
        sign.write(0, 0, literal("double", 1))
        with f.loop(0, size, shape.width) as (start, _):
            columns = strip.columns_from(start)
            strip.load(shape.padded_size, lambda row: a.read_each(order.read(row, 0), columns))
            if size > shape.width:
                strip.substitute(factors, start, unit_diagonal=True)
                strip.eliminate(factors, start, size)
            with f.loop(start, f.minimum(f.plus(start, shape.width), size)) as (row, _):
                lane = f.binary("sub", row, start)
                largest = _row_of_largest(f, strip, row, lane)
                with f.when(f.compare("icmp ne", largest, row)):
                    _swap_rows(strip.entries, row, largest, 0, shape.width)
                    _swap_rows(order, row, largest, 0)
                    with f.loop(0, start, shape.width) as (column, _):
                        _swap_rows(factors, row, largest, column, shape.width)
                    sign.write(0, 0, f.op("double", f"fneg {sign.read(0, 0)}"))
                _clear_below(f, strip, row, lane)
            strip.store(size, factors, start)
        out.fill(size, size, factors.read)

    work = size * size * (size + 24)
    return stacks.for_each(math.prod(stack), emit, work, shape.nbytes + shape.square_bytes, False)
