"""Float vectors whose masks may be known only at run time. Here one lane is still a vector."""

from collections.abc import Sequence

from fxforms.compiler.llvm import vectors
from fxforms.compiler.llvm.builder import Function, Index, Reg, literal, mangled, split_type
from fxforms.compiler.llvm.vectors import advance
from fxforms.core.types import DType

ELEMENTS = {4: "float", 8: "double"}  # by size in bytes
BYTES = {element: size for size, element in ELEMENTS.items()}


def is_supported(dtype: DType) -> bool:
    return dtype.kind == "f" and dtype.itemsize in ELEMENTS


def table_entry(f: Function, table: Reg, index: Index) -> Reg:
    return f.op("i64", f"load i64, {advance(f, table, index, 'i64')}")


def first_lanes(f: Function, count: Index, lanes: int) -> Reg | None:
    """The mask of the first `count` lanes, at most all. `None` stands for all."""
    if isinstance(count, int):
        return None if count >= lanes else vectors.first_lanes(lanes, count)
    limit = vectors.broadcast(f, f.convert("trunc", count, "i32"), lanes)
    return f.compare("icmp slt", vectors.constants("i32", range(lanes)), limit)


def load(f: Function, type: str, pointer: Reg, mask: Reg | None = None, fill: float = 0) -> Reg:
    """Lanes outside `mask` are `fill`, and their memory is not touched."""
    if mask is None:
        return f.op(type, f"load {type}, {pointer}, align 4")
    arguments = [pointer, Reg("i32", "4"), mask, literal(type, fill)]
    return f.call(f"llvm.masked.load.{mangled(type)}.p0", arguments, type)


def store(f: Function, value: Reg, pointer: Reg, mask: Reg | None = None) -> None:
    if mask is None:
        f.do(f"store {value}, {pointer}, align 4")
    else:
        arguments = [value, pointer, Reg("i32", "4"), mask]
        f.call(f"llvm.masked.store.{mangled(value.type)}.p0", arguments)


def clear(f: Function, pointer: Reg, nbytes: Index) -> None:
    f.call("llvm.memset.p0.i64", [pointer, Reg("i8", "0"), nbytes, Reg("i1", "false")])


def copy(f: Function, destination: Reg, source: Reg, nbytes: int) -> None:
    f.call("llvm.memcpy.p0.p0.i64", [destination, source, nbytes, Reg("i1", "false")])


def transposed(f: Function, rows: Sequence[Reg]) -> list[Reg]:
    """The columns of a square of vectors, by shuffles that each are one instruction."""
    n = len(rows)
    short = min(n, 16 // BYTES[split_type(rows[0].type)[0]])  # elements in 128 bits
    # First transpose within each 128 bits, then exchange ever larger blocks.
    rows = vectors.transposed_squares(f, rows, short)
    while short < n:
        low = [i + (n - short if i & short else 0) for i in range(n)]
        high = [lane + short for lane in low]
        rows = [
            vectors.mix(f, rows[i & ~short], rows[i | short], high if i & short else low)
            for i in range(n)
        ]
        short *= 2
    return rows
