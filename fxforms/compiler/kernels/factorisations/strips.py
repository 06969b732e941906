"""Elimination on a strip: a few columns, copied out so that each row is one vector in cache."""

from collections.abc import Callable
from typing import NamedTuple

from fxforms.compiler.kernels.factorisations.stacks import Matrix
from fxforms.compiler.llvm import vectors
from fxforms.compiler.llvm.builder import Function, Index, Reg, i64, split_type
from fxforms.compiler.llvm.indices import round_up
from fxforms.compiler.llvm.target import Target

# With two registers to a row, this many rows at once keep both multiply-add units busy.
_TILE_ROWS = 4


def widest(target: Target) -> int:
    return 2 * target.vector_bytes // 8


def spread(f: Function, value: Reg, type: str) -> Reg:
    return vectors.splat(f, value, split_type(type)[1])


def minus_multiple(f: Function, row: Reg, factor: Reg, other: Reg) -> Reg:
    """`row - factor * other`."""
    product = f.binary("fmul contract", spread(f, factor, row.type), other)
    return f.binary("fsub contract", row, product)


class StripShape(NamedTuple):
    size: int  # rows
    width: int

    @classmethod
    def for_factoring(cls, size: int, target: Target) -> "StripShape":
        """Strips that cover a square matrix, each starting at the first row of a tile."""
        return cls(size, min(widest(target), 1 << (size - 1).bit_length()))

    @property
    def tile(self) -> int:
        return min(_TILE_ROWS, self.size)

    @property
    def padded_size(self) -> int:
        return round_up(self.size, self.tile)

    @property
    def nbytes(self) -> int:
        return round_up(8 * self.padded_size * self.width, 64)

    @property
    def square_stride(self) -> int:
        """The row length of a square that whole strips can be written to, either way round."""
        return round_up(self.size, self.width)

    @property
    def square_bytes(self) -> int:
        return 8 * self.square_stride**2


class Strip:
    """A strip at the start of `scratch`. Rows past the last repeat it, to complete a tile."""

    def __init__(self, f: Function, scratch: Reg, shape: StripShape) -> None:
        self.f = f
        self.shape = shape
        self.entries = Matrix(f, scratch, (shape.width, 1))

    def square(self) -> Matrix:
        """The scratch memory that follows the strip, as a matrix."""
        start = self.entries.address(0, self.shape.nbytes // 8)
        return Matrix(self.f, start, (self.shape.square_stride, 1))

    def __getitem__(self, row: Index) -> Reg:
        return self.entries.read(row, 0, self.shape.width)

    def __setitem__(self, row: Index, value: Reg) -> None:
        self.entries.write(row, 0, value)

    def clamped(self, index: Index) -> Reg:
        return self.f.minimum(index, self.shape.size - 1)

    def columns_from(self, first: Reg) -> list[Reg]:
        """The columns of a square matrix that the strip holds. Those past the last repeat it."""
        return [self.clamped(self.f.plus(first, lane)) for lane in range(self.shape.width)]

    def load(self, stop: Index, row_of: Callable[[Reg], Reg]) -> None:
        with self.f.loop(0, stop) as (row, _):
            self[row] = row_of(self.clamped(row))

    def store(self, stop: Index, target: Matrix, column: Index) -> None:
        with self.f.loop(0, stop) as (row, _):
            target.write(row, column, self[row])

    def _reduced_tile(
        self, factors: Matrix, first: Reg, depth: Index
    ) -> tuple[list[Reg], list[Reg]]:
        """A tile's rows in `factors`, and its values less their multiples of `depth` first rows."""
        f = self.f
        own = [f.plus(first, offset) for offset in range(self.shape.tile)]
        rows = [self.clamped(row) for row in own]
        with f.loop(0, depth, carried=[self[row] for row in own]) as (earlier, values):
            other = self[earlier]
            values[:] = [
                minus_multiple(f, value, factors.read(row, earlier), other)
                for value, row in zip(values, rows, strict=True)
            ]
        return rows, values

    def eliminate(self, factors: Matrix, start: Index, stop: Index) -> None:
        """From the rows `start` to `stop`, take their multiples of all the rows before `start`."""
        with self.f.loop(start, stop, self.shape.tile) as (first, _):
            for offset, value in enumerate(self._reduced_tile(factors, first, start)[1]):
                self[self.f.plus(first, offset)] = value

    def substitute(self, lower: Matrix, stop: Index, unit_diagonal: bool) -> None:
        """Solve the first `stop` rows with the lower triangle of a matrix."""
        f = self.f
        with f.loop(i64(0), stop, self.shape.tile) as (first, _):
            rows, values = self._reduced_tile(lower, first, first)
            for offset, (row, value) in enumerate(zip(rows, values, strict=True)):
                for column, solved in zip(rows[:offset], values, strict=False):
                    value = minus_multiple(f, value, lower.read(row, column), solved)
                if not unit_diagonal:
                    value = f.binary("fdiv", value, spread(f, lower.read(row, row), value.type))
                self[f.plus(first, offset)] = values[offset] = value
