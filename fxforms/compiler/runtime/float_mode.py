"""A thread's floating-point mode: how it rounds, and whether it takes subnormal numbers for zero.

The mode is the value of one control register, MXCSR on x86-64 and FPCR on aarch64.
"""

from fxforms.compiler.llvm.builder import Function, LlvmModule, Reg
from fxforms.compiler.llvm.target import Target

GET, SET = "fxforms_get_float_mode", "fxforms_set_float_mode"


def default(target: Target) -> int:
    """The mode that rounds to nearest, keeps subnormal numbers and traps nothing."""
    return 0 if target.is_arm else 0x1F80


def current(f: Function) -> Reg:
    if f.module.target.is_arm:
        return f.call("llvm.aarch64.get.fpcr", [], "i64")
    slot = f.stack_slot("i32", align=4)
    f.call("llvm.x86.sse.stmxcsr", [slot])
    return f.convert("zext", f.op("i32", f"load i32, {slot}"), "i64")


def change_to(f: Function, mode: Reg) -> None:
    if f.module.target.is_arm:
        f.call("llvm.aarch64.set.fpcr", [mode])
        return
    slot = f.stack_slot("i32", align=4)
    f.do(f"store {f.convert('trunc', mode, 'i32')}, {slot}")
    f.call("llvm.x86.sse.ldmxcsr", [slot])


def define_accessors(module: LlvmModule) -> None:
    """Add `i64 GET()` and `void SET(i64)`."""
    f = module.function(GET, "i64", [], "external")
    f.do(f"ret {current(f)}")
    f = module.function(SET, "void", ["i64"], "external")
    change_to(f, f.args[0])
