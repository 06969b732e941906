"""Programs derived from programs, by tracing an interpreter at work. Each is made once."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from fxforms import ops
from fxforms.core.levels import Interpreter, Tracer, live_interpreters
from fxforms.core.primitive import Batch
from fxforms.core.types import ArrayType, FlatFunction, Value
from fxforms.interpreters.batching import BatchTracer, run_batched
from fxforms.interpreters.forward import push_forward
from fxforms.interpreters.tracing import Tracing, staged, trace
from fxforms.ir.executor import evaluate
from fxforms.ir.passes import remove_dead_code
from fxforms.ir.program import Atom, Const, Node, Program, Var
from fxforms.ops.families import with_batch

Flags: TypeAlias = tuple[bool, ...]
Item = TypeVar("Item")
Function = TypeVar("Function", bound=Callable[..., Any])


class _Cache(dict[Any, Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return _Cache, ()


def per_program(derive: Function) -> Function:
    """Cache `derive(program, *keys)` on the program, so that the result lives as long as it."""

    @functools.wraps(derive)
    def cached(program: Program, *keys: Any) -> Any:
        cache = vars(program).setdefault("_derived", _Cache())
        if (key := (derive, *keys)) not in cache:
            cache[key] = derive(program, *keys)
        return cache[key]

    return cast(Function, cached)


def parts(items: Sequence[Item], *sizes: int) -> list[list[Item]]:
    """Consecutive runs of these sizes, and then the rest."""
    runs, start = [], 0
    for size in sizes:
        runs.append(list(items[start : start + size]))
        start += size
    return [*runs, list(items[start:])]


def chosen(items: Iterable[Item], flags: Iterable[bool]) -> list[Item]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def spread(items: Iterable[Item], flags: Iterable[bool]) -> list[Item | None]:
    """The inverse of `chosen`, with `None` for what was left out."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def present(items: Iterable[Any]) -> Flags:
    return tuple(item is not None for item in items)


def either(first: Iterable[bool], second: Iterable[bool]) -> Flags:
    return tuple(a or b for a, b in zip(first, second, strict=True))


def fixed_point(step: Callable[[Flags], Sequence[bool]], flags: Sequence[bool]) -> Flags:
    """The fewest flags that include `flags` and whatever `step` makes of them."""
    flags = tuple(flags)
    while (grown := either(flags, step(flags))) != flags:
        flags = grown
    return flags


def stacked(type: ArrayType, size: int) -> ArrayType:
    return ArrayType((size, *type.shape), type.dtype)


def all_nodes(program: Program) -> Iterator[Node]:
    """The nodes of `program` and of the programs that they hold."""
    for node in program.nodes:
        yield node
        for _, held in node.subprograms():
            yield from all_nodes(held)


def renamed(program: Program) -> Program:
    """The same program with variables of its own."""
    old = [*program.inputs, *(var for node in program.nodes for var in node.outputs)]
    new: dict[Atom, Var] = {var: Var(var.type) for var in old}

    def each(atoms: Iterable[Atom]) -> Any:
        return tuple(new.get(atom, atom) for atom in atoms)

    nodes = [Node(n.primitive, each(n.inputs), n.params, each(n.outputs)) for n in program.nodes]
    return Program(each(program.inputs), tuple(nodes), each(program.outputs))


def same_program(first: Program, second: Program) -> bool:
    """Whether two programs are surely the same but for their variables."""

    def outline(program: Program) -> list[Any]:
        variables = [*program.inputs, *(var for node in program.nodes for var in node.outputs)]
        numbers = {var: number for number, var in enumerate(variables)}

        def keys(atoms: Iterable[Atom]) -> list[Any]:
            return [
                (a.type, numbers[a] if isinstance(a, Var) else a.value.tobytes()) for a in atoms
            ]

        nodes = [(node.primitive, node.params, keys(node.inputs)) for node in program.nodes]
        return [keys(program.inputs), nodes, keys(program.outputs)]

    return outline(first) == outline(second)


def recorded(value: Value) -> Value:
    """`value`, such that a running trace records ops on it even if it is plain."""
    return value if isinstance(value, Tracer) else staged(value)


def levels_of(value: Value) -> Iterator[Interpreter]:
    """The live interpreters that an op on `value` passes through, innermost first."""
    while isinstance(value, Tracer):
        if value.interpreter.live:
            yield value.interpreter
        value = value.samples if isinstance(value, BatchTracer) else value.primal()


