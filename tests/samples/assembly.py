import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import fxforms.numpy as fxnp
from tests.samples import Sample, bools, complexes, ints, real

vector, matrix = real("n"), real("n", "m")


def if_present(name, *args, **kwargs):
    """The result of a function that older versions of NumPy lack."""
    return getattr(np, name)(*args, **kwargs) if hasattr(np, name) else ()


def padded(*modes, **options):
    return lambda x: [np.pad(x, ((1, 2), (5, 0)), mode, **options) for mode in modes]


def writes(x, y, mask, index):
    np.copyto(x, y, where=mask)
    np.put(x.T, index, y, "wrap")
    np.fill_diagonal(x, y[0])
    np.putmask(x[0], mask, y[:2])
    np.place(x[1], mask, y[1:])
    np.put_along_axis(x, index[:, None], y[:, None] ** 2, 1)


def constructors(x):
    made = [f(2, like=x) for f in (np.zeros, np.ones, np.eye, np.identity, np.tri, np.arange)]
    made.append(np.empty(2, like=x))
    for array in made:
        array[...] = x[0]
    return (
        made,
        np.fromfunction(lambda i, j: i * x[0] + j, (2, 2), like=x),
        np.fromiter((item * item for item in x), float, like=x),
        fxnp.require(x, requirements="C"),
        fxnp.asarray_chkfinite(x),
    )


SAMPLES = [
    Sample(
        "stacks",
        lambda x, y: (
            [f([x, y]) for f in (np.hstack, np.vstack, np.dstack, np.column_stack)],
            np.block([[x, y], [y, x]]),
            np.append(x, y),
        ),
        vector,
        vector,
        empty=True,
    ),
    Sample(
        "repeats",
        lambda x: (
            np.tile(x, (2, 1, 2)),
            x.repeat(2, 1),
            np.resize(x, 7),
            np.roll(x, (1, -2), (0, 1)),
        ),
        matrix,
        empty=True,
    ),
    Sample("roll-by-tensor", np.roll, vector, ints(-9, 9)),
    Sample(
        "splices",
        lambda x, y: (np.insert(x, [0, 2], y, 1), np.delete(x, 1, 1), np.repeat(x, [2, 0, 1], 1)),
        real("n", 3),
        real(2),
    ),
    Sample("pad-copies", padded("edge", "wrap", "reflect", "symmetric"), matrix),
    Sample("pad-odd", padded("reflect", reflect_type="odd"), matrix),
    Sample("pad-statistics", padded("maximum", "mean", stat_length=2), matrix),
    Sample(
        "pad-with-tensors",
        lambda x, c: (np.pad(x, 2, constant_values=c), np.pad(x, 2, "linear_ramp", end_values=c)),
        vector,
        real(2),
    ),
    Sample(
        "views",
        lambda x: (
            [f(x) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d, np.fliplr, np.flipud)],
            (np.rot90(x), np.rollaxis(x, 1), if_present("unstack", x, axis=1)),
            (np.hsplit(x, [1]), np.vsplit(x, [1]), np.dsplit(x[None], 2)),
        ),
        real("n", 2),
    ),
    Sample(
        "grids",
        lambda x, y, i: (np.meshgrid(x, y), np.add(*np.broadcast_arrays(x, y[0])), np.ix_(i, i)),
        vector,
        real("m"),
        ints(0, 3, 2),
    ),
    Sample("windows", lambda x: [sliding_window_view(x, n, 0) for n in (2, 9)], real(10, "n")),
    Sample(
        "diagonals",
        lambda x: (
            np.diag(x, 1),
            np.diag(x[0], -1),
            np.diagflat(x),
            np.tril(x),
            np.triu(x, 1),
            x.trace(),
        ),
        matrix,
    ),
    Sample(
        "vector-products",
        lambda x, y: (
            (np.kron(x, y), np.cross(x, y), np.vdot(x[0], y), np.vecdot(x, y), np.vander(y, 4)),
            (if_present("matvec", x, y), if_present("vecmat", y, x.T)),
        ),
        complexes("n", 3),
        complexes(3),
    ),
    Sample("writes", writes, real(3, 3), real(3), bools(3), ints(0, 3, 3), writes=[0]),
    Sample("like", constructors, vector, single=False),
]
