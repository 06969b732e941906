"""Steps that hold other steps. `body` maps an array to another of its shape and dtype."""

import numpy as np

import fxforms as fx
from tests.programs.views_and_writes import position_in


def branch(body, x, other):
    return [fx.cond(position_in(range(3), other) > 0, body, lambda x: x, x)]


def both_branches(body, x, other):
    return [fx.cond(position_in(range(2), other) > 0, body, lambda x: body(np.flip(x)), x)]


def while_loop(body, x, other):
    steps = position_in(range(3), other) + 1
    start = np.int64(0), x
    return [fx.while_loop(lambda s: s[0] < steps, lambda s: (s[0] + 1, body(s[1])), start)[1]]


def scan(body, x, other):
    def step(carry, item):
        return body(carry), carry * item

    return list(fx.scan(step, x, np.sin(np.ravel(other)[:3].real * 1.0), reverse=x.size % 2 == 1))


def jit(body, x, other):
    return [fx.jit(body)(x)]


def checkpoint(body, x, other):
    return [fx.checkpoint(body)(x)]


CONTROL = [branch, both_branches, while_loop, scan, jit, checkpoint]
