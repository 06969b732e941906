"""The bounds check that comes before a gather or a scatter."""

from fxforms.compiler.library import CallSite, LibraryKernel
from fxforms.compiler.llvm.builder import Function
from fxforms.compiler.llvm.vectors import advance
from fxforms.compiler.runtime import services


def index_check(count: int, size: int, axis: int) -> LibraryKernel:
    """Copies `count` indices, counted from the start, or raises for the first out of range."""
    message = f"index {{}} is out of bounds for axis {axis} with size {size}"

    def emit(f: Function, site: CallSite) -> None:
        with f.loop(0, count) as (i, _):
            given = f.op("i64", f"load i64, {advance(f, site.operands[0], 'i64', i)}")
            index = f.select(f.compare("icmp slt", given, 0), f.binary("add", given, size), given)
            with f.when(f.compare("icmp uge", index, size)):
                services.fail(f, site.context, IndexError, message, [given])
                f.do("ret void")
                f.start_block(f.fresh("unreachable"))
            f.do(f"store {index}, {advance(f, site.results[0], 'i64', i)}")

    return LibraryKernel(emit, work=2 * count, can_fail=True)
