"""The steps that raise an error because of what an array holds."""

from fxforms.compiler.library import CallSite, LibraryKernel
from fxforms.compiler.llvm.builder import Function, Reg
from fxforms.compiler.llvm.vectors import advance
from fxforms.compiler.runtime import services


def index_check(count: int, size: int, axis: int) -> LibraryKernel:
    """Copies `count` indices, counted from the start, or raises for the first out of range."""
    message = f"index {{}} is out of bounds for axis {axis} with size {size}"

    def emit(f: Function, site: CallSite) -> None:
        with f.loop(0, count) as (i, _):
            given = f.op("i64", f"load i64, {advance(f, site.operands[0], 'i64', i)}")
            index = f.select(f.compare("icmp slt", given, 0), f.binary("add", given, size), given)
            _fail_if(f, site, f.compare("icmp uge", index, size), IndexError, message, given)
            f.do(f"store {index}, {advance(f, site.results[0], 'i64', i)}")

    return LibraryKernel(emit, work=2 * count, can_fail=True)


def all_true_check(count: int, error: type[Exception], message: str) -> LibraryKernel:
    """Raises unless all of `count` booleans hold."""
    template = message.replace("{", "{{").replace("}", "}}")

    def emit(f: Function, site: CallSite) -> None:
        with f.loop(0, count) as (i, _):
            valid = f.op("i8", f"load i8, {advance(f, site.operands[0], 'i8', i)}")
            _fail_if(f, site, f.compare("icmp eq", valid, 0), error, template)

    return LibraryKernel(emit, work=count, can_fail=True)


def _fail_if(
    f: Function, site: CallSite, condition: Reg, error: type[Exception], message: str, *values: Reg
) -> None:
    with f.when(condition):
        services.fail(f, site.context, error, message, values)
        f.do("ret void")
        f.start_block(f.fresh("unreachable"))
