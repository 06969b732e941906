"""Dead-code removal that also drops unused operands and results of loops, branches and calls."""

from collections.abc import Callable

from fxforms.ir.flags import Flags, chosen, either, fixed_point, parts
from fxforms.ir.passes import in_subprograms
from fxforms.ir.program import Node, Program
from fxforms.ir.structure import per_program


def prune(program: Program) -> Program:
    """`program` without whatever has no effect and leads to none of its outputs."""
    return _giving(program, (True,) * len(program.outputs))[0]


@per_program
def _giving(program: Program, wanted: Flags) -> tuple[Program, Flags]:
    """`program` with only the wanted outputs, and which of its inputs it still reads."""
    outputs = tuple(chosen(program.outputs, wanted))
    used, kept = set(outputs), []
    for node in reversed(program.nodes):
        results = tuple(var in used for var in node.outputs)
        if any(results) or node.has_effects:
            narrow = _NARROWERS.get(node.op)
            kept.append(narrow(node, results) if narrow else in_subprograms(node, prune))
            used.update(kept[-1].inputs)
    read = tuple(var in used for var in program.inputs)
    return Program(program.inputs, tuple(reversed(kept)), outputs), read


def _taking(program: Program, inputs: Flags) -> Program:
    return Program(tuple(chosen(program.inputs, inputs)), program.nodes, program.outputs)


def _narrowed(node: Node, operands: Flags, results: Flags, **params: object) -> Node:
    inputs, outputs = tuple(chosen(node.inputs, operands)), tuple(chosen(node.outputs, results))
    return Node(node.primitive, inputs, {**node.params, **params}, outputs)


def _call(node: Node, results: Flags) -> Node:
    program, read = _giving(node.params["program"], results)
    return _narrowed(node, read, results, program=_taking(program, read))


def _cond(node: Node, results: Flags) -> Node:
    branches = {name: _giving(program, results) for name, program in node.subprograms()}
    read = either(*(reads for _, reads in branches.values()))
    programs = {name: _taking(program, read) for name, (program, _) in branches.items()}
    return _narrowed(node, (True, *read), results, **programs)


def _loop_body(node: Node, carry: Flags, ys: Flags) -> tuple[Program, Flags, Flags]:
    """The body that gives these carries and those that they depend on, its reads, and them all."""
    body, start = node.params["body"], node.params["num_consts"]
    carry = fixed_point(lambda c: _giving(body, c + ys)[1][start : start + len(c)], carry)
    body, read = _giving(body, carry + ys)
    consts, _, xs = parts(read, start, len(carry))
    return body, (*consts, *carry, *xs), carry


def _scan(node: Node, results: Flags) -> Node:
    count = node.params["num_carry"]
    body, read, carry = _loop_body(node, results[:count], results[count:])
    sizes = {"num_consts": sum(read[: node.params["num_consts"]]), "num_carry": sum(carry)}
    return _narrowed(node, read, carry + results[count:], body=_taking(body, read), **sizes)


def _while_loop(node: Node, results: Flags) -> Node:
    start = node.params["num_consts"]
    test, tested = _giving(node.params["test"], (True,))
    body, read, carry = _loop_body(node, either(results, tested[start:]), ())
    read = either(read, tested)
    test, body = _taking(test, read), _taking(body, read)
    return _narrowed(node, read, carry, test=test, body=body, num_consts=sum(read[:start]))


_NARROWERS: dict[str, Callable[[Node, Flags], Node]] = {
    "call": _call,
    "checkpoint": _call,
    "differentiable": _call,
    "cond": _cond,
    "scan": _scan,
    "while_loop": _while_loop,
}
