"""Choosing how to run a product `c = sum(a * b)` of three strided views.

A tile broadcasts elements of `a` down its rows and holds vectors of `b` across its columns. Either
operand can play either part, and `b` and `c` can each be used in place or through a buffer. A
rough count of cycles picks among these. Nothing here depends on the number of threads.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fxforms.compiler.kernels.products.jobs import TASK_CYCLES
from fxforms.compiler.kernels.products.packing import SPARE_ROWS, Move, cheapest_move
from fxforms.compiler.kernels.products.tiles import tallest_tile, tile_cycles
from fxforms.compiler.llvm.target import Target

A, B, C = 1, 2, 3  # where an `Axis` keeps each operand's stride

_MOST_DEPTH = 640  # terms summed in one register, which bounds the rounding error too
_MOST_DEPTH_BLOCKS = 128  # blocks added one after another
_MOST_ROWS = 1024
_MOST_COLUMNS = 2048
_ENOUGH_JOBS = 16
_L1_BYTES = 24 << 10


class Axis(NamedTuple):
    """One index of a product, and its stride in each view. It is summed if `c` is 0."""

    size: int
    a: int
    b: int
    c: int


Axes = tuple[Axis, ...]  # outermost first


def extent(axes: Axes) -> int:
    return math.prod(axis.size for axis in axes)


def merged(axes: Axes, operand: int) -> list[tuple[int, int]]:
    """The fewest `(size, stride)` pairs that walk `axes` in one operand."""
    pairs = [(1, 0)]
    for axis in axes:
        size, stride = pairs[-1]
        if size == 1 or stride == axis.size * axis[operand]:
            pairs[-1] = size * axis.size, axis[operand]
        else:
            pairs.append((axis.size, axis[operand]))
    return pairs


def run_length(axes: Axes, operand: int) -> int:
    """How many consecutive indices lie side by side in one operand."""
    size, stride = merged(axes, operand)[-1]
    return size if stride == 1 else 1


class Blocks(NamedTuple):
    """Some axes, taken as one flat index and cut into blocks of `size`."""

    axes: Axes
    size: int

    @property
    def total(self) -> int:
        return extent(self.axes)

    @property
    def number(self) -> int:
        return _ceil(self.total, self.size)


class Plan(NamedTuple):
    """A job computes one block of rows by one of columns, for one batch index and one part."""

    itemsize: int
    swapped: bool  # `a` and `b` have changed places
    batch: Axes
    rows: Blocks
    columns: Blocks
    depth: Blocks
    parts: int  # the depth is cut into this many, whose sums are stored apart
    height: int  # of a tile
    width: int
    pack: Move | None  # how `b` gets into panels one tile wide, unless it is read in place
    unpack: Move | None  # how `c` leaves its buffer, unless it is written in place
    cycles: float

    @property
    def job_counts(self) -> tuple[int, ...]:
        batch = (axis.size for axis in self.batch)
        return *batch, self.parts, self.rows.number, self.columns.number

    @property
    def buffer_step(self) -> int:
        """The bytes in a row of the buffer for `c`."""
        return _round_up(_round_up(self.columns.size, self.width) * self.itemsize, 64)

    @property
    def panel_bytes(self) -> int:
        return self.buffer_step * (self.depth.size + SPARE_ROWS) if self.pack else 0

    @property
    def buffer_bytes(self) -> int:
        return self.buffer_step * (self.rows.size + SPARE_ROWS) if self.unpack else 0


def _ceil(x: int, y: int) -> int:
    return -(-x // y)


def _round_up(x: int, multiple: int) -> int:
    return _ceil(x, multiple) * multiple


def _even_size(total: int, most: int, multiple: int = 1) -> int:
    """The size of equal blocks: a multiple of `multiple`, and not much over `most`."""
    return min(total, _round_up(_ceil(total, _ceil(total, max(most, multiple))), multiple))


def _ordered(axes: Iterable[Axis], operand: int) -> Axes:
    return tuple(sorted(axes, key=lambda axis: -abs(axis[operand])))


@functools.lru_cache(maxsize=1024)
def plan_product(axes: Axes, itemsize: int, target: Target) -> Plan:
    machine = _Machine.of(target, itemsize)
    plans = (plan for grouping in _groupings(axes) for plan in _plans(grouping, machine))
    return min(plans, key=lambda plan: plan.cycles)


class _Machine(NamedTuple):
    itemsize: int
    lanes: int
    heights: tuple[int, ...]  # of the tallest tiles that are one, two... vectors wide
    cache: int  # the elements that one buffer may hold and stay in the second-level cache

    @staticmethod
    @functools.cache
    def of(target: Target, itemsize: int) -> "_Machine":
        widest = 4 if target.vector_registers > 16 else 3
        heights = tuple(tallest_tile(target, vectors) for vectors in range(1, widest + 1))
        cache = (512 if target.vector_bytes == 64 else 192) << 10
        return _Machine(itemsize, target.vector_bytes // itemsize, heights, cache // itemsize)


class _Grouping(NamedTuple):
    swapped: bool
    batch: Axes
    rows: Axes
    columns: Axes
    depth: Axes


def _groupings(axes: Axes) -> Iterator[_Grouping]:
    for swapped in (False, True):
        used = [Axis(n, b, a, c) if swapped else Axis(n, a, b, c) for n, a, b, c in axes if n > 1]
        summed = [axis for axis in used if not axis.c]
        kept = _ordered((axis for axis in used if axis.c), C)
        rows = tuple(axis for axis in kept if not axis.b)
        free = tuple(axis for axis in kept if axis.b and not axis.a)
        inner = tuple(axis for axis in free if abs(axis.c) < run_length(free, C))
        for columns, depth in itertools.product(
            dict.fromkeys([free, _ordered(free, B), inner or free]),
            dict.fromkeys([_ordered(summed, A), _ordered(summed, B)]),
        ):
            batch = tuple(axis for axis in kept if axis not in rows + columns)
            yield _Grouping(swapped, batch, rows, columns, depth)


def _plans(grouping: _Grouping, machine: _Machine) -> Iterator[Plan]:
    swapped, batch, rows, columns, depth = grouping
    copies, m, n, k = map(extent, (batch, rows, columns, depth))
    lanes, itemsize = machine.lanes, machine.itemsize
    b_run, c_run = run_length(columns, B), run_length(columns, C)
    unpack_cycles, unpack = (
        (0.0, None) if c_run == n else cheapest_move(lanes, run_length(rows, C), c_run, n)
    )
    depth_blocks = Blocks(depth, _even_size(k, _MOST_DEPTH))
    b_steps = merged(depth, B)

    def strip_cycles(height: int, vectors: int) -> float:
        tiles = copies * _ceil(m, height) * depth_blocks.number
        return tiles * tile_cycles(height, vectors, depth_blocks.size) if vectors else 0

    for vectors, tallest in enumerate(machine.heights[: _ceil(n, lanes)], start=1):
        width = vectors * lanes
        height = _even_size(m, tallest)
        cycles = n // width * strip_cycles(height, vectors) + copies * m * n * unpack_cycles
        cycles += strip_cycles(height, _ceil(n % width, lanes))
        if n > width and n % width:
            cycles *= 1.02  # a second kernel to compile
        pack: Move | None
        pack_cycles, pack = cheapest_move(lanes, run_length(depth, B), b_run, min(n, width))
        if b_run == n and len(b_steps) == 1:
            # In place, `b` is slower at each use unless it stays in the first-level cache.
            footprint = depth_blocks.size * max(n, abs(b_steps[0][1])) * itemsize
            penalty = 0 if footprint <= _L1_BYTES else (_ceil(m, height) - 1) * 0.6 / lanes
            if penalty < pack_cycles:
                pack_cycles, pack = 0 if m <= height else penalty, None
        tallest_block = min(_MOST_ROWS, machine.cache // 2 // width)
        row_blocks = Blocks(rows, _even_size(m, tallest_block, height))
        room = machine.cache // max(depth_blocks.size, 2 * row_blocks.size if unpack else 1)
        column_blocks = Blocks(columns, _even_size(n, min(room, _MOST_COLUMNS), width))
        parts = _ceil(depth_blocks.number, _MOST_DEPTH_BLOCKS)
        plan = _shared_out(
            Plan(
                *(itemsize, swapped, batch, row_blocks, column_blocks, depth_blocks, parts),
                *(height, width, pack, unpack, cycles + copies * n * k * pack_cycles),
            )
        )
        cycles += copies * n * k * pack_cycles * (plan.rows.number if pack else 1)
        yield plan._replace(cycles=cycles + 30 * math.prod(plan.job_counts))


def _shared_out(plan: Plan) -> Plan:
    """`plan` cut into enough jobs for several threads, in the ways that cost least first."""
    wanted = min(_ENOUGH_JOBS, plan.cycles // TASK_CYCLES)
    while 2 * (jobs := math.prod(plan.job_counts)) <= wanted or 1 < jobs < wanted:
        rows, columns = plan.rows, plan.columns
        few = jobs < 4 and jobs != 2
        if columns.size >= 2 * plan.width and (2 * columns.size > rows.size or few):
            size = _even_size(columns.total, _ceil(columns.size, 2), plan.width)
            plan = plan._replace(columns=columns._replace(size=size))
        elif plan.depth.number >= 4 * plan.parts and rows.size < 256:
            plan = plan._replace(parts=2 * plan.parts)
        elif rows.size >= (256 if plan.pack and not few else 8 * plan.height):
            size = _even_size(rows.total, _ceil(rows.size, 2), plan.height)
            plan = plan._replace(rows=rows._replace(size=size))
        else:
            break
    return plan._replace(parts=_ceil(plan.depth.number, _ceil(plan.depth.number, plan.parts)))
