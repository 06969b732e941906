"""Pooling, vectorised across the positions in a row. Masks stand in for padding.

With a stride, one wide load serves several taps: shuffles deal its lanes out among them.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fxforms.compiler.kernels.jobs import run_jobs
from fxforms.compiler.kernels.library import CallSite, KernelRequest, LibraryKernel, library_kernel
from fxforms.compiler.kernels.products import instructions as ins
from fxforms.compiler.llvm import vectors
from fxforms.compiler.llvm.builder import Function, Index, Reg, i64, literal
from fxforms.compiler.llvm.indices import dense_strides, dot, nest, repeat
from fxforms.compiler.llvm.target import Target
from fxforms.compiler.llvm.vectors import advance
from fxforms.ops import pooling
from fxforms.ops.windows import (
    SlidingWindow,
    image_shape,
    is_padded,
    kernel_shape,
    overlaps,
    response_shape,
    tiles_image,
)

_WIDEST_STRIDE = 8  # beyond it, most of a wide load would be wasted
_MOST_UNROLLED_TAPS = 12


class _Load(NamedTuple):
    """One wide stretch of a row. Lane `p * span + tap` is under `tap` at position `p`."""

    start: Sequence[Index]
    offset: Index
    mask: Reg
    taps: Sequence[int]
    values: dict[Reg, Reg]  # what has been read here, by the image's pointer


class _Positions:
    """One vector of positions, and what lies under the window at each."""

    def __init__(
        self, f: Function, window: SlidingWindow, itemsize: int, lanes: int, corner: Sequence[Index]
    ) -> None:
        self.f, self._window, self._corner, self._lanes = f, window, corner, lanes
        self._element = ins.ELEMENTS[itemsize]
        self.type = f"<{lanes} x {self._element}>"
        self._span = _span(window)
        self._wide = f"<{lanes * self._span} x {self._element}>"
        self._place = dot(f, corner, dense_strides(response_shape(window)))
        remaining = f.least(f.minus(window[-1].positions, corner[-1]), lanes)
        self._unrolled: list[_Load] = []
        self._mask = ins.first_lanes(f, remaining, lanes)

    def read(self, pooled: Reg) -> Reg:
        pointer = advance(self.f, pooled, self._place, self._element)
        return ins.load(self.f, self.type, pointer, self._mask)

    def write(self, pooled: Reg, value: Reg) -> None:
        pointer = advance(self.f, pooled, self._place, self._element)
        ins.store(self.f, value, pointer, self._mask)

    def fold(self, start: float, step: Callable[[Reg, _Load, int], Reg]) -> Reg:
        """Reduce over the taps, by `step(total, load, tap)`."""
        f = self.f
        slot = f.stack_slot(self.type)
        ins.store(f, literal(self.type, start), slot)
        for load in self.loads():
            total = ins.load(f, self.type, slot)
            for tap in load.taps:
                total = step(total, load, tap)
            ins.store(f, total, slot)
        return ins.load(f, self.type, slot)

    def loads(self) -> Iterator[_Load]:
        """Every tap once: unrolled if they are few, and otherwise inside loops."""
        *outer, last = self._window
        if _is_unrolled(self._window):
            offsets = range(0, last.taps * last.dilation, last.dilation)
            self._unrolled = self._unrolled or [
                self._load(row, cell, [offset - cell for offset in group])
                for row in itertools.product(*(range(slide.taps) for slide in outer))
                for cell, group in itertools.groupby(offsets, lambda i: i - i % self._span)
            ]
            yield from self._unrolled
        else:
            with nest(self.f, kernel_shape(self._window)) as taps:
                yield self._load(taps[:-1], self.f.times(taps[-1], last.dilation), [0])

    def _load(self, row: Sequence[Index], shift: Index, taps: Sequence[int]) -> _Load:
        f, outer = self.f, self._window[:-1]
        shifts = [f.times(tap, s.dilation) for tap, s in zip(row, outer, strict=True)]
        index = [
            f.plus(f.times(position, slide.stride), f.minus(moved, slide.before))
            for position, moved, slide in zip(
                self._corner, [*shifts, shift], self._window, strict=True
            )
        ]
        mask = self._on_image(index, range(self._lanes * self._span))
        return _Load(index, dot(f, index, dense_strides(image_shape(self._window))), mask, taps, {})

    def _on_image(self, index: Sequence[Index], lanes: range) -> Reg:
        """Which of these lanes of the wide load at `index` are not padding."""
        f, (*outer, last) = self.f, self._window
        count, column = len(lanes), index[-1]
        end = Reg("i32", str(last.length))
        for coordinate, slide in zip(index, outer, strict=False):
            if is_padded((slide,)):  # a row of padding is a row with no columns
                inside = f.compare("icmp ult", i64(coordinate), slide.length)
                end = f.select(inside, end, Reg("i32", "0"))
        if isinstance(column, int) and not is_padded(tuple(outer)):
            return vectors.constants("i1", (0 <= column + i < last.length for i in lanes))
        first = vectors.broadcast(f, f.convert("trunc", i64(column), "i32"), count)
        columns = f.binary("add", first, vectors.constants("i32", lanes))
        return f.compare("icmp ult", columns, vectors.broadcast(f, end, count))

    def _lanes_under(self, tap: int) -> range:
        return range(tap, self._lanes * self._span, self._span)

    def under(self, image: Reg, load: _Load, tap: int, fill: float = 0) -> Reg:
        if image not in load.values:
            pointer = advance(self.f, image, load.offset, self._element)
            load.values[image] = ins.load(self.f, self._wide, pointer, load.mask, fill)
        return vectors.mix(self.f, load.values[image], load.values[image], self._lanes_under(tap))

    def at_maxima(self, value: Reg, x: Reg, peak: Reg, load: _Load, tap: int) -> Reg:
        """`value` where the tap holds the maximum, and zero elsewhere."""
        f = self.f
        element = self.under(x, load, tap)
        equal = f.compare("fcmp oeq", element, peak)
        chosen = f.binary("or", equal, f.compare("fcmp uno", element, element))
        if is_padded(self._window):
            chosen = f.binary("and", chosen, self._on_image(load.start, self._lanes_under(tap)))
        return f.select(chosen, value, literal(self.type, 0))

    def ties(self, x: Reg, peak: Reg) -> Reg:
        one = literal(self.type, 1)
        return self.fold(
            0,
            lambda n, load, tap: self.f.binary("fadd", n, self.at_maxima(one, x, peak, load, tap)),
        )

    def spread(self, image: Reg, share: Callable[[_Load, int], Reg]) -> None:
        """Add `share(load, tap)` to the elements under each tap."""
        f, span, count = self.f, self._span, self._lanes * self._span
        for load in self.loads():
            wide = literal(self._wide, 0)
            for tap in load.taps:
                part = share(load, tap)
                if self._mask is not None:
                    part = f.select(self._mask, part, literal(self.type, 0))
                stretched = vectors.mix(f, part, part, [i // span for i in range(count)])
                picks = [i + count * (i % span == tap) for i in range(count)]
                wide = vectors.mix(f, wide, stretched, picks)
            pointer = advance(f, image, load.offset, self._element)
            if overlaps(self._window) or not _is_unrolled(self._window):
                wide = f.binary("fadd", ins.load(f, self._wide, pointer, load.mask), wide)
            ins.store(f, wide, pointer, load.mask)


def _span(window: SlidingWindow) -> int:
    """How many lanes of a load there are to each position."""
    return window[-1].stride if window[-1].stride <= _WIDEST_STRIDE else 1


def _is_unrolled(window: SlidingWindow) -> bool:
    return math.prod(kernel_shape(window)) <= _MOST_UNROLLED_TAPS


def _lanes(window: SlidingWindow, itemsize: int, target: Target) -> int:
    last, native = window[-1], target.vector_bytes // itemsize
    if last.stride > _WIDEST_STRIDE:
        return 1
    useful = min(native, 2 * last.positions - 1, max(1, 2 * native // last.stride))
    return 1 << useful.bit_length() - 1


def _lower(
    body: Callable[..., None], request: KernelRequest, window: SlidingWindow
) -> LibraryKernel | None:
    """`body(positions, *operands, result)` is given pointers to one plane each."""
    (out,), rank = request.results, len(window)
    if not ins.is_supported(out.dtype) or window[-1].reach + window[-1].length >= 2**30:
        return None
    itemsize, planes = out.dtype.itemsize, math.prod(out.shape[:-rank])
    shapes = [*(operand.shape for operand in request.operands), out.shape]
    sizes = [math.prod(shape[-rank:]) * itemsize for shape in shapes]
    lanes = _lanes(window, itemsize, request.target)
    *rows, columns = response_shape(window)
    work = planes * math.prod(response_shape(window) + kernel_shape(window))
    spreads = body in (_share_among_maxima, _window_spread)

    def plane(f: Function, site: CallSite, job: Index) -> None:
        pairs = zip([*site.operands, *site.results], sizes, strict=True)
        starts = [advance(f, pointer, f.times(job, size)) for pointer, size in pairs]
        if spreads and not (tiles_image(window) and _is_unrolled(window)):
            ins.clear(f, starts[-1], sizes[-1])
        with nest(f, rows) as row, repeat(f, columns, lanes) as column:
            body(_Positions(f, window, itemsize, lanes, [*row, column]), *starts)

    return LibraryKernel(lambda f, site: run_jobs(f, site, planes, 4 * work / lanes, plane), work)


def _window_max(at: _Positions, x: Reg, out: Reg) -> None:
    def larger(peak: Reg, load: _Load, tap: int) -> Reg:
        element = at.under(x, load, tap, -math.inf)
        wins = at.f.compare("fcmp ogt", element, peak)
        wins = at.f.binary("or", wins, at.f.compare("fcmp uno", element, element))
        return at.f.select(wins, element, peak)

    at.write(out, at.fold(-math.inf, larger))


def _mean_at_maxima(at: _Positions, t: Reg, x: Reg, peaks: Reg, out: Reg) -> None:
    peak = at.read(peaks)

    def add(total: Reg, load: _Load, tap: int) -> Reg:
        return at.f.binary("fadd", total, at.at_maxima(at.under(t, load, tap), x, peak, load, tap))

    at.write(out, at.f.binary("fdiv", at.fold(0, add), at.ties(x, peak)))


def _share_among_maxima(at: _Positions, g: Reg, x: Reg, peaks: Reg, out: Reg) -> None:
    peak = at.read(peaks)
    share = at.f.binary("fdiv", at.read(g), at.ties(x, peak))
    at.spread(out, lambda load, tap: at.at_maxima(share, x, peak, load, tap))


def _window_sum(at: _Positions, x: Reg, out: Reg) -> None:
    at.write(out, at.fold(0, lambda s, load, tap: at.f.binary("fadd", s, at.under(x, load, tap))))


def _window_spread(at: _Positions, g: Reg, out: Reg) -> None:
    share = at.read(g)
    at.spread(out, lambda load, tap: share)


for _primitive, _body in (
    (pooling.window_max, _window_max),
    (pooling.mean_at_maxima, _mean_at_maxima),
    (pooling.share_among_maxima, _share_among_maxima),
    (pooling.window_sum, _window_sum),
    (pooling.window_spread, _window_spread),
):
    library_kernel(_primitive, contiguous=True)(functools.partial(_lower, _body))
