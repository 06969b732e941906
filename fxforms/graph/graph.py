"""A traced function as an object that can be read, rewritten, saved and called."""

from __future__ import annotations

import dataclasses
import html
import inspect
from collections.abc import Sequence
from typing import Any

from fxforms.core.pytree import Tree
from fxforms.core.types import Value
from fxforms.graph.interface import Interface
from fxforms.graph.source import python_source
from fxforms.ir.dot import to_dot
from fxforms.ir.program import Atom, Node, Program, Var
from fxforms.program_transforms.retrace import replay


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """What `make_fx` traced. It is called like the function, on the same shapes and dtypes.

    `str(graph)` is Python source that defines an equivalent function. A graph never changes:
    the passes in `fxforms.graph` return new ones.
    """

    _program: Program
    _interface: Interface
    # The live tensors that the function closed over, which are the program's first inputs.
    _closure: Sequence[Value] = ()

    @property
    def __name__(self) -> str:
        return self._interface.name

    @property
    def __signature__(self) -> inspect.Signature:
        return self._interface.python_signature()

    @property
    def inputs(self) -> tuple[Var, ...]:
        """The flat inputs: the arrays and floats among the arguments, in `tree_leaves` order."""
        return self._program.inputs[len(self._closure) :]

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The ops in running order. Each has `op`, `inputs`, `params` and `outputs`."""
        return self._program.nodes

    @property
    def outputs(self) -> tuple[Atom, ...]:
        """The flat outputs: the arrays and numbers in the result."""
        return self._program.outputs[: len(self._interface.result.slots)]

    @property
    def constants(self) -> list[Any]:
        """The large arrays and the Python objects that the source looks up as `constants[i]`."""
        return python_source(self._program, self._interface, self._closure)[1]

    def __call__(self, *args: Tree, **kwargs: Tree) -> Any:
        call = self._interface.bind(self, args, kwargs)
        return call.finish(replay(self._program, [*self._closure, *call.values]))

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        names = ["closure"] * len(self._closure) + self._interface.input_names()
        return to_dot(self._program, self.__name__, names)

    def _with_program(self, program: Program) -> Graph:
        return dataclasses.replace(self, _program=program)

    def __str__(self) -> str:
        return python_source(self._program, self._interface, self._closure)[0]

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return f'<pre><code class="language-python">{html.escape(str(self))}</code></pre>'


def check_graph(name: str, graph: object) -> None:
    if not isinstance(graph, Graph):
        raise TypeError(
            f"{name} takes a Graph, but got {type(graph).__name__}. Make one: make_fx(f)(*args)."
        )
