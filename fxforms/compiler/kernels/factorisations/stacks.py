"""Addressing the matrices of a stack, and sharing them among threads."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fxforms.compiler.kernels.jobs import on_threads
from fxforms.compiler.kernels.library import CallSite, LibraryKernel, StridedArray
from fxforms.compiler.llvm import vectors
from fxforms.compiler.llvm.builder import Function, Index, Reg, i64, literal, split_type, vector
from fxforms.compiler.llvm.indices import dense_strides
from fxforms.compiler.runtime.services import fail
from fxforms.core.types import ArrayType

_WORK_PER_TASK = 200_000


@dataclass(frozen=True)
class Matrix:
    """Strided memory. Floats are read and written as doubles, or as vectors of doubles."""

    f: Function
    pointer: Reg
    strides: tuple[int, int]
    element: str = "double"

    def address(self, row: Index, column: Index) -> Reg:
        f, pairs = self.f, zip((row, column), self.strides, strict=True)
        offset = f.plus(*(f.binary("mul", i64(index), stride) for index, stride in pairs))
        return vectors.advance(f, self.pointer, offset, self.element)

    def starting_at(self, row: Index, column: Index) -> Matrix:
        return replace(self, pointer=self.address(row, column))

    def transposed(self) -> Matrix:
        return replace(self, strides=self.strides[::-1])

    def upside_down(self, rows: int) -> Matrix:
        return replace(self.starting_at(rows - 1, 0), strides=(-self.strides[0], self.strides[1]))

    def read(self, row: Index, column: Index, lanes: int = 1) -> Reg:
        """`lanes` entries of one row."""
        if lanes > 1 and self.strides[1] != 1:
            return self.read_each(row, [self.f.plus(column, lane) for lane in range(lanes)])
        type = vector(self.element, lanes)
        value = self.f.op(type, f"load {type}, {self.address(row, column)}, align 4")
        narrow = self.element == "float"
        return self.f.convert("fpext", value, vector("double", lanes)) if narrow else value

    def read_each(self, row: Index, columns: Sequence[Index]) -> Reg:
        if len(columns) == 1:
            return self.read(row, columns[0])
        lanes = Reg(vector("double", len(columns)), "poison")
        for lane, column in enumerate(columns):
            entry = self.read(row, column)
            lanes = self.f.op(lanes.type, f"insertelement {lanes}, {entry}, i32 {lane}")
        return lanes

    def write(self, row: Index, column: Index, value: Reg) -> None:
        f, lanes = self.f, split_type(value.type)[1]
        if lanes > 1 and self.strides[1] != 1:
            for lane in range(lanes):
                entry = f.op("double", f"extractelement {value}, i32 {lane}")
                self.write(row, f.plus(column, lane), entry)
            return
        if self.element == "float":
            value = f.convert("fptrunc", value, vector("float", lanes))
        f.do(f"store {value}, {self.address(row, column)}, align 4")

    def fill(self, rows: int, columns: int, entry: Callable[[Reg, Reg], Reg]) -> None:
        with self.f.loop(0, rows) as (row, _), self.f.loop(0, columns) as (column, _):
            self.write(row, column, entry(row, column))


def item(
    f: Function, pointer: Reg, array: StridedArray | ArrayType, index: Reg, rank: int = 2
) -> Matrix:
    """The item at a flat `index` of the stack. One of lower `rank` is seen as a single row."""
    shape, depth = array.shape, len(array.shape) - rank
    strides = array.strides if isinstance(array, StridedArray) else dense_strides(shape)
    offset: Index = 0
    for axis in reversed(range(depth)):
        position = f.binary("urem", index, shape[axis]) if axis else index
        offset = f.plus(offset, f.binary("mul", position, strides[axis]))
        index = f.binary("udiv", index, shape[axis])
    element = vectors.element_type(array.dtype)
    row_stride, column_stride = (0, 0, *strides[depth:])[-2:]
    start = vectors.advance(f, pointer, offset, element)
    return Matrix(f, start, (row_stride, column_stride), element)


def report_failure(
    f: Function, site: CallSite, failed: Reg, message: str | None, fill: Callable[[Reg], None]
) -> None:
    """If `failed`, raise with the `message`, or if there is none call `fill` with NaN."""
    with f.when(failed):
        if message is None:
            fill(literal("double", math.nan))
        else:
            fail(f, site.context, np.linalg.LinAlgError, message)


def for_each(
    count: int,
    emit_one: Callable[[Function, CallSite, Reg], None],
    work_each: int,
    bytes_each: int,
    can_fail: bool,
) -> LibraryKernel:
    """A kernel of `count` independent jobs, each of which has `site.scratch` to itself."""
    per_task = max(1, _WORK_PER_TASK // work_each)

    def in_turn(f: Function, site: CallSite) -> None:
        with f.loop(0, count) as (index, _):
            emit_one(f, site, index)

    if count <= per_task:
        return LibraryKernel(in_turn, count * work_each, bytes_each, can_fail=can_fail)
    in_parallel = functools.partial(on_threads, count=count, share=per_task, job=emit_one)
    return LibraryKernel(in_parallel, count * work_each, worker_bytes=bytes_each, can_fail=can_fail)
