"""Decide how each kernel runs: the order of its loops, its vectors, and its tasks.

Every choice follows from shapes and the target, never from the number of threads, so results
do not depend on it.
"""

import math
from collections import Counter

from fxforms.compiler.llvm import scalar_ops
from fxforms.compiler.llvm.target import Target
from fxforms.compiler.loops import costs, strides
from fxforms.compiler.loops.ir import (
    Block,
    Buffer,
    Control,
    Kernel,
    LoopProgram,
    Nest,
    Op,
    View,
    walk,
)
from fxforms.compiler.loops.scope import load

_LOCAL_BYTES = 128 * 1024  # of stack, for one kernel
_LIGHT_BODY = 16  # a cost up to which a loop gains from vectors of several registers
_BYTES_PER_COST = 12  # how much memory moves in the time of one addition
_TASK_WORK, _MIN_TASKS, _MAX_TASKS = 20_000, 4, 256
# A reduction down the columns of a large array takes this many bytes, or rows, at a time.
_CHUNK_BYTES, _MIN_CHUNK_ROWS = 128 * 1024, 32


def schedule(program: LoopProgram, target: Target) -> None:
    users: Counter[Buffer] = Counter()
    for step in walk(program.body):
        if isinstance(step, Control):
            users.update(port.outer for port in step.ports)
            users.update([step.condition.buffer] if step.condition else [])
        else:
            users.update({*step.reads, *step.writes})

    def scheduled(kernel: Kernel) -> Block:
        _order_loops(kernel)
        _localise(kernel, [buffer for buffer in dict.fromkeys(kernel.writes) if users[buffer] == 1])
        _vectorise(kernel, target)
        finishers = _chunk_reduction(kernel)
        _cut_into_tasks(kernel)
        return [kernel, *(step for finisher in finishers for step in scheduled(finisher))]

    program.rewrite_blocks(
        lambda block: [
            new for old in block for new in (scheduled(old) if isinstance(old, Kernel) else [old])
        ]
    )


def _order_loops(kernel: Kernel) -> None:
    """Among loops that may be exchanged, put innermost those with small strides in large arrays."""

    def weights(nest: Nest) -> list[int]:
        views = [(strides.footprint(view, nest.shape), view.strides) for _, view in nest.accesses()]
        return [sum(size * abs(s[axis]) for size, s in views) for axis in range(len(nest.shape))]

    rank = kernel.rank
    if all(len(nest.shape) < 2 for nest in kernel.nests):
        return
    weighed = [weights(nest) for nest in kernel.nests]
    shared = sorted(range(rank), key=lambda axis: -sum(weight[axis] for weight in weighed))
    for nest, weight in zip(kernel.nests, weighed, strict=True):
        serial, inner = nest.serial, list(range(rank, len(nest.shape)))
        if not nest.scatters:
            inner.sort(key=lambda axis: (axis in serial, -weight[axis]))
        strides.permute(nest, shared + inner)
    if len(kernel.nests) == 1:
        nest = strides.collapse(kernel.nests[0])
        kernel.rank = len(nest.shape) - len(nest.serial)


def _localise(kernel: Kernel, private: list[Buffer]) -> None:
    """Shrink each temporary that only this kernel uses to what one of its outer points needs."""
    rank, room = kernel.rank, _LOCAL_BYTES
    for nest in kernel.nests:
        nest.shared = rank  # a local has no stride along these axes
    accesses = [(nest, op, view) for nest in kernel.nests for op, view in nest.accesses()]
    for buffer in private:
        own = [access for access in accesses if access[2].buffer is buffer]
        by_point = all(
            not op.shift and all(strides.is_digit(view, nest.shape, axis) for axis in range(rank))
            for nest, op, view in own
        )
        if buffer.kind != "temporary" or not by_point or not rank:
            continue
        local = Buffer(buffer.dtype, 0, "local")
        views = [_without_digits(view, kernel.shape, local) for _, _, view in own]
        pairs = list(zip(own, views, strict=True))
        local.size = 1 + max(
            strides.reach(*view[1:], nest.shape)[1] for (nest, _, _), view in pairs
        )
        if local.nbytes <= room:
            room -= local.nbytes
            for (_, op, _), view in pairs:
                op.view = view


def _without_digits(view: View, shape: tuple[int, ...], local: Buffer) -> View:
    digits = sorted(zip(view.strides, shape, strict=False), reverse=True)

    def squeeze(position: int) -> int:
        size = abs(position)
        for stride, n in digits:
            size = size // (stride * n) * stride + size % stride
        return size if position >= 0 else -size

    return View(local, squeeze(view.offset), tuple(map(squeeze, view.strides)))


def _register_lanes(nest: Nest, target: Target) -> int:
    dtypes = {op.dtype for op in nest.ops}
    if not all(map(scalar_ops.has_type, dtypes)):
        return 1
    floating = [dtype for dtype in dtypes if dtype.kind == "f"]
    return target.vector_bytes // max(dtype.itemsize for dtype in floating or dtypes)


