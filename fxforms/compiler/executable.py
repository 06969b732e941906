"""From a program to something that runs it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fxforms.core.types import Array
from fxforms.ir.executor import evaluate
from fxforms.ir.program import Program

Executable: TypeAlias = Callable[..., Sequence[Array]]


class Explanation(NamedTuple):
    kernels: list[str]
    numpy_calls: list[str]
    bytes_planned: int


def compile_program(program: Program) -> Executable:
    def run(*values: Array) -> list[Array]:
        pairs = zip(values, program.inputs, strict=True)
        with np.errstate(all="ignore"):
            outs = evaluate(program, [np.asarray(value, var.dtype) for value, var in pairs])
        return [np.array(out, order="C") for out in outs]

    return run


def describe_loops(program: Program) -> str:
    return "\n".join(f"numpy {node.op}" for node in program.nodes)


def explain_program(program: Program) -> Explanation:
    return Explanation([], [node.op for node in program.nodes], 0)
