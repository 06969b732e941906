"""Running a program before and after a pass."""

import numpy as np

from fxforms.boundary.signature import TracedCall
from fxforms.compiler.rewrites import optimize
from fxforms.ir.executor import evaluate
from fxforms.ir.structure import all_nodes


def random(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def rewritten(f, *args, run=optimize, rtol=1e-12):
    """The program of `f` after the pass, which must give what it gave before."""
    call = TracedCall("test", f, args, {})
    before = call.trace().program
    after = run(before)
    with np.errstate(all="ignore"):
        results = evaluate(after, call.values), evaluate(before, call.values)
    for got, expected in zip(*results, strict=True):
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(got, expected, rtol=rtol, atol=rtol * scale, strict=True)
        if not rtol:
            numbers = ~np.isnan(expected)
            assert (np.signbit(np.real(got)) == np.signbit(np.real(expected)))[numbers].all()
    return after


def op_names(program):
    return [node.op for node in all_nodes(program)]


def largest_value(program):
    return max(var.type.size for node in all_nodes(program) for var in node.outputs)
