"""Rewrites that make a program cheaper to run, before it is lowered to loops."""

from fxforms.ir.passes import fold_constants, merge_common_subexpressions, remove_dead_code
from fxforms.ir.program import Program


def optimize(program: Program) -> Program:
    return remove_dead_code(merge_common_subexpressions(fold_constants(program)))
