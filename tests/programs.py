"""A generator of whole programs that view, write, branch and loop.

A program is a list of steps over a growing pool of arrays. Steps are drawn without regard to
shapes, and one that plain NumPy rejects is dropped.
"""

import operator
import warnings
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import fxforms as fx
import fxforms.numpy as fnp

s_ = np.s_
KEYS = [
    *(0, -1, s_[1:], s_[:-1], s_[::-1], s_[::2], s_[1:1], ..., None, s_[0, ...], s_[..., 0]),
    *(
        s_[..., 1:],
        s_[:, None],
        s_[0, 0],
        s_[:, ::-1],
        s_[-1, :2],
        [0, 0],
        [-1, 0],
        s_[..., [1, 0]],
    ),
    *(s_[[0, 1], [1, 0]], s_[0, :, [0]]),
]
SMOOTH = [np.sin, np.cos, np.tanh, np.negative, np.arctan, np.arcsinh, np.square]
BINARY = [operator.add, operator.sub, operator.mul, np.logaddexp]
IN_PLACE = [operator.iadd, operator.isub, operator.imul]


def choose(options, k):
    return options[k % len(options)]


def axis_of(a, k):
    return k % np.ndim(a)


def position_in(a, b):
    """An index into `a` that depends on the data in `b`."""
    return np.sum(np.sin(7 * b) > 0.1) % len(a)


def bounded(a):
    return np.sin(a) if a.dtype.kind == "f" else a % 3


def loop_on(a, b, k):
    def body(state):
        return state[0] + 1, np.sin(state[1]) * 0.9 + np.sum(np.cos(b)).astype(a.dtype)

    steps = position_in(range(3), b)
    return fx.while_loop(lambda state: state[0] < steps, body, (np.int64(0), a))[1]


