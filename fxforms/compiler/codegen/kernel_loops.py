"""Emit the loops of one scheduled kernel."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from fxforms import ops
from fxforms.compiler.codegen import row_shuffles
from fxforms.compiler.codegen.accumulators import Accumulator, accumulator
from fxforms.compiler.llvm import scalar_ops, vectors
from fxforms.compiler.llvm.builder import Function, Reg, i64
from fxforms.compiler.llvm.indices import round_up
from fxforms.compiler.llvm.maths.lanes import constant
from fxforms.compiler.loops import costs
from fxforms.compiler.loops.from_reductions import identity
from fxforms.compiler.loops.ir import DeferredElement, FlatBuffer, Kernel, Nest, Op, View, updates
from fxforms.compiler.loops.opcodes import ACCUMULATE, CONSTANT, INDEX, LOAD, STORE
from fxforms.compiler.runtime.native import NUMBER_BYTES, NUMBERS
from fxforms.core.buffers import ALIGNMENT
from fxforms.core.primitive import AnyPrimitive
from fxforms.core.types import DType

_STACK_BYTES = 8 * 1024  # for locals. The caller's whole stack may be as small as 128 KiB.
_PEELED_BODY = 12  # a cost up to which a second copy of a reduction's body beats masking it


class _VectorStep(NamedTuple):
    """The lanes of the current step of a vector loop."""

    lanes: int = 1
    in_range: int = 1
    new: Reg | None = None  # which of them no earlier step covered, unless all are


def _local_lanes(kernel: Kernel) -> int:
    """With vectors along a shared axis, each element of a local is a whole vector."""
    first = kernel.nests[0]
    return first.lanes if first.vector_axis is not None and first.vector_axis < kernel.rank else 1


def _room_for(local: FlatBuffer, kernel: Kernel) -> int:
    return round_up(local.nbytes * _local_lanes(kernel), ALIGNMENT)


def worker_bytes(kernel: Kernel) -> int:
    """The scratch memory that each thread needs for the locals, or zero if they fit its stack."""
    total = sum(_room_for(local, kernel) for local in kernel.locals)
    return total if total > _STACK_BYTES else 0


def _counts_repeats(nests: Sequence[Nest], axis: int) -> bool:
    """Whether a reduction would count twice a point that is repeated along this axis."""
    accumulates = any(op.opcode is ACCUMULATE for nest in nests for op in nest.ops)
    return accumulates or axis in nests[0].serial


class KernelEmitter:
    """Emits all of a kernel, or one of its tasks, as the body of `f`.

    `f` takes a pointer to the element at `bases[buffer]` of each buffer, then scratch if the kernel
    has `worker_bytes`, then the number of the task if it is cut into pieces.
    """

    def __init__(self, f: Function, kernel: Kernel, bases: Mapping[FlatBuffer, int]) -> None:
        self.f, self.kernel, self.bases = f, kernel, bases
        self.pointers = dict(zip(bases, f.args, strict=False))
        self.axes = {nest: costs.dependence(nest, kernel.rank) for nest in kernel.nests}
        self.values: dict[Op, Reg] = {}
        self.indices: list[Reg | None] = []  # of the open loops; None is zero
        self.vector = _VectorStep()
        self.accumulators: dict[Op, Accumulator] = {}
        self.states: dict[Op, list[Reg]] = {}
        self.local_lanes = _local_lanes(kernel)
        offset, on_stack = 0, not worker_bytes(kernel)
        for buffer in kernel.locals:
            if on_stack:
                type = f"[{buffer.size * self.local_lanes} x {vectors.element_type(buffer.dtype)}]"
                self.pointers[buffer] = f.stack_slot(type)
            else:
                self.pointers[buffer] = vectors.advance(f, f.args[len(bases)], offset)
                offset += _room_for(buffer, kernel)

    def emit(self) -> None:
        self._shared_loops(0)
        if any(op.streamed for nest in self.kernel.nests for op in nest.ops):
            vectors.end_streaming(self.f)

    def _shared_loops(self, depth: int) -> None:
        nests = self.kernel.nests
        if depth == self.kernel.rank:
            for nest in nests:
                if not self._emit_as_shuffles(nest):
                    self._own_loops(nest, depth)
            return
        for nest in nests:
            self._ops_at(nest, depth)
        self._loop(nests, depth, lambda: self._shared_loops(depth + 1))

    def _emit_as_shuffles(self, nest: Nest) -> bool:
        """Emit `nest` as shuffles, if it copies whole rows to or from a local of vectors."""
        rank, accesses = self.kernel.rank, nest.accesses()
        if self.local_lanes == 1 or len(nest.shape) != rank + 1 or nest.vector_axis != rank - 1:
            return False
        if [op.opcode for op in nest.ops] != [LOAD, STORE]:
            return False
        inwards = accesses[1][1].buffer.kind == "local"
        (outer, outside), (inner, inside) = accesses if inwards else accesses[::-1]
        if inside.buffer.kind != "local" or outside.strides[rank - 1] < 2:
            return False
        if outside.strides[rank] != 1 or inside.strides[rank] != 1:
            return False
        first, stride, count = self._address(outer, rank - 1)
        rows = row_shuffles.RowLayout(stride, nest.shape[rank], count, nest.lanes, outer.dtype)
        if rows.can_transpose:
            row_shuffles.transpose(self.f, rows, first, self._address(inner, rank - 1)[0], inwards)
        return rows.can_transpose

    def _own_loops(self, nest: Nest, depth: int) -> None:
        self._ops_at(nest, depth)
        if depth == len(nest.shape):
            return
        terms = math.prod(map(nest.trips, range(depth, len(nest.shape))))
        starts = nest.serial[:1] == [depth]
        # A short inner loop of a long sum adds plainly, and only its total takes extra care.
        nested = {
            op: (outer, self.states[op])
            for op, outer in self.accumulators.items()
            if outer.gains_from_subtotals(terms)
        }
        reductions = [op for op in nest.ops if op.reduces] if starts else list(nested)
        for op in reductions:
            self.accumulators[op] = accumulator(self.f, op.combiner, op.dtype, nest.lanes, terms)
            self.states[op] = self.accumulators[op].start()
        self._loop([nest], depth, lambda: self._own_loops(nest, depth + 1))
        across_lanes = starts and nest.vector_axis is not None and nest.vector_axis >= depth
        for op in reductions:
            total = self.accumulators.pop(op).finish(self.states.pop(op), across_lanes)
            if starts:
                self._store(op, total, None if across_lanes else nest.vector_axis)
            else:
                self.accumulators[op], state = nested[op]
                self.states[op] = self.accumulators[op].step(state, total)

    def _loop(self, nests: Sequence[Nest], axis: int, body: Callable[[], None]) -> None:
        """Loop along one axis. A vector loop's last step is shortened, or backs up to fit."""
        f, nest = self.f, nests[0]
        size, lanes = nest.shape[axis], nest.lanes if axis == nest.vector_axis else 1
        outer, surplus = self.vector, self.kernel.surplus if axis == self.kernel.ragged_axis else 0

        def step(index: Reg | None, count: int = lanes, new: Reg | None = None) -> None:
            self.indices.append(index)
            if lanes > 1:
                if count < lanes:
                    new = vectors.first_lanes(lanes, count)
                self.vector = _VectorStep(lanes, count, new)
            body()
            self.vector = outer
            self.indices.pop()

        if size <= lanes and not surplus:
            return step(None, size)
        stop = i64(size)
        if surplus and (chunk := self.indices[0]):
            last = f.compare("icmp eq", chunk, nest.shape[0] - 1)
            stop = f.select(last, i64(size + surplus), stop)
        ragged = (size + surplus) % lanes
        peeled = ragged and not surplus and not self._overlaps_last_step(nests, axis)
        begin, end, is_last = self._share_of_task(axis, nest.trips(axis), lanes, stop)
        if peeled:
            end = f.minimum(end, size - ragged)
        reductions = list(self.states)
        carried = [reg for op in reductions for reg in self.states[op]]
        with f.loop(begin, end, lanes, carried) as (index, state):
            self._set_states(reductions, state)
            if ragged and not peeled:
                start = f.minimum(index, f.binary("sub", stop, lanes))
                masked = _counts_repeats(nests, axis)
                step(start, new=self._lanes_from(index, start, lanes) if masked else None)
            else:
                step(index)
            state[:] = [reg for op in reductions for reg in self.states[op]]
        self._set_states(reductions, state)
        if peeled and is_last:
            with f.when(is_last):
                step(i64(size - ragged), ragged)
        elif peeled:
            step(i64(size - ragged), ragged)
        return None

    def _set_states(self, reductions: list[Op], registers: list[Reg]) -> None:
        remaining = iter(registers)
        for op in reductions:
            self.states[op] = [next(remaining) for _ in self.states[op]]

    def _overlaps_last_step(self, nests: Sequence[Nest], axis: int) -> bool:
        """Whether the last vector step moves back to fit, and so runs some points twice."""
        # That is harmless unless they update memory. A local starts afresh at each shared point.
        unsafe = (
            self.kernel.updates if axis < self.kernel.rank else updates(nests, count_locals=True)
        )
        light = sum(map(costs.body_cost, nests)) <= _PEELED_BODY
        return not unsafe and not (light and _counts_repeats(nests, axis))

    def _lanes_from(self, index: Reg, start: Reg, lanes: int) -> Reg:
        repeated = self.f.convert("trunc", self.f.binary("sub", index, start), "i32")
        numbers = vectors.constants("i32", range(lanes))
        return self.f.compare("icmp sge", numbers, vectors.splat(self.f, repeated, lanes))

    def _share_of_task(
        self, axis: int, steps: int, lanes: int, stop: Reg
    ) -> tuple[Reg, Reg, Reg | None]:
        """Where this task begins and ends along an axis, and whether it has the last piece."""
        f, pieces = self.f, self.kernel.pieces
        if axis >= len(pieces):
            return i64(0), stop, None
        count = pieces[axis]
        piece = f.binary("urem", f.binary("udiv", f.args[-1], math.prod(pieces[axis + 1 :])), count)
        begin, end = (
            f.binary("mul", f.binary("udiv", f.binary("mul", edge, steps), count), lanes)
            for edge in (piece, f.binary("add", piece, 1))
        )
        return begin, end, f.compare("icmp eq", piece, count - 1)

    def _ops_at(self, nest: Nest, depth: int) -> None:
        axes = self.axes[nest]
        for op, bits in axes.items():
            if bits.bit_length() != depth:
                continue
            along = nest.vector_axis
            if along is not None and not bits >> along & 1:
                along = None
            lanes = 1 if along is None else nest.lanes
            if op.opcode is CONSTANT:
                self.values[op] = self._operand(op, 1)
            elif op.opcode is INDEX:
                self.values[op] = self._index(op, along)
            elif op.opcode is LOAD:
                self.values[op] = self._load(op, along)
            elif op in self.states:
                term = self._operand(op.args[0], lanes)
                if along in nest.serial:
                    term = self._only_new(op, term)
                self.states[op] = self.accumulators[op].step(self.states[op], term)
            elif op.writes:
                self._store(op, self._operand(op.args[0], lanes), along)
            else:
                self.values[op] = self._compute(op, [self._operand(arg, lanes) for arg in op.args])

    def _compute(self, op: Op, operands: list[Reg]) -> Reg:
        assert isinstance(op.opcode, AnyPrimitive)
        dtypes = [arg.dtype for arg in op.args]
        if op.opcode is ops.make_complex:
            return vectors.make_complex(self.f, operands[0], operands[1], op.dtype)
        if dtypes[0].kind == "c":
            return vectors.complex_part(self.f, operands[0], op.dtype, op.opcode is ops.imag)
        return scalar_ops.emit(self.f, op.opcode, operands, dtypes, op.dtype)

    def _operand(self, op: Op, lanes: int) -> Reg:
        if isinstance(op.value, DeferredElement):
            return vectors.splat(self.f, self._loaded_number(op.value, op.dtype), lanes)
        if op.value is not None:
            return constant(op.value, op.dtype, lanes)
        return vectors.splat(self.f, self.values[op], lanes)

    def _loaded_number(self, number: DeferredElement, dtype: DType) -> Reg:
        """From a table filled at load time. LLVM keeps floating literals in a table too."""
        f, slots, type = self.f, self.f.module.loaded_numbers, scalar_ops.memory_type(dtype)
        offset = NUMBER_BYTES * slots.setdefault(number, len(slots))
        address = f"getelementptr inbounds (i8, ptr @{NUMBERS}, i64 {offset})"
        loaded = f.op(type, f"load {type}, ptr {address}, !invariant.load !{{}}")
        return scalar_ops.from_memory(f, loaded, dtype)

    def _only_new(self, reduction: Op, term: Reg) -> Reg:
        """`term`, with the identity in spare lanes and in those that an earlier step covered."""
        lanes, _, new = self.vector
        if new is None:
            return term
        neutral = identity(reduction.combiner, reduction.dtype)
        return self.f.select(new, term, constant(neutral, reduction.dtype, lanes))

    def _position(self, view: View, offset: int = 0, scale: int = 1) -> Reg | int:
        total: Reg | None = None
        for index, stride in zip(self.indices, view.strides, strict=False):
            if index and stride:
                step = stride * scale
                term = index if step == 1 else self.f.binary("mul nsw", index, step)
                total = self.f.binary("add nsw", total, term) if total else term
        start = (view.offset - offset) * scale
        if total is None:
            return start
        return self.f.binary("add nsw", total, start) if start else total

    def _index(self, op: Op, along: int | None) -> Reg:
        assert op.view
        first = i64(self._position(op.view))
        if along is None:
            return first
        lanes, stride = self.vector.lanes, op.view.strides[along]
        steps = vectors.constants("i64", range(0, lanes * stride, stride))
        return self.f.binary("add", vectors.splat(self.f, first, lanes), steps)

    def _address(self, op: Op, along: int | None) -> tuple[Reg, int, int]:
        """A pointer or a vector of them, the stride between lanes, and how many lanes count."""
        assert op.view
        f, view, element = self.f, op.view, vectors.element_type(op.dtype)
        base, offset = self.pointers[view.buffer], self.bases.get(view.buffer, 0)
        scale = self.local_lanes if view.buffer.kind == "local" else 1
        address = vectors.advance(f, base, self._position(view, offset, scale), element)
        if op.shift:
            address = vectors.advance(f, address, self.values[op.shift], element)
        if along is None:
            return address, 0, 1
        lanes, stride = self.vector.lanes, view.strides[along]
        if scale > 1 or (op.opcode is ACCUMULATE and not stride):
            return address, 1, lanes
        if address.type != "ptr" and stride:
            steps = vectors.constants("i64", range(0, lanes * stride, stride))
            address = vectors.advance(f, address, steps, element)
        return address, stride, self.vector.in_range

    def _load(self, op: Op, along: int | None) -> Reg:
        address, stride, count = self._address(op, along)
        lanes = 1 if along is None else self.vector.lanes
        if address.type == "ptr":
            loaded = vectors.load(self.f, address, op.dtype, stride, lanes, count)
        else:
            loaded = vectors.gather(self.f, address, op.dtype, count)
        return scalar_ops.from_memory(self.f, loaded, op.dtype)

    def _store(self, op: Op, value: Reg, along: int | None) -> None:
        if op.opcode is ACCUMULATE:
            terms = [self._load(op, along), value if along is None else self._only_new(op, value)]
            value = scalar_ops.emit(self.f, op.combiner, terms, [op.dtype] * 2, op.dtype)
        address, stride, count = self._address(op, along)
        value = scalar_ops.to_memory(self.f, value, op.dtype)
        if op.streamed:
            vectors.stream(self.f, value, address, op.dtype.itemsize)
        elif address.type == "ptr":
            vectors.store(self.f, value, address, op.dtype, stride, count)
        else:
            vectors.scatter(self.f, value, address, op.dtype, count)
