import numpy as np
import pytest

import fxforms as fx
from fxforms.core.errors import ConcretizationError, MutationError
from fxforms.testing import check_grads, check_vmap
from tests.control.checking import assert_close, compiled_or_not, each_way, normal


@each_way
def test_an_index_is_checked_only_where_its_branch_is_taken(way):
    def f(x, i):
        return fx.cond(i < len(x), lambda: x[i] ** 2, lambda: 0.0)

    x = np.array([1.0, 2.0])
    assert_close(way(fx.value_and_grad(f))(x, np.int64(1)), (4.0, np.array([0.0, 4.0])))
    assert_close(way(fx.value_and_grad(f))(x, np.int64(9)), (0.0, np.zeros(2)))
    with pytest.raises(IndexError):
        way(f)(x, np.int64(-9))


def test_a_check_of_constants_fails_only_where_its_branch_is_taken():
    def with_leading_zero(scale):
        return np.polymul(scale * np.array([0.0, 1.0]), np.ones(2)).sum()

    @fx.jit
    def f(taken, x):
        scale = np.where(True, 2.0, x)  # a constant only once the program is simplified
        return fx.cond(taken, with_leading_zero, lambda scale: scale, scale)

    assert f(np.False_, 1.0) == 2
    with pytest.raises(ConcretizationError, match="leading zeros"):
        f(np.True_, 1.0)


@compiled_or_not
@pytest.mark.parametrize("indices", [[9, 1, 7, 0], [5, 6], [1], []])
def test_each_sample_takes_its_own_branch(way, indices):
    def f(x, i):
        return fx.cond(i < len(x), lambda: x[i], lambda: -1)

    found = way(fx.vmap(f, (None, 0)))(np.array([3.0, 4.0]), np.array(indices, int))
    assert_close(found, np.array([3.0 + i if i < 2 else -1 for i in indices]))


@compiled_or_not
def test_a_branch_not_taken_leaks_no_nan(way):
    def inside(x, w):
        return fx.cond(x > 0, lambda: np.sqrt(x * w), lambda: x * w)

    def outside(x, w):
        root = np.sqrt(x) * np.sqrt(w)
        return fx.cond(x > 0, lambda: root, lambda: x * w)

    xs = np.array([-4.0, 0.0, 4.0])
    by_x, by_w = np.array([1, 1, 0.25]), np.array([-4.0, 0, 1])
    for f, errors in ((inside, "raise"), (outside, "ignore")):
        with np.errstate(all=errors):
            each = fx.vmap(fx.grad(f, (0, 1)), (0, None))
            total = fx.grad(lambda *args, f=f: fx.vmap(f, (0, None))(*args).sum(), (0, 1))
            assert_close(way(each)(xs, 1.0), (by_x, by_w))
            assert_close(way(total)(xs, 1.0), (by_x, by_w.sum()))
            assert_close(way(fx.grad(f))(-4.0, 1.0), 1.0)


WRAPPERS = {
    "jit": fx.jit,
    "checkpoint": fx.checkpoint,
    "cond": lambda f: lambda *args: fx.cond(args[0].sum() < 99, f, f, *args),
}


@each_way
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_masks_cross_a_call_in_both_directions(way, wrap):
    def f(x):
        entering = np.where(x > 1, wrap(np.sqrt)(x), x)
        leaving = wrap(lambda x, root: np.where(x > 1, root, x))(x, np.sqrt(x))
        return (entering + leaving).sum()

    with np.errstate(all="ignore"):
        assert_close(way(fx.grad(f))(np.array([-4.0, 0.0, 4.0])), np.array([2, 2, 0.5]))


def test_branches_may_differ_in_what_is_batched_and_what_has_a_derivative():
    def f(flag, x, y):
        return fx.cond(flag, lambda: {"a": np.exp(x), "b": 1.0}, lambda: {"b": x * y, "a": y})

    for flag in (np.True_, np.False_):
        check_vmap(fx.jit(f), (flag, normal(3), normal()), (None, 0, None))
        check_grads(fx.jit(f), (flag, 0.3, 0.5))


@pytest.mark.parametrize(
    "wrap", [fx.jit, fx.checkpoint, lambda f: lambda: fx.fori_loop(0, 1, lambda i, c: f(), 0.0)]
)
def test_a_closure_is_captured_by_every_trace_that_it_passes_through(wrap):
    def f(x, i):
        return fx.cond(i < 2, wrap(lambda: x[i]), lambda: 0.0)

    assert fx.vmap(f, (None, 0))(np.ones(2), np.array([0, 9])).tolist() == [1, 0]
    held = []
    compiled = fx.jit(lambda x: x * wrap(lambda: held[-1])())
    scaled = fx.vmap(lambda x, w: held.append(w) or compiled(x), (0, None))
    assert [scaled(np.ones(1), np.array(w))[0] for w in (2.0, 3.0)] == [2, 3]


@each_way
def test_a_branch_writes_to_its_own_copy_of_an_operand(way):
    def clear(x, position):
        x[position] = 0
        return x

    def f(x):
        return fx.cond(x[0], clear, lambda x, position: x, x, slice(1)), x

    assert_close(way(f)(np.ones(2)), (np.array([0.0, 1.0]), np.ones(2)))


@each_way
def test_a_branch_may_not_write_to_its_closure(way):
    def f(x):
        return fx.cond(x[0] > 0, lambda: x.__setitem__(0, 2) or x[0], lambda: x[1])

    with pytest.raises(MutationError, match="closes over"):
        way(fx.grad(f))(np.ones(2))


def test_a_known_predicate_runs_one_branch_so_recursion_ends():
    def factorial(n):
        return fx.cond(n > 1, lambda: n * factorial(n - 1), lambda: 1)

    assert factorial(5) == 120 and fx.jit(lambda x: x * factorial(4))(1.0) == 24


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: fx.cond(x > 0, np.sin, np.cos, x), r"pred must be one boolean.*np.where"),
        (lambda x: fx.cond(x[0], np.sin, np.sum, x), r"float64\[2\] from if_true and float64\[\]"),
        (lambda x: fx.cond(x[0], np.sin, np.isnan, x), "same shapes and dtypes"),
        (lambda x: fx.cond(x[0], lambda: (x, x), lambda: x), "structure of if_true's"),
        (lambda x: fx.cond(x[0], lambda: "yes", lambda: "no"), "is a str"),
    ],
)
def test_bad_branches_are_explained(f, message):
    with pytest.raises(fx.TransformError, match=message):
        fx.jit(f)(np.ones(2))
