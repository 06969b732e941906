"""Arguments that can change behind an unchanged hash, and arrays that are not NumPy's."""

import array
import collections
import dataclasses
import itertools
import random

import numpy as np
import pytest
from numpy._core._rational_tests import rational

import fxforms as fx
from tests.modes import assert_close


class Holder:
    """Hashed by identity, as a torch.Tensor is."""

    def __init__(self, values):
        self.memory = np.array(values, float)


class ByMethod(Holder):
    def __array__(self, dtype=None, copy=None):
        return self.memory


class ByInterface(Holder):
    def __init__(self, values):
        super().__init__(values)
        self.__array_interface__ = self.memory.__array_interface__


class ByStruct(Holder):
    __array_struct__ = property(lambda self: self.memory.__array_struct__)


class ByDLPack(Holder):
    def __dlpack__(self, **options):
        return self.memory.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.memory.__dlpack_device__()


class ByBuffer(array.array):
    __hash__ = object.__hash__
    memory = property(np.frombuffer)

    def __new__(cls, values):
        return super().__new__(cls, "d", values)


class Immutable(Holder):
    """Unhashable, and it gives out copies, as a jax.Array may."""

    __hash__ = None

    def __array__(self, dtype=None, copy=None):
        return self.memory.copy()


HASHED = [ByMethod, ByInterface, ByStruct, ByDLPack, ByBuffer]
each_protocol = pytest.mark.parametrize("make", [*HASHED, Immutable])
x = np.array([1.0, 2.0])


@each_protocol
def test_jit_reads_a_foreign_array_at_every_call_and_traces_once(make):
    traces, t = [], make([0, 0])
    f = fx.jit(lambda tree: traces.append(1) or 2 * tree["t"])
    for step in range(4):
        assert f({"t": t}).tolist() == [2 * step] * 2
        t.memory[...] += 1
    assert f({"t": x}).tolist() == [2, 4] and len(traces) == 1


@each_protocol
def test_every_transform_takes_a_foreign_array(make):
    t = make(x)
    assert_close(fx.grad(lambda a: a @ a)(t), 2 * x)
    assert_close(fx.grad(lambda a, data: (a * data).sum())(0 * x, t), x)
    assert_close(fx.jvp(np.square, (t,), (t,))[1], 2 * x * x)
    assert_close(fx.vjp(np.square, t)[1](t)[0], 2 * x * x)
    assert_close(fx.vmap(lambda a, b: a - 3 * b)(t, x), -2 * x)
    assert_close(fx.make_fx(np.negative)(make([0, 0]))(t), -x)
    assert_close(fx.scan(lambda c, row: (c + row, None), t, t)[0], x + 3)
    assert_close(fx.jit(lambda p: fx.cond(p > 0, lambda a: 2 * a, lambda a: a, t))(1.0), 2 * x)
    assert_close(fx.ravel_pytree([t, 3.0])[0], [1, 2, 3])


def test_an_argument_that_is_not_traced_arrives_as_it_is():
    t = ByMethod(x)
    assert fx.grad(lambda a, data: a * (data is t))(1.0, t) == 1
    assert fx.vmap(lambda a, data: a * (data is t), (0, None))(x, t).tolist() == [1, 2]
    assert fx.jit(lambda a, text, kind: kind(len(text)) * a)(1.0, b"abc", np.float32) == 3


def test_a_write_reaches_a_foreign_array_or_is_refused():
    double = fx.jit(lambda a: a.__imul__(2).sum())
    for t in (ByMethod(x), ByInterface(x), ByBuffer(x)):
        assert double(t) == 6 and t.memory.tolist() == [2, 4]
    with pytest.raises(fx.TransformError, match="writes to a, but a Immutable"):
        double(Immutable(x))


@pytest.mark.parametrize("make", HASHED)
def test_a_static_foreign_array_counts_by_its_contents(make):
    @dataclasses.dataclass(frozen=True)
    class Options:
        table: object

    t = make([1])
    marked = fx.jit(lambda a, t: a * float(t.memory[0]), static_argnums=1)
    nested = fx.jit(lambda a, options: a * float(options.table.memory[0]))
    for value in (1, 1, 1 + 1e-9, 3):
        t.memory[0] = value
        assert marked(1.0, t) == nested(1.0, Options(t)) == value


def test_a_jitted_method_keeps_a_self_that_offers_an_array():
    class Vector(ByMethod):
        @fx.jit
        def dot(self, other):
            return self.memory @ other

    vector = Vector(x)
    assert vector.dot(x) == vector.dot(x) == 5
    vector.memory[0] = 0
    assert vector.dot(x) == 4


@pytest.mark.parametrize("base", [list, dict, collections.UserList, collections.UserDict])
def test_a_mutable_collection_with_a_hash_counts_by_its_contents(base):
    box = type("Box", (base,), {"__hash__": object.__hash__})({0: 0})
    f = fx.jit(lambda a, box: a * box[0])
    for value in (1, 1, 2):
        box[0] = value
        assert f(1.0, box) == value


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (itertools.count, next),
        (np.random.default_rng, np.random.Generator.normal),
        (np.random.RandomState, np.random.RandomState.normal),
        (random.Random, random.Random.random),
    ],
)
def test_an_iterator_or_a_generator_moves_on_at_every_call(make, draw):
    f, ours, plain = fx.jit(lambda a, source: a * draw(source)), make(5), make(5)
    assert [f(1.0, ours) for _ in range(3)] == [draw(plain) for _ in range(3)]


def test_a_graph_refuses_a_static_leaf_that_has_changed():
    chosen, names = {1}, np.array(["a"])
    graph = fx.make_fx(lambda a, chosen, names: a * sum(chosen))(1.0, chosen, names)
    assert graph(2.0, chosen, names) == 2
    names[0] = "b"
    with pytest.raises(fx.TransformError, match="traced with names"):
        graph(2.0, chosen, names)
    chosen.add(2)
    with pytest.raises(fx.TransformError, match="traced with chosen"):
        graph(2.0, chosen, names)


class WithUnits(ByMethod):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


class OnDevice:
    def __array__(self, dtype=None, copy=None):
        raise TypeError("it lies on a GPU.")


class OfAnotherDtype:
    def __array__(self, dtype=None, copy=None):
        return np.zeros(2, rational)


@pytest.mark.parametrize("transform", [fx.jit, fx.vmap, fx.grad, fx.make_fx])
@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (np.zeros(2, rational), r"dtype rational.*astype\(np.float32\)"),  # as bfloat16 is
        (OfAnotherDtype(), r"dtype rational.*astype\(np.float32\)"),
        (WithUnits(x), r"WithUnits.*np.asarray"),
        (OnDevice(), "OnDevice.*it lies on a GPU"),
    ],
)
def test_an_array_that_cannot_be_traced_is_refused_for_its_real_reason(
    transform, argument, message
):
    with pytest.raises(fx.TransformError, match=message) as caught:
        transform(np.sum)(argument)
    assert "hash" not in str(caught.value)


def test_an_array_of_text_or_a_static_array_gets_advice_that_fits():
    with pytest.raises(fx.TransformError, match="labels has one of dtype <U1"):
        fx.jit(lambda labels: 1.0)(np.array(["a"]))
    with pytest.raises(fx.TransformError, match="not marked static"):
        fx.jit(lambda a: 1.0, static_argnums=0)(Immutable(x))
