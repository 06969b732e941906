"""A graph as the source of a Python function that takes and returns the same pytrees."""

import itertools
from collections.abc import Sequence

import optree

from fxforms.boundary.trees import FlatTree
from fxforms.core.types import Value
from fxforms.graph.interface import Interface
from fxforms.ir.printer import Printer, as_tuple, indented, is_identifier
from fxforms.ir.program import Const, Program
from fxforms.tensor.tensor import Tensor


def python_source(
    program: Program, interface: Interface, closure: Sequence[Value]
) -> tuple[str, list[object]]:
    """The source, and the `constants` that it refers to."""
    printer = Printer()
    header, body, places = _parameters(printer, interface)
    function = printer.claim(interface.name)
    inputs, input_names = program.inputs[len(closure) :], interface.input_names()
    writes = set(interface.written)
    for position, (var, place) in enumerate(zip(inputs, places, strict=True)):
        written = position in writes
        if place.isidentifier() and not written:
            printer.names[var] = place
            body.append(f"# {place}: {var.type}")
        else:
            name = printer.names[var] = printer.claim(input_names[position])
            body.append(f"{name} = {place}{'.copy()' * written}  # {var.type}")
    for var, value in zip(program.inputs, closure, strict=False):
        body.append(f"{printer.atom(var)} = {printer.literal(Tensor(value))}  # {var.type}")
    body += printer.statements(program)
    count = len(interface.result.slots)
    for position, atom in zip(interface.written, program.outputs[count:], strict=True):
        body.append(f"{places[position]}[...] = {printer.atom(atom)}")
    results = [
        printer.atom(atom) + ".copy()" * (isinstance(atom, Const) and bool(atom.shape))
        for atom in program.outputs[:count]
    ]
    body.append(f"return {_result(printer, interface.result, results)}")
    lines = [*printer.header(), "", "", f"def {function}({header}):", *indented(body)]
    return "\n".join(lines) + "\n", printer.constants


def _parameters(printer: Printer, interface: Interface) -> tuple[str, list[str], list[str]]:
    """The parameter list, any first statements, and an expression for each flat input."""
    names = {key: printer.claim(parameter.name) for key, parameter in interface.parameters.items()}
    header = [name for key, name in names.items() if isinstance(key, int)]
    keywords = [key for key in names if isinstance(key, str)]
    if all(names[word] == word for word in keywords):
        header += ["*", *(names[word] for word in keywords)] if keywords else []
    else:
        header.append(f"**{(rest := printer.claim('kwargs'))}")
        names.update((word, f"{rest}[{printer.key(word)}]") for word in keywords)
    statements, places = [], []
    for key, parameter in interface.parameters.items():
        accessors, leaves = parameter.tree.spec.accessors(), None
        for position in (slot.position for slot in parameter.tree.slots):
            if (path := _path(printer, accessors[position])) is not None:
                places.append(names[key] + path)
                continue
            if leaves is None:
                # Not `tree_leaves`, which would follow the order of the caller's dicts.
                leaves, spec = printer.claim("leaves"), printer.literal(parameter.tree.spec)
                statements.append(f"{leaves} = {spec}.flatten_up_to({names[key]})")
            places.append(f"{leaves}[{position}]")
    return ", ".join(header), statements, places


def _path(printer: Printer, accessor: optree.PyTreeAccessor) -> str | None:
    """The keys, fields and positions that reach a leaf, unless a custom node hides them."""
    path = ""
    for entry in accessor:
        if entry.kind == optree.PyTreeKind.CUSTOM and type(entry.entry) is int:
            return None  # the node named no entries, and optree's guess may be another field
        if (step := entry.codify("")).startswith(".") and is_identifier(step[1:]):
            path += step
        elif isinstance(entry, optree.GetItemEntry):  # a key's `repr` could be any code
            path += f"[{printer.key(entry.entry)}]"
        else:
            return None
    return path


def _result(printer: Printer, structure: FlatTree, results: list[str]) -> str:
    values = iter(results)
    remaining = iter([next(values) if x is None else printer.literal(x) for x in structure.leaves])

    def written(spec: optree.PyTreeSpec) -> str:
        if spec.is_leaf():
            return next(remaining)
        if spec.type not in (type(None), tuple, list, dict):
            inside = ", ".join(itertools.islice(remaining, spec.num_leaves))
            return f"{printer.literal(spec)}.unflatten([{inside}])"
        items = [*map(written, spec.children())]
        if spec.type is type(None):
            return "None"
        if spec.type is tuple:
            return as_tuple(items)
        if spec.type is dict:
            pairs = zip(map(printer.key, spec.entries()), items, strict=True)
            return "{" + ", ".join(f"{key}: {item}" for key, item in pairs) + "}"
        return f"[{', '.join(items)}]"

    return written(structure.spec)
