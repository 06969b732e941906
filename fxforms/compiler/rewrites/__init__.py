"""Rewrites that make a program cheaper to run, before it is lowered to loops.

Unlike `ir.simplify`, these assume that the program will only be run, never differentiated, and they
may change rounding. None overflows or underflows where the program as written does not.
"""

from fxforms.compiler.rewrites import (
    control_flow,
    expansions,
    merging,
    outer_products,
    overflow_guards,
    scan_products,
    sparse_rows,
)
from fxforms.ir import simplify
from fxforms.ir.passes import remove_dead_code
from fxforms.ir.program import Program
from fxforms.ir.rewriter import RuleSet
from fxforms.ir.structure import all_nodes

__all__ = ["optimize"]

_GENERAL = RuleSet(*simplify.RULES, *expansions.RULES, *control_flow.RULES, *scan_products.RULES)
_SKIP_ZEROS = RuleSet(*simplify.RULES, *sparse_rows.RULES)
_FACTOR = RuleSet(*simplify.RULES, *outer_products.RULES)


def optimize(program: Program) -> Program:
    program = remove_dead_code(_GENERAL(remove_dead_code(program, narrow=True)), narrow=True)
    # Each later pass is skipped, to save compile time, if the program has nothing for it.
    if any(map(sparse_rows.is_large_identity, all_nodes(program))):
        program = _SKIP_ZEROS(program)
    if any(map(outer_products.is_factorable, all_nodes(program))):
        program = _FACTOR(program)
    return overflow_guards.guard_regrouped_sums(merging.merge_contractions(program))