def _vectorise(kernel: Kernel, target: Target) -> None:
    """Choose the cheapest: vectors along one shared axis, or each nest along an axis of its own."""
    rank, nests = kernel.rank, kernel.nests
    axes = [costs.dependence(nest, rank) for nest in nests]
    widths = [_register_lanes(nest, target) for nest in nests]
    own = []
    for nest, changes, width in zip(nests, axes, widths, strict=True):
        barred = nest.serial if nest.scatters else ()
        inner = [axis for axis in reversed(range(rank, len(nest.shape))) if axis not in barred]
        priced = {a: costs.nest_cost(nest, rank, changes, a, width) for a in (None, *inner)}
        own.append(min(priced.items(), key=lambda item: item[1]))
    best, kernel.work = None, sum(cost for _, cost in own)
    width = min(widths)
    local_bytes = sum(buffer.nbytes for buffer in set(kernel.writes) if buffer.kind == "local")
    for axis in reversed(range(rank if local_bytes * width <= _LOCAL_BYTES else 0)):
        cost = sum(
            costs.nest_cost(nest, rank, changes, axis, width)
            for nest, changes in zip(nests, axes, strict=True)
        )
        if cost < kernel.work:
            best, kernel.work = axis, cost
    if best is None:
        for nest, (along, _), width in zip(nests, own, widths, strict=True):
            _set_vectors([nest], along, width)
    else:
        _set_vectors(nests, best, width, widen=4 * local_bytes * width <= _LOCAL_BYTES)
    moved = {view.buffer: (view, nest) for nest in nests for _, view in nest.accesses()}
    traffic = sum(strides.footprint(view, nest.shape) for view, nest in moved.values())
    kernel.work = max(kernel.work, traffic // _BYTES_PER_COST)


def _set_vectors(nests: list[Nest], axis: int | None, width: int, widen: bool = True) -> None:
    """A vector may span several registers, which hides the latency of a reduction."""
    if axis is None or width == 1:
        return
    n = nests[0].shape[axis]
    unit = all(abs(view.strides[axis]) <= 1 for nest in nests for _, view in nest.accesses())
    light = widen and unit and max(map(costs.body_cost, nests)) <= _LIGHT_BODY
    if n <= width * (4 if light else 2 if widen and unit else 1):
        lanes = 1 << (n - 1).bit_length()
    else:
        reduces = any(op.name == "reduce" for nest in nests for op in nest.ops)
        factors = (4, 2) if light and reduces else ()
        lanes = next((width * k for k in factors if -n % (width * k) <= n // 8), width)
    for nest in nests:
        nest.vector_axis, nest.lanes = axis, lanes


def trips(nest: Nest, axis: int) -> int:
    n = nest.shape[axis]
    return -(-n // nest.lanes) if axis == nest.vector_axis else n


def _task_count(kernel: Kernel) -> int:
    count = kernel.work // _TASK_WORK
    return min(count, _MAX_TASKS) if count >= _MIN_TASKS else 1


def _chunk_reduction(kernel: Kernel) -> list[Kernel]:
    """Cut a long reduction into chunks, for threads or the cache. Gives what then combines them."""
    nest, rank = kernel.nests[0], kernel.rank
    if (
        len(kernel.nests) > 1
        or rank == len(nest.shape)
        or not set(nest.reads).isdisjoint(nest.writes)
    ):
        return []
    n, tasks = nest.shape[rank], _task_count(kernel)
    outer_trips = math.prod(trips(nest, axis) for axis in range(rank))
    size = max(-(-n * outer_trips // tasks), 1) if outer_trips < min(tasks, 16) else n
    row_bytes = max(
        abs(view.strides[rank]) * view.buffer.dtype.itemsize for _, view in nest.accesses()
    )
    if outer_trips > 1 and nest.size // n // math.prod(kernel.shape) == 1 and row_bytes > 8:
        size = min(size, max(_CHUNK_BYTES // row_bytes, _MIN_CHUNK_ROWS))
    if nest.vector_axis == rank:
        size += -size % nest.lanes
    chunks = n // size
    if chunks < 2 or size < 2 or nest.scatters:
        return []
    kept, finishers = kernel.shape, []
    for op in nest.ops:
        if op.view and op.name == "reduce":
            parts = Buffer(op.dtype, chunks * math.prod(kept))
            steps = strides.c_strides((chunks, *kept))
            part = load(View(parts, 0, (*steps[1:], steps[0])))
            into = op.view._replace(strides=(*op.view.strides[:rank], 0))
            total = Op("reduce", op.dtype, (part,), into, op.detail)
            finishers.append(Kernel([Nest((*kept, chunks), [part, total])], rank))
            op.view = View(parts, 0, steps + (0,) * (len(nest.shape) - rank))
        elif op.view:
            op.view = op.view._replace(strides=(op.view.strides[rank] * size, *op.view.strides))
    nest.shape = (chunks, *kept, size, *nest.shape[rank + 1 :])
    if nest.vector_axis is not None:
        nest.vector_axis += 1
    kernel.rank = nest.shared = rank + 1
    kernel.surplus = n % size
    return finishers


def _cut_into_tasks(kernel: Kernel) -> None:
    wanted, pieces = _task_count(kernel), []
    for axis in range(kernel.rank):
        if wanted > 1:
            pieces.append(min(trips(kernel.nests[0], axis), wanted))
            wanted //= pieces[-1]
    kernel.pieces = tuple(pieces) if math.prod(pieces) > 1 else ()
