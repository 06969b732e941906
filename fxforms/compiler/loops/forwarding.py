"""Keep in registers what a fused nest stored and loaded again, and drop what nothing reads."""

from collections import defaultdict
from collections.abc import Hashable

from fxforms import ops
from fxforms.compiler.loops.ir import FlatBuffer, LoopProgram, Nest, Op, View, walk
from fxforms.compiler.loops.opcodes import INDEX, LOAD, STORE


def forward_stores(program: LoopProgram) -> None:
    nests = [step for step in walk(program.body) if isinstance(step, Nest)]
    for nest in nests:
        _reuse_values(nest)
    read = {buffer for step in program.body for buffer in step.reads}
    for nest in nests:
        _drop_unused(nest, read)
    program.rewrite_blocks(lambda block: [s for s in block if not isinstance(s, Nest) or s.ops])


def _reuse_values(nest: Nest) -> None:
    same: dict[Op, Op] = {}
    computed: dict[Hashable, Op] = {}
    in_memory: defaultdict[FlatBuffer, dict[View, Op]] = defaultdict(dict)
    kept = []
    for op in nest.ops:
        op.args = tuple([same.get(arg, arg) for arg in op.args])
        view, first = op.view, op
        if op.opcode is ops.copy:
            first = op.args[0]
        elif op.opcode in (ops.real, ops.imag) and op.args[0].opcode is ops.make_complex:
            first = op.args[0].args[op.opcode is ops.imag]
        elif view is None or op.opcode is INDEX:
            first = computed.setdefault((op.opcode, op.dtype, op.args, view, op.value_key), op)
        elif op.writes:
            known = in_memory[view.buffer]
            # At any one point, views that differ only in offset are different elements.
            if op.shift or any(other.strides != view.strides for other in known):
                known.clear()
            if op.opcode is STORE and not op.shift:
                known[view] = op.args[0]
        elif not op.shift:
            first = in_memory[view.buffer].setdefault(view, op)
        if first is op:
            kept.append(op)
        else:
            same[op] = first
    nest.ops = kept


def _drop_unused(nest: Nest, read: set[FlatBuffer]) -> None:
    used: set[Op] = set()
    overwritten: defaultdict[FlatBuffer, set[View]] = defaultdict(set)
    for op in reversed(nest.ops):
        if op.view and op.writes:
            buffer = op.view.buffer
            if buffer.kind == "temporary" and buffer not in read:
                continue
            if not op.shift:
                if op.view in overwritten[buffer]:
                    continue
                overwritten[buffer].add(op.view)
            used.add(op)
        if op in used:
            used.update(op.args)
            if op.view and op.opcode is LOAD:
                overwritten[op.view.buffer].clear()
    nest.ops = [op for op in nest.ops if op in used]
