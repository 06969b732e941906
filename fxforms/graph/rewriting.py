"""Replacing a program's nodes by what a user's rule computes from their operands."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fxforms.boundary.bodies import as_type, fits
from fxforms.boundary.errors import call_user
from fxforms.boundary.trees import numeric_result
from fxforms.core.errors import TransformError
from fxforms.core.primitive import PRIMITIVES
from fxforms.core.types import FlatFunction, Value
from fxforms.interpreters.tracing import as_traced, trace
from fxforms.ir.passes import in_subprograms, remove_dead_code
from fxforms.ir.program import Atom, Const, Node, Program
from fxforms.program_transforms.retrace import replay, traced_if_plain
from fxforms.tensor.convert import result_tensor

Table = Mapping[str, Callable[..., Any]]
# Gives a node's results from the values of its operands, or None to keep the node.
Replacer = Callable[[Node, list[Value]], Sequence[Value] | None]


def _traced(name: str, f: FlatFunction, like: Sequence[Atom]) -> Program:
    program, closure = trace(f, [atom.type for atom in like], name, captures=True)
    if closure:
        raise TransformError(
            f"{name}: a rule closes over a traced value. It may use only the node's operands and "
            f"plain arrays."
        )
    return remove_dead_code(program)


def _apply_node(node: Node, operands: list[Value]) -> list[Value]:
    if node.primitive.multiple:
        return list(node.primitive(*operands, **node.params))
    return [node.primitive(*operands, **node.params)]


def replaced(name: str, program: Program, replace: Replacer) -> Program:
    """`program`, and the programs that it holds, with nodes replaced."""

    def rebuild(args: list[Value]) -> list[Value]:
        values: dict[Atom, Value] = dict(zip(program.inputs, args, strict=True))

        def read(atom: Atom) -> Value:
            return as_traced(atom.value) if isinstance(atom, Const) else values[atom]

        for original in program.nodes:
            node = in_subprograms(original, lambda held: replaced(name, held, replace))
            operands = [*map(read, node.inputs)]
            outs = replace(node, operands)
            outs = _apply_node(node, operands) if outs is None else outs
            values.update(zip(node.outputs, outs, strict=True))
        return [*map(read, program.outputs)]

    return _traced(name, rebuild, program.inputs)


def apply_rule(
    name: str, node: Node, operands: list[Value], rule: Callable[..., Any]
) -> list[Value] | None:
    """The values that `rule(*tensors)` gives for the results of `node`, or `None`."""
    result = call_user(name, rule, *map(result_tensor, operands))
    if result is None:
        return None
    outs, found = numeric_result(name, result)
    types = [var.type for var in node.outputs]
    if len(outs) != len(types) or not all(map(fits, found.slots, types)):
        wanted, got = (", ".join(map(str, each)) for each in (types, found.types))
        raise TransformError(
            f"{name}: the rule for a {node.op} node must return {wanted}, as the node does, but it "
            f"returned {got or 'nothing'}. Convert with astype or np.broadcast_to."
        )
    return [
        as_type(traced_if_plain(out), var.type) for out, var in zip(outs, node.outputs, strict=True)
    ]


def check_table(name: str, table: object) -> None:
    if not isinstance(table, Mapping):
        raise TypeError(
            f"{name}: a decomposition table maps the names of ops to functions, but got "
            f"{type(table).__name__}. Start from fxforms.graph.decomposition_table."
        )
    for op, rule in table.items():
        if op not in PRIMITIVES or not callable(rule):
            problem = "is not a function" if op in PRIMITIVES else "is for no op"
            raise TransformError(
                f"{name}: the decomposition table's entry {op!r} {problem}. Its keys are the names "
                f"in a graph's node.op."
            )


def decomposed(name: str, program: Program, table: Table) -> Program:
    """`program` with each op in `table` replaced, also within the replacements of other ops."""

    def replace(node: Node, operands: list[Value]) -> Sequence[Value] | None:
        if node.op not in table:
            return None

        def expand(values: list[Value]) -> list[Value]:
            outs = apply_rule(
                name, node, values, lambda *args: table[node.op](*args, **node.params)
            )
            return _apply_node(node, values) if outs is None else outs

        rest = {op: rule for op, rule in table.items() if op != node.op}
        return replay(decomposed(name, _traced(name, expand, node.inputs), rest), operands)

    return replaced(name, program, replace)
