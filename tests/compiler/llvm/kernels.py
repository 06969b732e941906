"""Elementwise primitives compiled on their own, for a chosen target and number of lanes."""

import numpy as np
import pytest

from fxforms.compiler.llvm import scalar_ops
from fxforms.compiler.llvm.builder import LlvmModule
from fxforms.compiler.llvm.maths.lanes import constant
from fxforms.compiler.llvm.target import host_target
from fxforms.core.primitive import PRIMITIVES
from tests.compiler.machine_code import BASELINE_X86, call, load

# A target and a number of lanes. The baseline has no FMA and no rounding instructions.
MACHINES = [
    pytest.param((host_target(), 16), id="vector"),
    pytest.param((host_target(), 1), id="scalar"),
    *([pytest.param((BASELINE_X86, 4), id="baseline")] if BASELINE_X86.runs_here else []),
]


def add_kernel(module, symbol, name, operands, result_dtype, lanes):
    """`symbol(count, out, *arrays)`. An operand is a dtype, or a NumPy scalar that is a literal."""
    f = module.function(symbol, "void", ["i64", *["ptr"] * (1 + len(operands))], "external")
    count, out, *pointers = f.args

    def address(pointer, dtype, i):
        return f.op("ptr", f"getelementptr {scalar_ops.memory_type(dtype)}, {pointer}, {i}")

    def read(pointer, operand, i):
        if isinstance(operand, np.generic):
            return constant(operand, operand.dtype, lanes)
        type = scalar_ops.memory_type(operand, lanes)
        loaded = f.op(type, f"load {type}, {address(pointer, operand, i)}, align 1")
        return scalar_ops.from_memory(f, loaded, operand)

    with f.loop(0, count, lanes) as (i, _):
        regs = [read(*pair, i) for pair in zip(pointers, operands, strict=True)]
        result = scalar_ops.emit(
            f, PRIMITIVES[name], regs, [*map(np.result_type, operands)], result_dtype
        )
        stored = scalar_ops.to_memory(f, result, result_dtype)
        f.do(f"store {stored}, {address(out, result_dtype, i)}, align 1")


def run_all(calls, target, lanes):
    """The result of each `(name, operands, result dtype)`, all compiled in one module."""
    module = LlvmModule(target)
    for index, (name, operands, dtype) in enumerate(calls):
        kinds = [x if isinstance(x, np.generic) else x.dtype for x in operands]
        add_kernel(module, f"kernel{index}", name, kinds, dtype, lanes)
    library = load(module)
    results = []
    for index, (_, operands, dtype) in enumerate(calls):
        size = max(x.size for x in operands)
        out = np.empty(size + lanes, dtype)
        call(library, f"kernel{index}", size, out, *(np.resize(x, out.size) for x in operands))
        results.append(out[:size])
    return results


def run(name, *operands, machine):
    return run_all([(name, operands, operands[0].dtype)], *machine)[0]
