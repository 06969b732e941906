"""Rewrites that make a program cheaper to run, before it is lowered to loops.

Unlike `ir.simplify`, these assume that the program will only be run, never differentiated, and they
may change rounding.
"""

from fxforms.compiler.rewrites import (
    control_flow,
    expansions,
    merging,
    outer_products,
    scan_products,
    sparse_rows,
)
from fxforms.control.pruning import prune
from fxforms.ir import simplify
from fxforms.ir.program import Program
from fxforms.ir.rewriter import Rule, RuleSet
from fxforms.ir.structure import all_nodes

__all__ = ["optimize"]

# Compiled sums choose their own order anyway, so a sum of sums may as well be one.
_SIMPLIFY = (*simplify.RULES, Rule(("reduce_sum",), simplify.merge_reductions.apply))
_TIDY = RuleSet(*_SIMPLIFY, *expansions.RULES, *control_flow.RULES, *scan_products.RULES)
_SKIP_ZEROS = RuleSet(*_SIMPLIFY, *sparse_rows.RULES)
_FACTOR = RuleSet(*_SIMPLIFY, *outer_products.RULES)


def optimize(program: Program) -> Program:
    program = prune(_TIDY(prune(program)))
    # Each later pass is skipped, to save compile time, if the program has nothing for it.
    if any(map(sparse_rows.is_seed, all_nodes(program))):
        program = _SKIP_ZEROS(program)
    if any(map(outer_products.is_seed, all_nodes(program))):
        program = _FACTOR(program)
    return merging.merge_contractions(program)
