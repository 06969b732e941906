"""Merge nests so that they share loops.

It runs twice. First nests with the same points become one nest, with several results. Then nests
that share some outer axes become one kernel, which finishes a row before it starts the next.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from fxforms.compiler.loops import strides
from fxforms.compiler.loops.ir import Block, Buffer, Kernel, Nest, Op, Step, View
from fxforms.core.types import Shape

_MAX_OPS = 800  # in one kernel
_SIBLINGS = 2  # how many earlier readers of a buffer are tried as partners
# Sharing a few outer points of a large computation would leave too few tasks for the threads.
_FEW_ROWS, _LONG_ROW = 8, 16 * 1024
# Walking down more rows than this for each few columns would defeat the cache.
_SHORT_COLUMN = 256

_Access = tuple[Nest, Op]


class _Group:
    """Steps that will run as one. Those of a group of nests share their first `rank` axes."""

    def __init__(self, position: int, step: Step) -> None:
        self.members = [(position, step)]
        self.time: float = position
        self.needs: set[_Group] = set()
        self.feeds: set[_Group] = set()
        self.merged_into: _Group | None = None
        self.nests: list[Nest] = []
        self.accesses: defaultdict[Buffer, list[_Access]] = defaultdict(list)
        self.rank = self.op_count = 0

    def hold(self, nest: Nest, rank: int) -> None:
        self.nests, self.rank, self.op_count = [nest], rank, len(nest.ops)
        for op, view in nest.accesses():
            self.accesses[view.buffer].append((nest, op))

    @property
    def shape(self) -> Shape:
        return self.nests[0].shape[: self.rank]

    def current(self) -> "_Group":
        group = self
        while group.merged_into:
            group = group.merged_into
        return group

    def absorb(self, other: "_Group") -> None:
        other.merged_into = self
        self.members += other.members
        self.nests += other.nests
        self.op_count += other.op_count
        for buffer, accesses in other.accesses.items():
            self.accesses[buffer] += accesses
        for group in other.needs:
            group.feeds = group.feeds - {other} | {self}
        for group in other.feeds:
            group.needs = group.needs - {other} | {self}
        self.needs = (self.needs | other.needs) - {self, other}
        self.feeds = (self.feeds | other.feeds) - {self, other}


class _Alignment(NamedTuple):
    """How to split the shared axes of two groups, and which of the results are then the same."""

    splits: tuple[strides.Splits, strides.Splits]
    pairs: list[tuple[int, int]]


def fuse_points(block: Block) -> Block:
    fused: Block = []
    for group in _grouped(block, whole=True):
        steps = [step for _, step in sorted(group.members, key=lambda member: member[0])]
        ops = [op for step in steps if isinstance(step, Nest) for op in step.ops]
        fused.append(Nest(group.shape, ops) if group.nests else steps[0])
    return fused


def fuse_rows(block: Block) -> Block:
    for step in block:
        if isinstance(step, Nest):
            serial = step.serial
            strides.permute(step, [axis for axis in range(len(step.shape)) if axis not in serial])
            strides.collapse(step)
    fused: Block = []
    for group in _grouped(block, whole=False):
        steps = [step for _, step in sorted(group.members, key=lambda member: member[0])]
        nests = [step for step in steps if isinstance(step, Nest)]
        fused.append(Kernel(nests, group.rank) if nests else steps[0])
    return fused


def _grouped(block: Block, whole: bool) -> list[_Group]:
    """Offer each nest to the groups that it depends on, then to those that read what it reads."""
    groups = []
    writer: dict[Buffer, _Group] = {}
    readers: defaultdict[Buffer, list[_Group]] = defaultdict(list)
    for position, step in enumerate(block):
        group = _Group(position, step)
        groups.append(group)
        reads, writes = dict.fromkeys(step.reads), dict.fromkeys(step.writes)
        earlier = [writer[buffer] for buffer in (*reads, *writes) if buffer in writer]
        earlier += [reader for buffer in writes for reader in readers.pop(buffer, ())]
        partners = dict.fromkeys(other.current() for other in earlier)
        group.needs.update(partners)
        for other in partners:
            other.feeds.add(group)
        if isinstance(step, Nest):
            group.hold(step, len(step.shape) - (0 if whole else len(step.serial)))
            siblings = [other for buffer in reads for other in readers[buffer][-_SIBLINGS:]]
            for other in sorted(partners, key=lambda other: -other.time) + siblings:
                _try_merge(other.current(), group.current(), whole)
        writer.update(dict.fromkeys(writes, group))
        for buffer in reads:
            readers[buffer].append(group)
    return sorted((group for group in groups if not group.merged_into), key=lambda g: g.time)


def _try_merge(a: _Group, b: _Group, whole: bool) -> None:
    if a is b or not a.nests or a.op_count + b.op_count > _MAX_OPS:
        return
    if whole and a.nests[0].size != b.nests[0].size:
        return
    # One moment must come after all that either needs, and before all that either feeds.
    after = max((g.time for g in a.needs | b.needs if g is not a and g is not b), default=-1)
    before = min((g.time for g in a.feeds | b.feeds if g is not a and g is not b), default=math.inf)
    if after >= before:
        return
    if a.op_count < b.op_count:
        a, b = b, a  # the axes of the larger stay as they are
    alignment = _align(a, b, whole)
    if alignment is None:
        return
    for side, group in enumerate((a, b)):
        splits, order = alignment.splits[side], [pair[side] for pair in alignment.pairs]
        if sum(map(len, splits)) > group.rank or order != list(range(len(order))):
            for nest in group.nests:
                strides.split(nest, splits)
                strides.permute(nest, order)
    a.absorb(b)
    a.rank = len(alignment.pairs)
    times = (max(a.time, b.time), min(a.time, b.time), (after + before) / 2)
    a.time = next(time for time in times if after < time < before)


def _meetings(a: _Group, b: _Group) -> Iterator[tuple[_Access, _Access]]:
    for buffer, accesses in b.accesses.items():
        for first in a.accesses.get(buffer, ()):
            for second in accesses:
                yield first, second


def _align(a: _Group, b: _Group, whole: bool) -> _Alignment | None:
    """Axes that both groups can loop over together, found from a buffer that both touch."""
    meetings = list(_meetings(a, b))
    conflicts = [(x, y) for x, y in meetings if x[1].writes or y[1].writes]
    clashing = [op for conflict in conflicts for _, op in conflict]
    if any(op.shift or (whole and op.name == "reduce") for op in clashing):
        return None
    if any(group.nests[0].scatters for group in (a, b) if len(group.nests) == 1):
        return None
    for x, y in conflicts[:1] or meetings[:4]:
        splits, pairs = _match_axes(a, b, x, y)
        for first, second in conflicts:
            pairs = _independent(first, second, splits, pairs)
        alignment = _Alignment(splits, pairs)
        if _same_points(a, b, alignment) if whole else _good_rows(a, b, x, alignment):
            return alignment
    return None


def _split_access(access: _Access, splits: strides.Splits) -> tuple[Shape, View]:
    nest, op = access
    assert op.view
    if all(len(sizes) == 1 for sizes in splits):
        return nest.shape, op.view
    view = op.view._replace(strides=strides.split_strides(op.view.strides, splits))
    return strides.split_shape(nest.shape, splits), view


def _match_axes(a: _Group, b: _Group, x: _Access, y: _Access) -> _Alignment:
    """Pair the shared axes along which two accesses take equal steps."""

    def refine(group: _Group, own: _Access, other: _Access) -> strides.Splits:
        (shape, view), own_view = _split_access(other, ()), _split_access(own, ())[1]
        cuts = {abs(s) * k for s, n in zip(view.strides, shape, strict=True) for k in (1, n)}
        return strides.splits_at(group.shape, own_view.strides, cuts)

    splits = refine(a, x, y), refine(b, y, x)
    walks = []
    for access, own in zip((x, y), splits, strict=True):
        shape, view = _split_access(access, own)
        shared = range(sum(map(len, own)))
        walks.append({(view.strides[i], shape[i]): i for i in shared if view.strides[i]})
    return _Alignment(
        splits, [(i, walks[1][walk]) for walk, i in walks[0].items() if walk in walks[1]]
    )


def _independent(
    x: _Access,
    y: _Access,
    splits: tuple[strides.Splits, strides.Splits],
    pairs: list[tuple[int, int]],
) -> list[tuple[int, int]]:
    """The pairs of axes along which the two accesses meet only at equal indices."""
    (x_shape, x_view), (y_shape, y_view) = _split_access(x, splits[0]), _split_access(y, splits[1])
    pairs = [(i, j) for i, j in pairs if x_view.strides[i] == y_view.strides[j] != 0]
    if len(pairs) == len(x_shape) == len(y_shape) and x_view.offset == y_view.offset:
        return pairs  # the same view, and one that is written has no element twice
    return [
        (i, j)
        for i, j in pairs
        if strides.is_digit(x_view, x_shape, i) and strides.is_digit(y_view, y_shape, j)
    ]


def _same_points(a: _Group, b: _Group, alignment: _Alignment) -> bool:
    """Whether every axis is paired, and all reductions are over the same ones."""
    if any(sum(map(len, splits)) != len(alignment.pairs) for splits in alignment.splits):
        return False
    reduced = set()
    for side, group in ((1, b), (0, a)):
        for nest in group.nests:
            for op in nest.ops[-1:]:
                if op.name == "reduce":
                    _, view = _split_access((nest, op), alignment.splits[side])
                    reduced.add(tuple(not view.strides[pair[side]] for pair in alignment.pairs))
        if not reduced:
            return True
    return len(reduced) == 1


def _good_rows(a: _Group, b: _Group, link: _Access, alignment: _Alignment) -> bool:
    shape, _ = _split_access(link, alignment.splits[0])
    rows = math.prod(shape[i] for i, _ in alignment.pairs)
    longest = max(nest.size for nest in a.nests + b.nests) // rows
    if rows == 1 or (rows < _FEW_ROWS and longest > _LONG_ROW):
        return False
    if longest <= _SHORT_COLUMN:
        return True
    for side, group in enumerate((a, b)):
        shared = [pair[side] for pair in alignment.pairs]
        for nest in group.nests:
            for op, _ in nest.accesses():
                shape, view = _split_access((nest, op), alignment.splits[side])
                depth = math.prod(
                    n for i, n in enumerate(shape) if view.strides[i] and i not in shared
                )
                if depth > _SHORT_COLUMN and any(abs(view.strides[i]) == 1 for i in shared):
                    return False
    return True
