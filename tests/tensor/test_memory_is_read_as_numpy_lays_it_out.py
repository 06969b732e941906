import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import fxforms as fx
from tests.modes import assert_close, finite_gradient, in_every_mode
from tests.samples import all_samples

x = np.array([1.0, 2.0, 3.0, 5.0])
STRIDED = [
    lambda x: as_strided(x[1:], (2, 2), (-x.strides[0], x.strides[0])),
    lambda x: as_strided(x, (3, 2), x.strides * 2),
    lambda x: as_strided(x[::-2], (2, 2), (-8, -16)),
    lambda x: as_strided(x[:1], (2, 2)),
    lambda x: as_strided(x.reshape(2, 2).T),
    lambda x: as_strided(np.copy(x.reshape(2, 2), "F")[1], (3,), (8,), subok=True),
]


@in_every_mode
@pytest.mark.parametrize("f", STRIDED)
def test_as_strided_reads_the_base_of_a_view(mode, f):
    assert_close(mode(f)(x), f(x))
    expected = finite_gradient(lambda x: (f(x) ** 2).sum(), x)
    for derivative in (fx.grad, fx.jacfwd):
        assert_close(mode(derivative(lambda x: (f(x) ** 2).sum()))(x), expected, 1e-7, 1e-7)


@pytest.mark.parametrize("dtype", [np.int8, np.float32, complex])
def test_as_strided_of_data_that_is_not_traced_works_in_any_dtype(dtype):
    f, data = STRIDED[0], x.astype(dtype)
    assert_close(fx.grad(lambda w, data: (w, f(data)), has_aux=True)(0.0, data)[1], f(data))


@in_every_mode
@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda x: as_strided(x[1:], (3,), (-8,)), "outside"),
        (lambda x: as_strided(x, (5,)), "outside"),
        (lambda x: as_strided(x[4:], (1,), (8,)), "outside"),
        (lambda x: as_strided(x, (2,), (4,)), "middle of an element"),
        (lambda x: STRIDED[0](x.astype(np.float32)), "float32"),
        (lambda x: as_strided((x * 1j).imag, (2,), (8,)), "not known"),
    ],
)
def test_strides_that_cannot_be_followed_are_refused(mode, f, reason):
    with pytest.raises(fx.TransformError, match=f"as_strided.*{reason}.*sliding_window_view"):
        mode(fx.grad(lambda x: f(x).sum()))(x)


def test_the_gaps_in_an_argument_are_not_read():
    with pytest.raises(fx.TransformError, match="not known"):
        fx.grad(lambda x: as_strided(x, (2,), (8,)).sum())(x[::2])


def test_scipys_structured_matrices_are_right_under_its_array_api():
    script = (
        "import numpy as np, scipy.linalg as sl, fxforms as fx\n"
        "x, units = np.arange(3.0), np.eye(3)\n"
        "for f in (sl.toeplitz, sl.circulant, lambda x: sl.hankel(x, x[::-1])):\n"
        "    assert (fx.jacrev(f)(x) == np.stack([f(unit) for unit in units], -1)).all()\n"
    )
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"SCIPY_ARRAY_API": "1"}, check=True
    )


@in_every_mode
def test_a_broadcast_is_ravelled_in_numpys_order(mode):
    def f(x):
        return np.broadcast_to(x, (2, 3)).ravel("K")

    assert mode(f)(np.arange(3.0)).tolist() == [0, 1, 2, 0, 1, 2]
    for derivative in (fx.jacrev, fx.jacfwd):
        assert_close(mode(derivative(f))(np.arange(3.0)), np.tile(np.eye(3), (2, 1)))


