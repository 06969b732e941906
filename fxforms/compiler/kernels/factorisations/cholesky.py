"""Cholesky factors, a few rows at a time. Each such band, transposed, is one strip."""

import math

from fxforms.compiler.kernels.factorisations import stacks
from fxforms.compiler.kernels.factorisations.strips import Strip, StripShape, minus_multiple, spread
from fxforms.compiler.kernels.library import CallSite, KernelRequest, LibraryKernel, library_kernel
from fxforms.compiler.llvm.builder import Function, Reg, i64, literal
from fxforms.ops.linalg import cholesky


def _factor_diagonal_block(f: Function, strip: Strip, start: Reg, stop: Reg, failed: Reg) -> Reg:
    """Finish the strip's rows from `start`. Return whether any pivot so far was not positive."""
    with f.loop(start, stop, carried=[failed]) as (row, state):
        lane = f.binary("sub", row, start)
        with f.loop(start, row, carried=[strip[row]]) as (earlier, values):
            factor = strip.entries.read(earlier, lane)
            values[0] = minus_multiple(f, values[0], factor, strip[earlier])
        strip[row] = values[0]
        pivot = strip.entries.read(row, lane)
        state[0] = f.binary("or", state[0], f.compare("fcmp ole", pivot, 0))
        root = f.call("llvm.sqrt.f64", [pivot], "double")
        strip[row] = f.binary("fdiv", values[0], spread(f, root, values[0].type))
        strip.entries.write(row, lane, root)
    return state[0]


@library_kernel(cholesky)
def lower_cholesky(request: KernelRequest, *, check: bool) -> LibraryKernel | None:
    operands, results, target = request
    if operands[0].dtype.char not in "fd":
        return None
    *stack, size, _ = results[0].shape
    shape = StripShape.for_factoring(size, target)

    def emit(f: Function, site: CallSite, index: Reg) -> None:
        bands = stacks.item(f, site.operands[0], operands[0], index).transposed()
        strip = Strip(f, site.scratch, shape)
        factor = strip.square()
        with f.loop(0, size, shape.width, carried=[literal("i1", 0)]) as (start, failed):
            end, rows = f.plus(start, shape.width), strip.columns_from(start)
            strip.load(f.minimum(end, shape.padded_size), lambda at: bands.read_each(at, rows))
            stop = f.minimum(end, size)
            if size > shape.width:
                strip.substitute(factor, start, unit_diagonal=False)
                band = strip.entries.transposed().starting_at(f.binary("sub", i64(0), start), 0)
                strip.eliminate(band, start, stop)
            failed[0] = _factor_diagonal_block(f, strip, start, stop, failed[0])
            strip.store(stop, factor.transposed(), start)

        def entry(row: Reg, column: Reg) -> Reg:
            inside = f.compare("icmp sle", column, row)
            return f.select(inside, factor.read(row, column), literal("double", 0))

        out = stacks.item(f, site.results[0], results[0], index)
        out.fill(size, size, entry)
        message = "Matrix is not positive definite" if check else None
        stacks.report_failure(
            f, site, failed[0], message, lambda nan: out.fill(size, size, lambda *_: nan)
        )

    work = size * size * (size // 3 + 16)
    return stacks.for_each(math.prod(stack), emit, work, shape.nbytes + shape.square_bytes, check)
