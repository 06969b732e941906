"""Numbers that code reads from a table, which is filled when the code is loaded.

LLVM keeps floating literals in a table too, so these cost no more than literals do.
"""

from fxforms.compiler.llvm import scalar_ops, vectors
from fxforms.compiler.llvm.builder import Function, LlvmModule, Reg
from fxforms.compiler.loops.ir import DeferredElement
from fxforms.compiler.runtime.native import NUMBER_BYTES, NUMBERS
from fxforms.core.types import DType


def load(f: Function, number: DeferredElement, dtype: DType, lanes: int = 1) -> Reg:
    slots, type = f.module.loaded_numbers, scalar_ops.memory_type(dtype)
    offset = NUMBER_BYTES * slots.setdefault(number, len(slots))
    address = f"getelementptr inbounds (i8, ptr @{NUMBERS}, i64 {offset})"
    loaded = f.op(type, f"load {type}, ptr {address}, !invariant.load !{{}}")
    return vectors.splat(f, scalar_ops.from_memory(f, loaded, dtype), lanes)


def define_table(module: LlvmModule) -> None:
    """To be called once every number has been asked for."""
    if size := NUMBER_BYTES * len(module.loaded_numbers):
        table = f"[{size} x i8] zeroinitializer, align {NUMBER_BYTES}"
        module.declare(NUMBERS, f"@{NUMBERS} = dso_local global {table}")