@pytest.mark.parametrize(
    "f",
    [lambda a: a, np.copy, np.negative, np.sort, np.cumsum, np.round, lambda a: a.astype(float)],
)
def test_memory_order_follows_numpy_for_any_broadcast_or_is_refused(f):
    rng, answered = np.random.default_rng(0), 0
    for _ in range(100):
        shape = rng.integers(1, 4, rng.integers(2, 5))
        core = rng.permutation(81)[: np.prod(sizes := shape ** rng.integers(2, size=len(shape)))]
        axes, flipped = rng.permutation(len(shape)), int(rng.integers(len(shape)))

        def ravelled(core, shape=shape, axes=axes, flipped=flipped):
            view = f(np.flip(np.broadcast_to(core, shape), flipped).transpose(axes))
            return view.ravel("K"), view.flatten("K"), view.ravel("A")

        try:
            found = fx.vmap(ravelled)(core.reshape(1, *sizes))
        except fx.TransformError as error:
            assert "layout that is not known" in str(error)
        else:
            assert_close(np.concatenate(found), ravelled(core.reshape(sizes)))
            answered += 1
    assert answered > 30


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


def in_vmap(f):
    return lambda a: fx.vmap(f)(a[None])[0]


def as_constant(f):
    return lambda a: fx.grad(lambda w, a: (w, f(a)), has_aux=True)(0.0, a)[1]


def in_branch(f):
    return lambda a: fx.cond(True, f, f, a)


def in_scan(f):
    return lambda a: fx.scan(lambda c, row: (c, f(row)), 0, a[None])[1][0]


def written_through(a):
    b = a.copy()
    b.view(b.dtype.newbyteorder())[1:] = 1
    return b


@pytest.mark.parametrize(
    "mode", [fx.jit, in_vmap, as_constant, in_branch, in_scan, lambda f: in_vmap(fx.jit(f))]
)
@pytest.mark.parametrize(
    "f",
    [
        lambda a: a.view("i4"),
        lambda a: a.view(a.dtype),
        lambda a: a[::-1].copy().view(a.dtype.newbyteorder()) + 1,
        lambda a: a.astype(">i2").view("<i2"),
        lambda a: a.astype("<u8").view(">u8"),
        written_through,
    ],
)
def test_a_view_reads_the_bytes_in_the_order_that_numpy_holds_them(mode, f):
    transformed, native = mode(f), np.array([2, 1, -300], "i4")
    for a in (native, native, swapped(native), swapped(native), native):
        np.testing.assert_array_equal(transformed(a), f(a), strict=True)


@in_every_mode
def test_a_swapped_float16_is_still_averaged_in_float32(mode):
    assert mode(lambda a: swapped(a).mean())(np.full(5000, 100, np.float16)) == 100


def test_the_bytes_of_untraced_data_are_numpys():
    a = swapped(x)
    for f in (lambda a: a.tobytes(), lambda a: np.asarray(a[1:]).tobytes(), lambda a: a.dtype.str):
        assert as_constant(f)(a) == f(a)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.sort(a).view("i4"),
        lambda a: a[[1, 0]].view("i4"),
        lambda a: fx.fori_loop(0, 1, lambda i, c: c.view("i4"), a),
        lambda a: a.astype(">f4").view("<f4"),
    ],
)
def test_bytes_that_cannot_be_known_are_refused(f):
    with pytest.raises(fx.TransformError, match="astype"):
        fx.jit(f)(swapped(np.array([2, 1], "i4")))


def test_a_graph_holds_for_one_byte_order():
    a = np.array([2, 1], "i4")
    with pytest.raises(fx.TransformError, match="i4"):
        fx.make_fx(lambda a: a.view("i4"))(a)(swapped(a))


def test_no_op_computes_differently_on_swapped_arrays():
    rng = np.random.default_rng(0)
    for name, sample in all_samples().items():
        sizes = {size: 3 for arg in sample.args for size in arg.shape if isinstance(size, str)}
        args = [arg.make(rng, sizes, np.float64) for arg in sample.args]
        if args and not sample.dynamic:
            results = []
            for convert in (np.copy, swapped):
                fx.random.seed(0)
                with np.errstate(all="ignore"):
                    batches = [convert(arg[None]) for arg in args]
                    results.append(fx.tree_leaves(fx.vmap(sample.f)(*batches)))
            for expected, found in zip(*results, strict=True):
                assert found.dtype.type is expected.dtype.type, name
                np.testing.assert_array_equal(found, expected, name)