def scan_over(a, b, k):
    def step(carry, row):
        return np.tanh(carry + row), carry * np.sum(np.sin(b))

    return fx.scan(step, np.cos(a[0]), a, reverse=bool(k % 2))[k // 2 % 2]


def softmax(a, b, k):
    # Saturated values lie within rounding of each other, where the slope of `max` jumps.
    scores = np.sin(a)
    if np.ndim(a):
        scores = scores + (np.arange(a.shape[-1]) / 97).astype(scores.dtype)
    return np.exp(scores - np.max(scores, -1, keepdims=True)) / 2


def assign(a, b, k):
    a[choose(KEYS, k)] = b


def assign_part(a, b, k):
    a[choose(KEYS, k)] = b[choose(KEYS, k)]


def update_part(a, b, k):
    key = choose(KEYS, k)
    a[key] = choose(IN_PLACE, k // len(KEYS))(a[key], np.sum(bounded(b)))


def add_at(a, b, k):
    a[0] = a[0]  # NumPy's add.at would write even to a read-only array
    np.add.at(a, [0, -1, 0], np.sum(bounded(b)).astype(a.dtype))


def update_row(a, b, k):
    a[position_in(a, b)] *= 2


def update_masked(a, b, k):
    a[np.sin(5 * a) > 0.3] *= 2


VIEWS = {
    "index": lambda a, b, k: a[choose(KEYS, k)],
    "transpose": lambda a, b, k: a.T,
    "moveaxis": lambda a, b, k: np.moveaxis(a, axis_of(a, k), 0),
    "reshape": lambda a, b, k: a.reshape(choose([-1, (-1, 1), (2, -1), (-1, 3), ()], k)),
    "ravel": lambda a, b, k: a.ravel(choose("CF", k)),
    "squeeze": lambda a, b, k: np.squeeze(a),
    "split": lambda a, b, k: np.array_split(a, 2, axis_of(a, k))[k // 3 % 2],
    "diagonal": lambda a, b, k: np.diagonal(a, k % 2),
    "broadcast": lambda a, b, k: np.broadcast_to(a, (2, *a.shape)),
    "row": lambda a, b, k: a[position_in(a, b)],
    "copy": lambda a, b, k: a.copy(choose("CKF", k)),
}
WRITES = {
    "assign": assign,
    "assign_part": assign_part,
    "update_part": update_part,
    "update_row": update_row,
    "update_masked": update_masked,
    "in_place": lambda a, b, k: choose(IN_PLACE, k)(a, bounded(b)),
    "out": lambda a, b, k: choose(SMOOTH[:-1], k)(b, out=a),
    "add_at": add_at,
    "fill": lambda a, b, k: a.fill(k % 3) if np.ndim(a) else None,
}
ARITHMETIC = {
    "unary": lambda a, b, k: choose(SMOOTH, k)(bounded(a) * 1.5),
    "binary": lambda a, b, k: choose(BINARY, k)(bounded(a), b * 0.5),
    "outer": lambda a, b, k: choose(BINARY[:3], k)(a[..., None], bounded(b).ravel()[:3]),
    "where": lambda a, b, k: np.where(np.sin(3 * a) > 0.2, b, np.cos(a)),
    "reduce": lambda a, b, k: choose([np.sum, np.prod], k)(bounded(a), axis_of(a, k // 2)),
    "centre": lambda a, b, k: a - np.sum(a, axis_of(a, k), keepdims=True) / 3,
    "softmax": softmax,
    "cumulative": lambda a, b, k: choose([np.cumsum, np.cumprod], k)(
        bounded(a), axis_of(a, k // 2)
    ),
    "matmul": lambda a, b, k: bounded(a) @ choose([b, b.T, bounded(a).T], k),
    "concatenate": lambda a, b, k: np.concatenate([a, b, bounded(a)], axis_of(a, k)),
    "stack": lambda a, b, k: np.stack([a, bounded(a)], k % (np.ndim(a) + 1)),
    "gather": lambda a, b, k: a[(np.sin(7 * b) > 0.1).astype(int).ravel()[:4] % len(a)],
    "integers": lambda a, b, k: (np.sin(7 * a) > 0.1).astype(choose([np.int32, np.uint32], k)),
    "complex": lambda a, b, k: np.imag(np.exp(1j * a) * (2 + 1j)),
    "zeros": lambda a, b, k: fnp.zeros(choose([a.shape, 3, (2, 3)], k)),
}
CONTROL = {
    "cond": lambda a, b, k: fx.cond(
        np.sum(np.sin(b)) > 0.1, np.sin, lambda a: np.cos(a) * 2, a * 1.0
    ),
    "while": lambda a, b, k: loop_on(a * 1.0, b, k),
    "scan": lambda a, b, k: scan_over(a * 1.0, b, k),
    "jit": lambda a, b, k: fx.jit(lambda a: np.sin(a) * np.sum(np.cos(b)))(a * 1.0),
    "checkpoint": lambda a, b, k: fx.checkpoint(lambda a: np.tanh(a * np.sum(np.sin(b))))(a * 1.0),
}
OPERATIONS = VIEWS | WRITES | ARITHMETIC | CONTROL
_LARGEST = 400


@dataclass(frozen=True)
class Step:
    name: str
    first: int  # operands count back from the newest array
    second: int
    choice: int

    def run(self, pool):
        a, b = (choose(pool[::-1], position) for position in (self.first, self.second))
        result = OPERATIONS[self.name](a, b, self.choice)
        if result is not None:
            pool.append(result)


def steps(names):
    operand = st.sampled_from([0, 1, 2, 3, 5, 8])
    return st.builds(Step, st.sampled_from(list(names)), operand, operand, st.integers(0, 63))


shapes = st.lists(st.sampled_from([3, 2, 1, 4, 3, 2, 9, 17, 0]), max_size=3).map(tuple)


def run(program, *inputs):
    """Every array that the program makes, as it is at the end. Inputs may be written to."""
    pool = list(inputs)
    for step in program:
        step.run(pool)
    return pool


def _is_modest(pool):
    return all(np.size(x) <= _LARGEST and np.ndim(x) <= 4 for x in pool)


def valid_steps(candidates, inputs):
    """Those that plain NumPy runs in turn without complaint, on arrays of modest size."""
    program, pool = [], None
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for step in candidates:
            pool = pool or run(program, *(x.copy("K") for x in inputs))
            try:
                step.run(pool)
            except (ArithmeticError, IndexError, TypeError, ValueError, Warning, fx.TransformError):
                pool = None  # the step may have written before it failed
            if pool and _is_modest(pool):
                program.append(step)
            else:
                pool = None
    return program
