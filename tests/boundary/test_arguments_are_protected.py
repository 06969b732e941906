"""Arrays that reach a transform by side doors: keywords, inner transforms, views and objects."""

import dataclasses

import numpy as np
import pytest

import fxforms as fx


def scaled_sum(scale, data):
    return (scale * data).sum()


INNER = {
    "vmap": lambda scale, data: fx.vmap(scaled_sum, (None, 0))(scale, data).sum(),
    "jit": fx.jit(scaled_sum),
    "jvp": lambda scale, data: fx.jvp(lambda d: scaled_sum(scale, d), (data,), (data,))[0],
    "graph": lambda scale, data: fx.make_fx(scaled_sum)(1.0, data)(scale, data),
}


@pytest.mark.parametrize("size", [3, 10_000])
@pytest.mark.parametrize("name", INNER)
def test_a_scratch_buffer_is_passed_to_an_inner_transform(name, size):
    def f(scale):
        scratch, total = np.zeros(size), 0
        for k in (1, 2):
            scratch[:] = k
            total = total + INNER[name](scale, scratch)
        return total

    assert fx.grad(f)(1.0) == 3 * size


@pytest.mark.parametrize("size", [3, 10_000])
def test_a_pullback_owns_what_it_saved_of_a_read_only_view(size):
    base = np.ones(size)
    view = np.broadcast_to(base, size)
    _, pull_back = fx.vjp(lambda x: (x * x * view).sum(), view)
    base[:] = 0
    assert (pull_back(1.0)[0] == 2).all()


def test_a_keyword_array_of_vmap_is_an_unmapped_argument():
    def count(x, calls):
        calls += 1
        return x

    looked_up = fx.vmap(lambda i, table: table[i])(np.array([2, 0]), table=np.array([4.0, 5, 6]))
    assert looked_up.tolist() == [6, 4]
    with pytest.raises(fx.TransformError, match="unmapped"):
        fx.vmap(count)(np.ones(3), calls=np.zeros(1))


def test_a_written_argument_may_not_share_memory_with_part_of_a_keyword():
    def f(x, state):
        x *= 2
        return (x + state["x"]).sum()

    x = np.ones(3)
    with pytest.raises(fx.TransformError, match="shares memory with state"):
        fx.grad(f)(x, state={"x": x})


@dataclasses.dataclass
class Unregistered:
    values: object


@pytest.mark.parametrize(
    "transformed",
    [
        fx.grad(lambda x: fx.stop_gradient(Unregistered([x])).values[0].sum()),
        fx.jit(lambda x: Unregistered(x * 2)),
        fx.vmap(lambda x: Unregistered(x * 2)),
    ],
)
def test_an_object_that_hides_tensors_is_refused(transformed):
    with pytest.raises(fx.TransformError, match="register_dataclass"):
        transformed(np.ones(3))


@pytest.mark.parametrize(
    "view",
    [
        lambda c: np.broadcast_to(c, (1, c.size)),
        lambda c: np.broadcast_to(c, (2, c.size)),
        lambda c: np.lib.stride_tricks.sliding_window_view(c, 2),
    ],
)
def test_a_scratch_buffer_is_used_through_a_view_that_numpy_made_read_only(view):
    def f(scale):
        scratch = np.ones(10_000)
        total = scaled_sum(scale, view(scratch))
        scratch[:] = 0
        return total

    assert fx.grad(f)(1.0) == f(1.0)


def test_meshgrid_copies_a_large_plain_array():
    def f(x):
        scratch = np.ones(10_000)
        grid, _ = np.meshgrid(scratch, x)
        scratch[:] = 0
        return grid.sum()

    assert fx.vmap(f)(np.ones(1)) == 10_000
