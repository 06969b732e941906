"""From a program to native code.

The passes are imported where they are used, since code from the disk cache needs none of them.
"""

from fxforms.compiler.llvm.target import Target, host_target
from fxforms.compiler.loading import load_program
from fxforms.compiler.runtime.native import Lowered, NativeFunction
from fxforms.ir.program import Program


def compile_program(program: Program) -> NativeFunction:
    """A function from the program's inputs to a tuple of fresh arrays."""
    return load_program(program, lower)


def lower(program: Program, target: Target | None = None) -> Lowered:
    """The LLVM module for a target, by default this machine, and what it needs to run."""
    from fxforms.compiler.codegen.main_function import emit_program
    from fxforms.compiler.loops.pipeline import to_loops

    target = target or host_target()
    loops = to_loops(program, target)
    return emit_program(loops, program.input_types, program.output_types, target)
