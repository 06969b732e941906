"""Programs as Python source. Text from users enters it only as a literal or a checked name."""

import itertools
import keyword
import math
import string
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fxforms.core.types import Array, DType
from fxforms.ir.program import Atom, Const, Node, Program, Var

# A larger array would bury the code, so it is looked up in `constants`.
_LITERAL_SIZE = 64
_RESERVED = ("np", "ops", "subprogram", "constants", "range", "float", "complex")


def is_identifier(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not _is_keyword(name)


def _is_keyword(name: str) -> bool:
    return keyword.iskeyword(name) or name == "__debug__"  # which cannot be assigned to either


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else line for line in lines]


def _short_names() -> Iterator[str]:
    letters = [letter for letter in string.ascii_lowercase if letter not in "lo"]
    return (f"{letter}{lap or ''}" for lap in itertools.count() for letter in letters)


class Printer:
    """Writes statements, and collects the imports, arrays and objects that they refer to."""

    def __init__(self) -> None:
        self.names: dict[Atom, str] = {}
        self.constants: list[object] = []
        self._taken = set(_RESERVED)
        self._suffixes = defaultdict[str, Iterator[int]](lambda: itertools.count(2))
        self._short = _short_names()
        self._imports: dict[str, dict[str, str]] = {}
        self._arrays: list[str] = []

    def claim(self, wanted: str) -> str:
        """An unused identifier, as like `wanted` as can be."""
        words = "".join(c if c.isascii() and (c.isalnum() or c == "_") else " " for c in wanted)
        base = "_".join(words.split())
        if not is_identifier(base):
            base = f"{base}_" if _is_keyword(base) else f"_{base}"
        numbered = (f"{base}_{number}" for number in self._suffixes[base])
        return self._first_free(itertools.chain([base], numbered))

    def _first_free(self, candidates: Iterator[str]) -> str:
        name = next(name for name in candidates if name not in self._taken)
        self._taken.add(name)
        return name

    def imported(self, module: str, name: str) -> str:
        names = self._imports.setdefault(module, {})
        if name not in names:
            names[name] = name if name in _RESERVED else self.claim(name)
        return names[name]

    def header(self) -> list[str]:
        """The lines that must come before all that has been written."""
        lines = ["import numpy as np"]
        for module, names in sorted(self._imports.items()):
            listed = (name if name == own else f"{name} as {own}" for name, own in names.items())
            lines.append(f"from {module} import {', '.join(sorted(listed))}")
        return [*lines, "", *self._arrays] if self._arrays else lines

    def atom(self, atom: Atom) -> str:
        if isinstance(atom, Const) and not atom.shape:
            return self.literal(atom.value)
        if atom not in self.names:
            if isinstance(atom, Var):
                self.names[atom] = self._first_free(self._short)
            else:
                name = self.names[atom] = self.claim(f"const{len(self._arrays)}")
                self._arrays.append(f"{name} = {self.literal(atom.value)}  # {atom.type}")
        return self.names[atom]

    def literal(self, value: Any) -> str:
        """An expression for `value`."""
        kind = type(value)
        if value is None or kind in (bool, int, str, bytes, range):
            return repr(value)
        if kind is float:
            return repr(value) if math.isfinite(value) else _not_finite(value)
        if kind is complex:
            return f"complex({self.literal(value.real)}, {self.literal(value.imag)})"
        if kind is list:
            return f"[{', '.join(map(self.literal, value))}]"
        if kind is tuple:
            return as_tuple([*map(self.literal, value)])
        if isinstance(value, np.dtype) and _is_portable(value):
            return f'np.dtype("{value}")'
        if isinstance(value, np.generic) and _is_portable(value.dtype):
            return f"np.{value.dtype}({self.literal(_python_number(value))})"
        if kind is np.ndarray and 0 < value.size <= _LITERAL_SIZE and _is_portable(value.dtype):
            return f"np.array({self.literal(value.tolist())}, np.{value.dtype})"
        if isinstance(value, tuple) and _is_ours(kind):
            items = self.literal(tuple(value))
            name = self.imported(kind.__module__, kind.__name__)
            return name + items if hasattr(kind, "_fields") else f"{name}({items})"
        if _is_ours(value):
            return self.imported(value.__module__, value.__name__)
        return self._constant(value)

    def key(self, value: object) -> str:
        """An expression that finds what `value` does in a dict. A NaN finds only itself."""
        return self._constant(value) if _holds_nan(value) else self.literal(value)

    def _constant(self, value: object) -> str:
        self.constants.append(value)
        return f"constants[{len(self.constants) - 1}]"

    def statements(self, program: Program) -> list[str]:
        return [line for node in program.nodes for line in self._node(node)]

    def _node(self, node: Node) -> list[str]:
        lines, keywords = [], []
        for name, value in node.params.items():
            if isinstance(value, Program):
                lines += self._subprogram(function := self.claim(name), value)
                keywords.append(f"{name}={function}")
            else:
                keywords.append(f"{name}={self.literal(value)}")
        operands = [self._operand(node, atom) for atom in node.inputs]
        call = f"{self._function(node)}({', '.join(operands + keywords)})"
        if not node.outputs:
            return [*lines, call]
        results = ", ".join(map(self.atom, node.outputs))
        if node.primitive.multiple and len(node.outputs) == 1:
            results = f"({results},)"
        return [*lines, f"{results} = {call}  # {', '.join(str(v.type) for v in node.outputs)}"]

    def _function(self, node: Node) -> str:
        if isinstance(impl := node.primitive.impl, np.ufunc) and vars(np).get(node.op) is impl:
            return f"np.{node.op}"
        return f"{self.imported('fxforms.graph', 'ops')}.{node.op}"

    def _operand(self, node: Node, atom: Atom) -> str:
        """A scalar is written as a Python number if the other operand promotes it to its dtype."""
        if (
            isinstance(atom, Const)
            and not atom.shape
            and atom.dtype.kind in "if"
            and _is_portable(atom.dtype)
            and isinstance(node.primitive.impl, np.ufunc)
            and any(isinstance(a, Var) and a.dtype == atom.dtype for a in node.inputs)
        ):
            return self.literal(_python_number(atom.value))
        return self.atom(atom)

    def _subprogram(self, name: str, program: Program) -> list[str]:
        decorator = self.imported("fxforms.graph", "subprogram")
        types = ", ".join(f'"{type}"' for type in program.input_types)
        header = f"def {name}({', '.join(map(self.atom, program.inputs))}):"
        body = self.statements(program)
        body.append(f"return {as_tuple([*map(self.atom, program.outputs)])}")
        return [f"@{decorator}({types})", header, *indented(body), ""]


def as_tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _holds_nan(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_holds_nan, value))
    return isinstance(value, float | complex | np.inexact) and bool(value != value)


def _not_finite(value: float) -> str:
    return "-" * (math.copysign(1, value) < 0) + ("np.nan" if math.isnan(value) else "np.inf")


def _is_portable(dtype: DType) -> bool:
    """Whether Python's numbers hold every value of `dtype`."""
    return dtype.isnative and dtype.kind in "biufc" and dtype.char not in "gG"


def _python_number(value: Array | np.generic) -> object:
    """A number that converts back to `value`, with as few digits as that allows."""
    if value.dtype.kind == "f" and value.dtype.type(short := float(str(value))) == value:
        return short
    return value.item()


def _is_ours(value: object) -> bool:
    """Whether `value` is a class or function that can be imported from this package."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str) and module.startswith("fxforms.")):
        return False
    return getattr(sys.modules.get(module), name, None) is value
