"""Small inputs on which automatic differentiation is known to go wrong."""

import mpmath
import numpy as np
import pytest

import fxforms as fx
import fxforms.numpy as fnp
from tests.modes import assert_close, in_every_mode

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")


def repeated_write(v):
    y = np.zeros_like(v)
    y[[2, 0, 2]] = v
    return y @ [2, 3, 5]


def overwritten_result(x):
    y = np.exp(x)
    y[0] = 7
    return y.sum()


def write_through_view(x):
    b = x.copy()
    v = b[:1]
    v *= 10
    return b.sum()


def scratch_buffer(x):
    c, s = np.empty(2), 0
    for k in (1, 2):
        c[:] = k
        s = s + (x * c).sum()
    return s


def masked_write(x):
    y = np.log(x)
    y[x <= 0] = 0
    return y.sum()


def used_by_two_masks(x):
    y = np.sqrt(x)
    return (np.where(x > 2, y, 0) + np.where(x > 0, 2 * y, 0)).sum()


def guarded(function):
    return lambda x: np.where(x > 1, function(x), x).sum()


GRADIENTS = {
    "write with a repeated index": (repeated_write, [1, 1, 1], [0, 2, 5]),
    "read with a repeated index": (lambda x: x[[1, 1, -2, 0]] @ [1, 2, 4, 8], [1, 1, 1], [8, 7, 0]),
    "a saved value is overwritten": (overwritten_result, [1, 0], [0, 1]),
    "a write through a view": (write_through_view, [1, 1], [10, 1]),
    "a scratch buffer": (scratch_buffer, [1, 1], [3, 3]),
    "a method of a plain array": (
        lambda x: np.array([[1.0, 2], [3, 4]]).dot(x).sum(),
        [1, 1],
        [4, 6],
    ),
    "NaN in the branch not taken": (guarded(np.sqrt), [-4, 0, 4], [1, 1, 0.25]),
    "NaN behind jit": (guarded(fx.jit(np.sqrt)), [-4, 0, 4], [1, 1, 0.25]),
    "NaN behind vmap": (guarded(fx.vmap(np.sqrt)), [-4, 0, 4], [1, 1, 0.25]),
    "NaN behind a reshape": (
        guarded(lambda x: np.sqrt(x[None]).T.ravel()),
        [-4, 0, 4],
        [1, 1, 0.25],
    ),
    "NaN in nested wheres": (
        guarded(lambda x: np.where(x < 9, np.sqrt(x), 0)),
        [-4, 4, 16],
        [1, 0.25, 0],
    ),
    "NaN in a broadcast branch": (lambda x: np.where([x > 0] * 2, np.sqrt(x), 0).sum(), -4, 0),
    "NaN under two masks": (used_by_two_masks, [-4, 1, 4], [0, 1, 0.75]),
    "NaN that is overwritten": (masked_write, [-1, 0, 4], [0, 0, 0.25]),
    "an infinite slope behind maximum": (
        lambda x: np.sqrt(np.maximum(x, 0)).sum(),
        [-1, 4],
        [0, 0.25],
    ),
    "powers at zero": (lambda x: (x ** np.arange(4.0)).sum(), 0, 1),
    "powers at zero, twice": (fx.grad(lambda x: (x ** np.arange(4.0)).sum()), 0, 2),
    "mixed partial of a power": (lambda y: fx.grad(lambda x: x**y)(2.0), 0, 0.5),
    "a product with a zero": (np.prod, [3, 0, 5], [0, 15, 0]),
    "a running product with a zero": (lambda x: np.cumprod(x).sum(), [3, 0, 5], [1, 18, 0]),
    "a singular determinant": (np.linalg.det, [[1, 3], [2, 6]], [[6, -2], [-3, 1]]),
    "a determinant, twice": (fx.grad(lambda t: np.linalg.det(t * np.eye(2))), 1, 2),
    "a tie": (lambda x: np.logaddexp(0, x), 0, 0.5),
    "a tie, twice": (fx.grad(lambda x: np.logaddexp(0, x)), 0, 0.25),
    "a tail, twice": (fx.grad(lambda x: np.logaddexp(0, x)), -1000, 0),
    "a label that broadcasts": (lambda x: np.einsum("i,i", x, [4.0]), [1, 2, 3], [4, 4, 4]),
    "a label that repeats": (
        lambda m: np.einsum("ii,i", m, [2, 7]),
        np.ones((2, 2)),
        [[2, 0], [0, 7]],
    ),
}


