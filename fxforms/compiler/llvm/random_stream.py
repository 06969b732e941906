"""The stream of keyless random draws, as compiled code sees it: a key and an atomic count."""

from fxforms.compiler.llvm.builder import Function, LlvmModule, Reg

STATE = "fxforms_random_stream"
ADVANCE = "fxforms_random_advance"


def advance(f: Function, state: Reg, count: Reg) -> Reg:
    """Claim the next `count` positions, and give the first."""
    used = f.op("ptr", f"getelementptr i64, {state}, i64 1")
    return f.op("i64", f"atomicrmw add {used}, {count} monotonic")


def define_advance(module: LlvmModule) -> None:
    """The same for Python, whose own addition could race with code that has released the GIL."""
    f = module.function(ADVANCE, "i64", ["ptr", "i64"], "external")
    f.do(f"ret {advance(f, *f.args)}")
