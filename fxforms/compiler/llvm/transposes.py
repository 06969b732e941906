"""Copies between rows in memory and a local that has one vector, across those rows, per column."""

from collections.abc import Sequence
from typing import NamedTuple

from fxforms.compiler.llvm import vectors
from fxforms.compiler.llvm.builder import Function, Reg, i64, split_type, vector
from fxforms.core.types import DType

_PIECE_BYTES = 16  # shuffles within so many bytes are the cheapest on every target


class Rows(NamedTuple):
    first: Reg
    stride: int
    length: int
    count: int  # how many of the `lanes` rows exist
    lanes: int
    dtype: DType

    @property
    def can_transpose(self) -> bool:
        side = _PIECE_BYTES // self.dtype.itemsize
        return self.lanes >= side and (self.length >= side or self.length == self.stride)


def transpose(f: Function, rows: Rows, local: Reg, inwards: bool) -> None:
    """Copy the rows to the local if `inwards`, and otherwise back from it."""
    dtype, lanes, element = rows.dtype, rows.lanes, vectors.element_type(rows.dtype)
    side = _PIECE_BYTES // dtype.itemsize

    def columns(start: Reg, count: int) -> list[Reg]:
        first = vectors.advance(f, local, vector(element, lanes), start)
        return [vectors.advance(f, first, element, i * lanes) for i in range(count)]

    def read(pointers: Sequence[Reg], n: int) -> list[Reg]:
        return [vectors.load(f, pointer, dtype, 1, n, n) for pointer in pointers]

    def write(values: Sequence[Reg], pointers: Sequence[Reg]) -> None:
        for value, pointer in zip(values, pointers, strict=False):
            vectors.store(f, value, pointer, dtype, 1, split_type(value.type)[1])

    if rows.length < side:  # such short rows lie end to end
        n, places = rows.length, columns(i64(0), rows.length)
        if inwards:
            starts = [vectors.advance(f, rows.first, element, i) for i in range(n)]
            write([vectors.load(f, start, dtype, n, lanes, rows.count) for start in starts], places)
        else:
            picks = (i * lanes + row for row in range(rows.count) for i in range(n))
            write([vectors.shuffle(f, _joined(f, read(places, lanes)), picks)], [rows.first])
        return
    with f.loop(0, rows.length, side) as (index, _):
        start = f.call("llvm.smin.i64", [index, i64(rows.length - side)], "i64")
        corner = vectors.advance(f, rows.first, element, start)
        places = [vectors.advance(f, corner, element, i * rows.stride) for i in range(rows.count)]
        if inwards:
            missing = [Reg(vector(element, side), "zeroinitializer")] * (lanes - rows.count)
            pieces = read(places, side) + missing
            squares = [_joined(f, pieces[i::side]) for i in range(side)]
            write(_transposed(f, squares), columns(start, side))
        else:
            squares = _transposed(f, read(columns(start, side), lanes))
            spans = [range(i - i % side, i - i % side + side) for i in range(rows.count)]
            write([vectors.shuffle(f, squares[i % side], s) for i, s in enumerate(spans)], places)


def _joined(f: Function, parts: list[Reg]) -> Reg:
    """Vectors of one type, end to end, and then zeros up to a power of two of them."""
    while len(parts) > 1:
        parts = [*parts, Reg(parts[0].type, "zeroinitializer")]
        both = range(2 * split_type(parts[0].type)[1])
        parts = [vectors.mix(f, x, y, both) for x, y in zip(parts[::2], parts[1::2], strict=False)]
    return parts[0]


def _transposed(f: Function, rows: list[Reg]) -> list[Reg]:
    """Transpose each of the squares that lie side by side in these vectors."""
    side, lanes = len(rows), split_type(rows[0].type)[1]
    half = side // 2
    low = [i - i % side + i % side // 2 + i % 2 * lanes for i in range(lanes)]
    for _ in range(side.bit_length() - 1):
        rows = [
            vectors.mix(f, rows[i], rows[i + half], [pick + skip for pick in low])
            for i in range(half)
            for skip in (0, half)
        ]
    return rows
