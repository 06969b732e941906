"""Programs in Graphviz's DOT language."""

import itertools
from collections.abc import Iterator, Sequence

from fxforms.ir.printer import indented
from fxforms.ir.program import Atom, Const, Program

_PARAMETER_WIDTH = 40
_LINE_WIDTH = 1000  # Graphviz refuses a string of more than 16 KiB


def to_dot(program: Program, name: str, input_names: Sequence[str]) -> str:
    """A drawing with a box for each node, and a cluster for each program that a node holds."""
    body = _drawing(program, input_names, (f"n{i}" for i in itertools.count()))
    lines = [f"digraph {_quoted(name)} {{", *indented(["node [shape=box];", *body]), "}"]
    return "\n".join(lines) + "\n"


def _quoted(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(_visible(line)[:_LINE_WIDTH].translate(escapes) for line in lines) + '"'


def _visible(text: str) -> str:
    """`text` with Python's escapes for what has no glyph. A NUL would end Graphviz's input."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _drawing(program: Program, input_names: Sequence[str], ids: Iterator[str]) -> list[str]:
    lines: list[str] = []
    sources: dict[Atom, str] = {}

    def shape(style: str, *label: str) -> str:
        lines.append(f"{(vertex := next(ids))} [shape={style}, label={_quoted(*label)}];")
        return vertex

    def connect(atom: Atom, target: str) -> None:
        if isinstance(atom, Const) and atom not in sources:
            sources[atom] = shape("plaintext", "constant" if atom.shape else str(atom.value))
        lines.append(f"{sources[atom]} -> {target} [label={_quoted(str(atom.type))}];")

    for var, name in zip(program.inputs, input_names, strict=True):
        sources[var] = shape("ellipse", name)
    for node in program.nodes:
        held = dict(node.subprograms())
        params = [f"{k}={v!s:.{_PARAMETER_WIDTH}}" for k, v in node.params.items() if k not in held]
        vertex = shape("box", node.op, *params)
        sources.update(dict.fromkeys(node.outputs, vertex))
        for atom in node.inputs:
            connect(atom, vertex)
        for name, inner in held.items():
            anchor = next(ids)
            drawing = _drawing(inner, [f"input {i}" for i in range(len(inner.inputs))], ids)
            title = f"{anchor} [shape=plaintext, label={_quoted(name)}];"
            lines += [f"subgraph cluster_{anchor} {{", *indented([title, *drawing]), "}"]
            lines.append(f"{vertex} -> {anchor} [style=dashed];")
    for position, atom in enumerate(program.outputs):
        connect(atom, shape("ellipse", f"output {position}"))
    return lines
