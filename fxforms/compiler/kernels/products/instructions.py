"""Short spellings of the address arithmetic and vector instructions that these kernels use."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from fxforms.compiler.llvm.builder import Function, Reg, i64, literal, mangled, split_type, vector
from fxforms.compiler.llvm.vectors import advance
from fxforms.core.types import DType

ELEMENTS = {4: "float", 8: "double"}  # by size in bytes
BYTES = {element: size for size, element in ELEMENTS.items()}

Int = int | Reg


def is_supported(dtype: DType) -> bool:
    return dtype.kind == "f" and dtype.itemsize in ELEMENTS


def plus(f: Function, x: Int, y: Int) -> Int:
    if isinstance(x, int) and isinstance(y, int):
        return x + y
    return y if x == 0 else x if y == 0 else f.binary("add", i64(x), i64(y))


def minus(f: Function, x: Int, y: Int) -> Int:
    return plus(f, x, -y) if isinstance(y, int) else f.binary("sub", i64(x), y)


def times(f: Function, x: Int, y: Int) -> Int:
    if isinstance(x, int) and isinstance(y, int):
        return x * y
    return 0 if 0 in (x, y) else x if y == 1 else f.binary("mul", i64(x), i64(y))


def least(f: Function, x: Int, y: Int) -> Int:
    if isinstance(x, int) and isinstance(y, int):
        return min(x, y)
    return f.call("llvm.smin.i64", [i64(x), i64(y)], "i64")


def remainder(f: Function, x: Int, divisor: int) -> Int:
    return x % divisor if isinstance(x, int) else f.binary("urem", x, divisor)


def unravel(f: Function, index: Int, sizes: Sequence[int]) -> list[Int]:
    """The coordinates of a flat index, which must be in range. The last varies fastest."""
    coordinates: list[Int] = [0] * len(sizes)
    varying = [axis for axis, size in enumerate(sizes) if size > 1]
    for axis in varying[:0:-1]:
        size = sizes[axis]
        coordinates[axis] = remainder(f, index, size)
        index = index // size if isinstance(index, int) else f.binary("udiv", index, size)
    if varying:
        coordinates[varying[0]] = index
    return coordinates


def dot(f: Function, coordinates: Iterable[Int], strides: Iterable[int]) -> Int:
    total: Int = 0
    for coordinate, stride in zip(coordinates, strides, strict=True):
        total = plus(f, total, times(f, coordinate, stride))
    return total


def entry(f: Function, table: Reg, index: Int) -> Reg:
    return f.op("i64", f"load i64, {advance(f, table, index, 'i64')}")


@contextmanager
def repeat(f: Function, stop: Int, step: int = 1) -> Iterator[Int]:
    """A loop from zero, or just its body if that is known to run once."""
    if isinstance(stop, int) and 0 < stop <= step:
        yield 0
    else:
        with f.loop(0, stop, step) as (index, _):
            yield index


@contextmanager
def nest(f: Function, counts: Sequence[Int]) -> Iterator[list[Int]]:
    with ExitStack() as loops:
        yield [loops.enter_context(repeat(f, count)) for count in counts]


def filled(type: str, value: float) -> Reg:
    """Like `literal`, but a vector of one lane stays a vector."""
    return Reg(type, f"splat ({literal(split_type(type)[0], value)})")


def compare(f: Function, opcode: str, x: Reg, y: Reg) -> Reg:
    """Like `Function.compare`, but a vector of one lane stays a vector."""
    return Reg(f"<{split_type(x.type)[1]} x i1>", f.binary(opcode, x, y).name)


def splat(f: Function, x: Reg, lanes: int) -> Reg:
    type = f"<{lanes} x {x.type}>"
    first = f.op(type, f"insertelement {type} poison, {x}, i64 0")
    return f.op(type, f"shufflevector {first}, {type} poison, <{lanes} x i32> zeroinitializer")


def constant_vector(element: str, values: Iterable[int]) -> Reg:
    items = [f"{element} {int(value)}" for value in values]
    return Reg(f"<{len(items)} x {element}>", f"<{', '.join(items)}>")


def shuffle(f: Function, x: Reg, y: Reg, indices: Sequence[int]) -> Reg:
    type = f"<{len(indices)} x {split_type(x.type)[0]}>"
    return f.op(type, f"shufflevector {x}, {y}, {constant_vector('i32', indices)}")


def first_lanes(f: Function, count: Int, lanes: int) -> Reg | None:
    """The mask of the first `count` lanes, at most all. `None` stands for all."""
    if isinstance(count, int):
        return None if count >= lanes else constant_vector("i1", (i < count for i in range(lanes)))
    limit = splat(f, f.convert("trunc", count, "i32"), lanes)
    return compare(f, "icmp slt", constant_vector("i32", range(lanes)), limit)


def load(f: Function, type: str, pointer: Reg, mask: Reg | None = None, fill: float = 0) -> Reg:
    """Lanes outside `mask` are `fill`, and their memory is not touched."""
    if mask is None:
        return f.op(type, f"load {type}, {pointer}, align 4")
    arguments = [pointer, Reg("i32", "4"), mask, filled(type, fill)]
    return f.call(f"llvm.masked.load.{mangled(type)}.p0", arguments, type)


def store(f: Function, value: Reg, pointer: Reg, mask: Reg | None = None) -> None:
    if mask is None:
        f.do(f"store {value}, {pointer}, align 4")
    else:
        arguments = [value, pointer, Reg("i32", "4"), mask]
        f.call(f"llvm.masked.store.{mangled(value.type)}.p0", arguments)


def multiply_add(f: Function, x: Reg, y: Reg, z: Reg) -> Reg:
    return f.call(f"llvm.fmuladd.{mangled(x.type)}", [x, y, z], x.type)


def clear(f: Function, pointer: Reg, nbytes: Int) -> None:
    f.call("llvm.memset.p0.i64", [pointer, Reg("i8", "0"), i64(nbytes), Reg("i1", "false")])


def copy(f: Function, destination: Reg, source: Reg, nbytes: int) -> None:
    f.call("llvm.memcpy.p0.p0.i64", [destination, source, i64(nbytes), Reg("i1", "false")])


def transposed(f: Function, rows: Sequence[Reg]) -> list[Reg]:
    """The columns of a square of vectors, by shuffles that each are one instruction."""
    n = len(rows)
    short = min(n, 16 // BYTES[split_type(rows[0].type)[0]])  # elements in 128 bits
    rows = list(rows)
    half = short // 2
    for _ in range(short.bit_length() - 1):  # interleave within each 128 bits
        low = [i - i % short + i % short // 2 + i % 2 * n for i in range(n)]
        rows = [
            shuffle(f, rows[top + i], rows[top + i + half], [lane + skip for lane in low])
            for top in range(0, n, short)
            for i in range(half)
            for skip in (0, half)
        ]
    while short < n:  # then exchange ever larger blocks
        low = [i + (n - short if i & short else 0) for i in range(n)]
        high = [lane + short for lane in low]
        rows = [
            shuffle(f, rows[i & ~short], rows[i | short], high if i & short else low)
            for i in range(n)
        ]
        short *= 2
    return rows


def vector_of(itemsize: int, lanes: int) -> str:
    return vector(ELEMENTS[itemsize], lanes)
