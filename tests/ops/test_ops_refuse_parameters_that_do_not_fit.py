"""Compiled code trusts an op's parameters, so those from a user's own pass are checked first."""

import numpy as np
import pytest

import fxforms as fx
from fxforms.graph import ops
from fxforms.ops import Window
from fxforms.ops.windows import Slide

TOO_LONG = (Slide(length=9, taps=2, positions=8, stride=1, dilation=1, before=0),)
MISFITS = {
    "a negative position": lambda x: ops.take_slice(x, window=Window([-1, 0])),
    "a range past the end": lambda x: ops.take_slice(x, window=Window([range(4), 0])),
    "a backward range past the end": lambda x: ops.take_slice(
        x, window=Window([0, range(4, 0, -1)])
    ),
    "too few axes": lambda x: ops.take_slice(x, window=Window([0])),
    "a write past the end": lambda x: ops.update_slice(
        x, x[0], window=Window([3, range(4)]), mode="set"
    ),
    "too little to write": lambda x: ops.update_slice(
        x, x[0, :2], window=Window([0, range(4)]), mode="set"
    ),
    "narrow indices": lambda x: ops.gather(x, np.zeros(2, np.int8)),
    "too little to scatter": lambda x: ops.scatter(x, x[:1], np.zeros(2, np.intp), mode="add"),
    "an axis twice": lambda x: ops.transpose(x, axes=(1, 1)),
    "negative sizes": lambda x: ops.reshape(x, shape=(-3, -4)),
    "parts too long": lambda x: ops.split(x, sizes=(2, 2), axis=0),
    "a join of two dtypes": lambda x: ops.concatenate(x, x.astype("f"), axis=0),
    "a join along a negative axis": lambda x: ops.concatenate(x, x, axis=-1),
    "a sum along a negative axis": lambda x: ops.reduce_sum(x, axes=(-1,)),
    "a product of two dtypes": lambda x: ops.contract(x, x.astype("f"), subscripts="ij,ij->i"),
    "too few factors": lambda x: ops.recurrence(x[:1], x),
    "a factor of an oblong": lambda x: ops.cholesky(x, check=True),
    "too few equations": lambda x: ops.triangular_solve(
        x[:2, :2], x, lower=True, unit_diagonal=False, transpose=False, check=True
    ),
    "a pool of a longer image": lambda x: ops.window_max(x, window=TOO_LONG),
    "a spread of a longer pool": lambda x: ops.window_spread(x, window=TOO_LONG),
    "a convolution of a longer image": lambda x: ops.convolve(
        x, x[:, :2], labels=("c", "c", ""), window=TOO_LONG
    ),
}


@pytest.mark.parametrize("f", MISFITS.values(), ids=MISFITS)
def test_a_misfit_is_refused_while_tracing(f):
    with pytest.raises((IndexError, TypeError, ValueError), match=r"float64\[|cannot reshape"):
        fx.make_fx(f)(np.ones((3, 4)))
