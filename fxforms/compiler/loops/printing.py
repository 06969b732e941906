"""Loop nests as text, in the manner of Python."""

import math
from collections import Counter
from collections.abc import Iterator

from fxforms import ops
from fxforms.compiler.loops import costs
from fxforms.compiler.loops.ir import (
    Block,
    ControlFlow,
    FlatBuffer,
    Kernel,
    LibraryCall,
    LoopProgram,
    Nest,
    NumpyCall,
    Op,
    View,
)
from fxforms.compiler.loops.opcodes import CONSTANT, INDEX, LOAD, STORE

_PREFIXES = {
    "input": "in",
    "output": "out",
    "constant": "const",
    "temporary": "tmp",
    "port": "part",
    "local": "row",
}


def format_loops(program: LoopProgram) -> str:
    printer = _Printer()
    lines = [
        f"{printer.name(buffer)}: {buffer.dtype}[{buffer.size}]"
        for buffer in (*program.inputs, *program.outputs)
    ]
    return "\n".join([*lines, *printer.block(program.body)])


def summarise(step: Kernel | LibraryCall) -> str:
    """One line that says what a kernel computes."""
    if isinstance(step, LibraryCall):
        return step.name
    names = dict.fromkeys(
        f"reduce {op.combiner}" if op.reduces else str(op.opcode)
        for nest in step.nests
        for op in nest.ops
        if op.opcode not in (LOAD, STORE, CONSTANT, INDEX)
    )
    shape = max(step.nests, key=lambda nest: nest.size).shape
    return f"loops {list(shape)}: {', '.join(names) or 'copy'}"


def _indented(lines: Iterator[str] | list[str], depth: int = 1) -> list[str]:
    return ["    " * depth + line for line in lines]


class _Printer:
    def __init__(self) -> None:
        self._names: dict[FlatBuffer, str] = {}
        self._counts: Counter[str] = Counter()
        self._values: dict[Op, str] = {}

    def _fresh(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"

    def name(self, buffer: FlatBuffer) -> str:
        if buffer not in self._names:
            self._names[buffer] = self._fresh(_PREFIXES[buffer.kind])
        return self._names[buffer]

    def _from(self, view: View) -> str:
        return self.name(view.buffer) + (f"[{view.offset}:]" if view.offset else "")

    def block(self, block: Block) -> Iterator[str]:
        for step in block:
            if isinstance(step, Kernel):
                yield from self._kernel(step)
            elif isinstance(step, ControlFlow):
                yield from self._control(step)
            elif isinstance(step, LibraryCall | NumpyCall):
                callee = step.name if isinstance(step, LibraryCall) else f"numpy.{step.node.op}"
                operands = ", ".join(map(self._from, step.operands))
                results = ", ".join(map(self._from, step.results))
                yield f"{results}{' = ' * bool(results)}{callee}({operands})"

    def _control(self, step: ControlFlow) -> Iterator[str]:
        at = "[step]" if step.kind == "scan" else ""
        ports = [f"{self.name(port.inner)} is {self.name(port.outer)}{at}" for port in step.ports]
        first, *second = ([*self.block(block)] or ["pass"] for block in step.blocks)
        if step.condition is None:
            steps = f"range({step.length})"
            yield f"for step in {f'reversed({steps})' if step.reverse else steps}:"
            yield from _indented(ports + first)
            return
        condition = f"{self.name(step.condition.buffer)}[{step.condition.offset}]"
        yield from ports
        if step.kind == "while":
            yield "while True:"
            yield from _indented([*first, f"if not {condition}: break", *second[0]])
        else:
            yield from [f"if {condition}:", *_indented(first), "else:", *_indented(second[0])]

    def _kernel(self, kernel: Kernel) -> Iterator[str]:
        tasks = f"  # {math.prod(kernel.pieces)} tasks" if kernel.pieces else ""
        yield f"kernel {self._fresh('k')}:{tasks}"
        self._counts["v"] = 0
        rank = kernel.rank
        bodies = [self._by_depth(nest, rank) for nest in kernel.nests]
        for depth in range(rank):
            yield from _indented([line for body in bodies for line in body[depth]], 1 + depth)
            yield from _indented([_header(kernel, kernel.nests[0], depth)], 1 + depth)
        for nest, body in zip(kernel.nests, bodies, strict=True):
            for depth in range(rank, len(nest.shape)):
                yield from _indented([*body[depth], _header(kernel, nest, depth)], 1 + depth)
            yield from _indented(body[-1], 1 + len(nest.shape))

    def _by_depth(self, nest: Nest, rank: int) -> list[list[str]]:
        lines: list[list[str]] = [[] for _ in range(len(nest.shape) + 1)]
        for op, axes in costs.dependence(nest, rank).items():
            if op.opcode is CONSTANT:
                self._values[op] = str(op.value)
            else:
                lines[axes.bit_length()].append(self._statement(op))
        return lines

    def _statement(self, op: Op) -> str:
        args = [self._values[arg] for arg in op.args]
        if op.view is None:
            dtype = f", {op.dtype}" if op.opcode is ops.cast else ""
            value = f"{op.opcode}({', '.join(args)}{dtype})"
        else:
            value = _position(op.view, args[-1] if op.shift else None)
            if op.opcode is not INDEX:
                value = f"{self.name(op.view.buffer)}[{value}]"
        if op.writes:
            if op.reduces:
                return f"{value} = {op.opcode}({op.combiner}, {args[0]})"
            return f"{value} = {args[0]}{'  # streamed' * op.streamed}"
        self._values[op] = self._fresh("v")
        return f"{self._values[op]} = {value}"


def _header(kernel: Kernel, nest: Nest, axis: int) -> str:
    lanes = f" by {nest.lanes} lanes" if axis == nest.vector_axis else ""
    ragged = kernel.surplus and axis == kernel.ragged_axis
    note = f"  # {kernel.surplus} more in the last chunk" if ragged else ""
    return f"for i{axis} in range({nest.shape[axis]}){lanes}:{note}"


def _position(view: View, shift: str | None) -> str:
    terms = [f"i{axis}" if s == 1 else f"{s}*i{axis}" for axis, s in enumerate(view.strides) if s]
    terms += [str(part) for part in (shift, view.offset) if part]
    return " + ".join(terms).replace("+ -", "- ") or "0"
