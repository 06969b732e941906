"""Lanes beyond the end of a loop hold zeros, and so 0 / 0, which must reach no result."""

import numpy as np
import pytest

import fxforms as fx
from fxforms import ops
from fxforms.ir.executor import evaluate
from tests.compiler.guarded import TARGETS
from tests.compiler.harness import program_of, run_guarded

CONSUMERS = {
    "sum": np.sum,
    "mean": np.mean,
    "var": np.var,
    "dot": lambda q: q @ q,
    "strided": lambda q: np.sum(q[::5]),
}


@pytest.mark.parametrize("length", [3, 5, 31, 100, 1001])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reductions_of_a_quotient(length, dtype):
    def f(a, b):
        return {name: consume(a / b) for name, consume in CONSUMERS.items()}

    a = np.ones(length, dtype)
    assert fx.jit(f)(a, a.copy()) == f(a, a)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint8])
def test_every_kind_of_division_on_each_target(target, dtype):
    def f(a, b):
        divisions = [ops.divide, ops.floor_divide, ops.remainder, ops.fmod]
        return [ops.reduce_sum(divide(a, b), axes=(0,)) for divide in divisions]

    for length in (3, 7, 19):
        args = [np.full(length, 6, dtype), np.full(length, 4, dtype)]
        program = program_of(f, *args)
        assert run_guarded(program, args, target) == evaluate(program, args)