def replay(program: Program, args: Sequence[Value]) -> list[Value]:
    """`evaluate`, except that a trace which sees one argument records all the nodes.

    Those that read only constants and outer values may be large, or may raise in a branch that is
    never taken. A trace that sees no argument is left out: it may lie above the running rule.
    """
    tracing = next((i for i in reversed(live_interpreters()) if isinstance(i, Tracing)), None)
    if tracing is None or (args and not any(tracing in levels_of(arg) for arg in args)):
        return evaluate(program, args)

    def inside(value: Value) -> Value:
        already = any(found.level >= tracing.level for found in levels_of(value))
        return value if already else staged(value)

    opened, constants = _with_constants_as_inputs(program)
    return evaluate(opened, [*map(inside, (*constants, *args))])


@per_program
def _with_constants_as_inputs(program: Program) -> tuple[Program, list[Value]]:
    constants: dict[Var, Value] = {}
    nodes = []
    for node in program.nodes:
        first = node.inputs[0] if node.inputs else None
        if isinstance(first, Const) and all(isinstance(atom, Const) for atom in node.inputs):
            constants[var := Var(first.type)] = first.value
            node = Node(node.primitive, (var, *node.inputs[1:]), node.params, node.outputs)
        nodes.append(node)
    opened = Program((*constants, *program.inputs), tuple(nodes), program.outputs)
    return opened, list(constants.values())


def program_of(f: FlatFunction, types: Sequence[ArrayType]) -> Program:
    """The program of a function that closes over no tracer."""
    program, closure = trace(f, types)
    assert not closure
    return remove_dead_code(program)


def share_closures(*traced: tuple[Program, Sequence[Value]]) -> tuple[list[Program], list[Value]]:
    """Results of `trace`, changed so that all the programs take one closure."""
    shared = {id(value): value for _, closure in traced for value in closure}
    programs = []
    for program, closure in traced:
        own = dict(zip(map(id, closure), program.inputs, strict=False))
        leading = [own.get(key) or Var(ArrayType(v.shape, v.dtype)) for key, v in shared.items()]
        inputs = (*leading, *program.inputs[len(closure) :])
        programs.append(Program(inputs, program.nodes, program.outputs))
    return programs, list(shared.values())


@per_program
def batched(program: Program, batch: Batch, forced: Flags | None = None) -> tuple[Program, Flags]:
    """`program` for a batch, and which outputs are mapped. The `forced` ones always are."""
    if forced is not None:
        natural, mapped = batched(program, batch)
        wanted = either(mapped, forced)
        if wanted == mapped:
            return natural, mapped

        def repeat_outputs(args: list[Value]) -> list[Value]:
            triples = zip(replay(natural, args), mapped, wanted, strict=True)
            return [
                with_batch(out, has, batch.size) if needs else out for out, has, needs in triples
            ]

        return program_of(repeat_outputs, natural.input_types), wanted
    found: list[bool] = []

    def run(args: list[Value]) -> list[Value]:
        outs, found[:] = run_batched(functools.partial(replay, program), args, batch)
        return outs

    pairs = zip(program.input_types, batch.mapped, strict=True)
    types = [stacked(type, batch.size) if is_mapped else type for type, is_mapped in pairs]
    return program_of(run, types), tuple(found)


def interleave(values: Sequence[Item], tangents: Sequence[Item | None]) -> list[Item]:
    """Each value, followed by its tangent if it has one. Runs of operands stay together so."""
    pairs = zip(values, tangents, strict=True)
    return [item for pair in pairs for item in pair if item is not None]


def deinterleave(items: Sequence[Value], flags: Flags) -> tuple[list[Value], list[Value | None]]:
    remaining = iter(items)
    pairs = [(next(remaining), next(remaining) if flag else None) for flag in flags]
    return [value for value, _ in pairs], [tangent for _, tangent in pairs]


def instantiated(
    tangents: Sequence[Value | None], values: Sequence[Value], flags: Sequence[bool]
) -> list[Value | None]:
    """`tangents`, with actual zeros where `flags` asks for one that is missing."""
    triples = zip(tangents, values, flags, strict=True)
    return [ops.or_zeros(tangent, value) if flag else tangent for tangent, value, flag in triples]


@per_program
def with_tangents(
    program: Program, given: Flags, forced: Flags | None = None
) -> tuple[Program, Flags]:
    """`program` on interleaved values and tangents, and which of its outputs have a tangent."""
    if forced is not None:
        natural = with_tangents(program, given)
        if either(natural[1], forced) == natural[1]:
            return natural
    found: list[bool] = []

    def run(args: list[Value]) -> list[Value]:
        outs, tangents = push_forward(
            functools.partial(replay, program), *deinterleave(args, given)
        )
        tangents = instantiated(tangents, outs, forced) if forced else tangents
        found[:] = present(tangents)
        return interleave(outs, tangents)

    types = program.input_types
    return program_of(run, interleave(types, spread(chosen(types, given), given))), tuple(found)
