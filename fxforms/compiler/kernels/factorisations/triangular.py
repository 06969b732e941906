"""Triangular solves. Every variant is forward substitution on some view of its operands."""

import math

from fxforms.compiler.kernels.factorisations import stacks
from fxforms.compiler.kernels.factorisations.stacks import Matrix
from fxforms.compiler.kernels.factorisations.strips import Strip, StripShape, widest
from fxforms.compiler.kernels.library import CallSite, KernelRequest, LibraryKernel, library_kernel
from fxforms.compiler.llvm.builder import Function, Reg, i64, literal
from fxforms.ops.linalg import triangular_solve

# Each job copies the triangle, so it needs enough columns to repay that.
_COLUMNS_PER_JOB = 96
_JOBS_WANTED = 8


def _has_zero_on_diagonal(f: Function, a: Matrix, size: int) -> Reg:
    with f.loop(0, size, carried=[literal("i1", 0)]) as (row, found):
        found[0] = f.binary("or", found[0], f.compare("fcmp oeq", a.read(row, row), 0))
    return found[0]


def _copy_lower_triangle(f: Function, source: Matrix, target: Matrix, size: int) -> Matrix:
    with f.loop(0, size) as (row, _), f.loop(0, f.plus(row, 1)) as (column, _):
        target.write(row, column, source.read(row, column))
    return target


@library_kernel(triangular_solve)
def lower_triangular_solve(
    request: KernelRequest, *, lower: bool, unit_diagonal: bool, transpose: bool, check: bool
) -> LibraryKernel | None:
    operands, results, target = request
    if operands[0].dtype.char not in "fd":
        return None
    *stack, size, columns = results[0].shape
    shape = StripShape(size, min(widest(target), 1 << columns.bit_length() - 1))
    parts = max(1, min(columns // _COLUMNS_PER_JOB, _JOBS_WANTED // math.prod(stack)))
    # Whatever does not fill a strip is covered by moving a job's last strip back, inside that job.
    share = columns // parts // shape.width * shape.width
    streams_well = operands[0].dtype.itemsize == 8 and abs(operands[0].strides[-1 - transpose]) == 1
    copies = columns > 2 * shape.width and not streams_well

    def emit(f: Function, site: CallSite, job: Reg) -> None:
        index, part = f.binary("udiv", job, parts), f.binary("urem", job, parts)
        a, b = (stacks.item(f, *pair, index) for pair in zip(site.operands, operands, strict=True))
        x = stacks.item(f, site.results[0], results[0], index)
        a = a.transposed() if transpose else a
        if lower == transpose:
            a = a.upside_down(size).transposed().upside_down(size).transposed()
            b, x = b.upside_down(size), x.upside_down(size)
        strip = Strip(f, site.scratch, shape)
        a = _copy_lower_triangle(f, a, strip.square(), size) if copies else a
        start = f.binary("mul", part, share)
        is_last = f.compare("icmp eq", part, parts - 1)
        stop = f.select(is_last, i64(columns), i64(f.plus(start, share)))
        with f.loop(start, stop, shape.width) as (column, _):
            first = f.minimum(column, columns - shape.width)
            strip.load(shape.padded_size, lambda row: b.read(row, first, shape.width))
            strip.substitute(a, size, unit_diagonal)
            strip.store(size, x, first)

        def fill_with_nan(nan: Reg) -> None:
            with f.loop(0, size) as (row, _), f.loop(start, stop) as (column, _):
                x.write(row, column, nan)

        if not unit_diagonal:
            singular = _has_zero_on_diagonal(f, a, size)
            stacks.report_failure(
                f, site, singular, "Singular matrix" if check else None, fill_with_nan
            )

    nbytes = shape.nbytes + copies * shape.square_bytes
    return stacks.for_each(math.prod(stack) * parts, emit, size * (size + 8) * share, nbytes, check)
