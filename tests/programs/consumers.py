"""Every kind of op that an elementwise one can be fused into, or can feed.

A consumer takes `produce` and its operands, all of which broadcast to a matrix. It calls
`produce(*operands)` where it wants the values, which may be inside a loop.
"""

import numpy as np

import fxforms as fx
import fxforms.numpy as fnp


def _weights(shape, dtype):
    """Small whole numbers with no short period, and none of them zero."""
    return (np.arange(np.prod(shape)) * 5 % 7 % 3 + 1).reshape(shape).astype(dtype)


def _of_values(consume):
    return lambda produce, *operands: consume(produce(*operands))


def _with_weights(consume, shape_of):
    return _of_values(lambda y: consume(y, _weights(shape_of(*y.shape), y.dtype)))


def _places(y):
    return np.arange(y.shape[1]) ** 2 % 5


def _added_at(y):
    target = fnp.zeros((len(y), 5), y.dtype)
    np.add.at(target, (slice(None), _places(y)), y)
    return target


def _assigned_at(y):
    target = fnp.zeros((len(y), 5), y.dtype)
    target[:, _places(y)] = y
    return target


def _assigned_to(key):
    def assign(y):
        target = fnp.ones((len(y), 2 * y.shape[1]), y.dtype)
        target[:, key(y.shape[1])] += y
        return target

    return _of_values(assign)


def _scan_carry(produce, *operands):
    def step(total, items):
        pairs = zip(operands, items, strict=True)
        y = produce(*(x if item is None else item for x, item in pairs))
        return total + y, np.max(np.real(y))

    # Each step has operands of its own, so that their work can't be moved out of the loop.
    stacks = [np.stack([x, np.flip(x)]) if np.ndim(x) else None for x in operands]
    return fx.scan(step, np.zeros_like(produce(*operands)), stacks)


def _while_carry(produce, *operands):
    def step(state):
        count, total, xs = state
        return count + 1, total + np.sum(produce(*xs), dtype=total.dtype), list(map(np.flip, xs))

    zero = np.zeros((), produce(*operands).dtype)
    xs = [fnp.asarray(x) for x in operands]
    return fx.while_loop(lambda state: state[0] < 3, step, (np.int64(0), zero, xs))[1]


CONSUMERS = {
    "sum": _of_values(np.sum),
    "sums of rows": _of_values(lambda y: np.sum(y, 1)),
    "sums of columns": _of_values(lambda y: np.sum(y, 0)),
    "centring": _of_values(lambda y: y - np.mean(y, 1, keepdims=True)),
    "product": _of_values(lambda y: np.prod(y[:, :5], 1)),
    "extremes": _of_values(lambda y: (np.max(y, 1), np.min(y, 1))),
    "any and all": _of_values(lambda y: (np.any(y, 1), np.all(y, 1))),
    "argmax": _of_values(lambda y: np.argmax(y, 1)),
    "product with a vector": _with_weights(np.matmul, lambda rows, columns: columns),
    "product with a matrix": _with_weights(np.matmul, lambda rows, columns: (columns, 17)),
    "cumulative ops": _of_values(lambda y: (np.cumsum(y, 1), np.cumprod(y[:3], 0))),
    "gather": _of_values(lambda y: y[:, _places(y) % y.shape[1]]),
    "scatter that adds": _of_values(_added_at),
    "scatter that sets": _of_values(_assigned_at),
    "reversed write": _assigned_to(lambda n: slice(n, 0, -1)),
    "carry of a scan": _scan_carry,
    "carry of a while loop": _while_carry,
}
