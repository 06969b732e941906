"""Steps that alias and change arrays.

Each takes two arrays and a number that settles its choices. It is drawn without regard to shapes,
and is dropped if plain NumPy rejects it.
"""

import operator

import numpy as np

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
IN_PLACE = [operator.iadd, operator.isub, operator.imul]


def choose(options, k):
    return options[k % len(options)]


def axis_of(a, k):
    return k % np.ndim(a)


def position_in(a, b):
    """An index into `a` that depends on the data in `b`."""
    return np.sum(np.sin(7.0 * b.real) > 0.1) % len(a)


def bounded(a):
    return a % 3 if a.dtype.kind in "biu" else np.sin(a.real)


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
    a[np.sin(5.0 * a.real) > 0.3] *= 2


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
    "out": lambda a, b, k: choose([np.sin, np.negative, np.positive], k)(b, out=a),
    "add_at": add_at,
    "fill": lambda a, b, k: a.fill(k % 3) if np.ndim(a) else None,
}
