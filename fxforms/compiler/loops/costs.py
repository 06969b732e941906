"""How long a nest takes, roughly, in units of one addition."""

import math

from fxforms import ops
from fxforms.compiler.llvm import scalar_ops
from fxforms.compiler.llvm.vectors import SHUFFLED_STRIDE
from fxforms.compiler.loops.ir import FlatBuffer, Nest, Op
from fxforms.compiler.loops.opcodes import ACCUMULATE, INDEX, Opcode

_ACROSS_LANES = 10  # combining the lanes of a vector
_LOOP_ENTRY = 2
_TASK_WORK, _MIN_TASKS, _MAX_TASKS = 20_000, 4, 256


def task_count(work: int) -> int:
    count = work // _TASK_WORK
    return min(count, _MAX_TASKS) if count >= _MIN_TASKS else 1


def arithmetic_cost(op: Op) -> int:
    if isinstance(op.opcode, Opcode) or op.opcode is ops.make_complex:
        return 0
    return scalar_ops.cost(op.opcode, op.dtype)


def body_cost(nest: Nest) -> int:
    return sum(arithmetic_cost(op) + bool(op.view) for op in nest.ops)


def dependence(nest: Nest, rank: int) -> dict[Op, int]:
    """For each op, a bit for each axis along which it varies. It is hoisted out of later loops."""
    written = set(nest.writes)
    axes: dict[Op, int] = {}
    for op in nest.ops:
        bits = 0
        for arg in op.args:
            bits |= axes[arg]
        if op.view:
            if op.view.buffer in written:
                bits = (1 << len(nest.shape)) - 1
            elif op.view.buffer.kind == "local":
                bits |= (1 << rank) - 1
            for axis, stride in enumerate(op.view.strides):
                bits |= bool(stride) << axis
        axes[op] = bits
    return axes


def nest_cost(
    nest: Nest,
    rank: int,
    axes: dict[Op, int],
    along: int | None,
    width: int,
    transposed: FlatBuffer | None = None,
) -> int:
    """The cost with vectors of at most `width` lanes along one axis, or with none."""
    trips = [-(-n // width) if axis == along else n for axis, n in enumerate(nest.shape)]
    runs = [math.prod(trips[:depth]) for depth in range(len(trips) + 1)]
    total = _LOOP_ENTRY * sum(runs[rank:-1])
    for op, bits in axes.items():
        cost = arithmetic_cost(op)
        if op.view:
            cost = 1
            if along is not None and bits >> along & 1 and op.view.buffer is not transposed:
                cost = _access_cost(op, axes, along, rank, min(width, nest.shape[along]))
        if op.reduces and (serial := nest.serial):
            total += runs[serial[0]] * (_ACROSS_LANES if along in serial else cost)
            cost = 2
        total += cost * runs[bits.bit_length()]
    return total


def _access_cost(op: Op, axes: dict[Op, int], along: int, rank: int, lanes: int) -> int:
    assert op.view
    if op.opcode is ACCUMULATE:
        return 3  # `chunks` has yet to choose its buffer's strides
    stride = abs(op.view.strides[along])
    if op.shift and axes[op.shift] >> along & 1:
        stride = SHUFFLED_STRIDE + 1
    if stride == 1 or op.opcode is INDEX or (op.view.buffer.kind == "local" and along < rank):
        return 1
    if op.writes:
        return 2 * lanes
    return 2 * stride if stride <= SHUFFLED_STRIDE else lanes + 2