@in_every_mode
@pytest.mark.parametrize(("f", "point", "expected"), GRADIENTS.values(), ids=GRADIENTS)
def test_gradient(mode, f, point, expected):
    assert_close(mode(fx.grad(f))(np.array(point, float)), expected)


def test_elements_that_a_mask_leaves_out_get_no_gradient():
    assert_close(fx.grad(lambda x: np.sqrt(x)[x > 0].sum())(np.array([-1.0, 4])), [0, 0.25])


TAILS = [
    (np.tanh, mpmath.tanh, 30),
    (np.expm1, mpmath.expm1, -60),
    (np.arctan, mpmath.atan, 1e40),
    (np.arcsinh, mpmath.asinh, 1e100),
    (np.arcsin, mpmath.asin, 1 - 2.0**-40),
    (np.arctanh, mpmath.atanh, 2.0**-40 - 1),
    (lambda x: np.logaddexp(0, x), lambda x: mpmath.log1p(mpmath.exp(x)), 60),
    (lambda x: np.logaddexp(0, x), lambda x: mpmath.log1p(mpmath.exp(x)), -60),
]


@in_every_mode
@pytest.mark.parametrize(("f", "exact", "point"), TAILS)
def test_derivatives_keep_their_relative_accuracy_in_the_tails(mode, f, exact, point):
    with mpmath.workdps(300):
        expected = [float(mpmath.diff(exact, point, order)) for order in (1, 2)]
    found = mode(fx.value_and_grad(fx.grad(f)))(np.float64(point))
    assert_close(found, expected, rtol=1e-12, atol=0)


@pytest.mark.parametrize("transform", [fx.jit, fx.vmap, fx.jacrev])
def test_a_write_to_arguments_that_share_memory_is_refused(transform):
    def f(a, b):
        a *= 2
        return a + b

    x = np.array([[1.0, 2, 3]])
    with pytest.raises(fx.TransformError, match="a, which shares memory with b"):
        transform(f)(x, x[:, ::-1])
    assert x.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("stage", [fx.jit, lambda f: fx.make_fx(f)(np.zeros(2))])
def test_a_graph_does_not_write_to_its_own_constant(stage):
    def f(x):
        a = fnp.full(2, 10.0)
        a += x
        return a

    staged = stage(f)
    assert [staged(np.array([1.0, 2])).tolist() for _ in range(2)] == [[11, 12]] * 2


@pytest.mark.parametrize("pair", [(2, 2.0), (1, True), (0.0, -0.0), ((1,), (True,))])
def test_equal_static_arguments_get_a_trace_each(pair):
    traced = []
    f = fx.jit(lambda x, static: traced.append(repr(static)) or x, static_argnums=1)
    keyed = fx.jit(lambda d: traced.append(repr(*d)) or 0.0)
    for static in pair * 2:
        f(np.ones(1), static)
        keyed({static: 1.0})
    assert traced == [repr(pair[0])] * 2 + [repr(pair[1])] * 2


@in_every_mode
def test_dict_order_is_kept(mode):
    def difference(d):
        p, q = d.values()
        return p - q

    f = mode(difference)
    assert (f({"w": 5.0, "b": 2.0}), f({"b": 2.0, "w": 5.0})) == (3, -3)


def test_a_second_tree_is_matched_by_key():
    point = {"w": 5.0, "b": 2.0}
    assert fx.jvp(lambda d: d["w"], (point,), ({"b": 0.0, "w": 1.0},))[1] == 1
    assert fx.vjp(lambda d: d, point)[1]({"b": 1.0, "w": 3.0})[0] == {"w": 3, "b": 1}


@pytest.mark.parametrize("wrap", [lambda f: f, fx.jit])
def test_batches(wrap):
    parted = wrap(fx.vmap(lambda x: x[1, :, [0, 1]]))(np.arange(24).reshape(2, 2, 3, 2))
    assert parted.tolist() == [[[6, 8, 10], [7, 9, 11]], [[18, 20, 22], [19, 21, 23]]]
    assert wrap(fx.vmap(lambda x: x.reshape(-1)))(np.ones((0, 2, 3))).shape == (0, 6)
    assert wrap(fx.vmap(np.squeeze))(np.ones((1, 1, 3))).shape == (1, 3)
