import collections
import copy
import pickle

import numpy as np
import pytest

import fxforms as fx
from fxforms import nn
from tests.modes import assert_close, in_every_mode

VIEWS = {
    "transpose": lambda w: w.T,
    "slice": lambda w: w[1:, ::-2],
    "reshape": lambda w: w.reshape(2, 6),
    "whole": lambda w: w.view(),
    "strided": lambda w: np.lib.stride_tricks.as_strided(w, (2, 2)),
    "buffer protocol": lambda w: np.asarray(memoryview(w)),
}
SEPARATING = {
    "make_functional_with_buffers": fx.make_functional_with_buffers,
    "functional_call": lambda m: fx.functional_call(m, {"first": m.first + 1}),
    "stack_module_state": lambda m: fx.stack_module_state([m]),
    "to": lambda m: m.float(),
    "deepcopy": copy.deepcopy,
    "pickle": pickle.dumps,
}
with_each_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


class Pair(nn.Module):
    def __init__(self, view, register=nn.Module.register_parameter):
        self.first, self.scale = nn.Parameter(np.arange(12.0).reshape(3, 4)), nn.Parameter(1.0)
        self.child = nn.Module()
        register(self.child, "second", view(self.first))

    def forward(self):
        return self.scale * (self.first.sum() + self.child.second.sum())


@with_each_view
@pytest.mark.parametrize(
    "register", [nn.Module.register_parameter, nn.Module.register_buffer, setattr]
)
def test_whatever_would_undo_the_tie_refuses(view, register):
    model = Pair(view, register)
    for name, separate in SEPARATING.items():
        with pytest.raises(ValueError, match=f"{name}.* share memory.* in forward") as caught:
            separate(model)
        assert "'first'" in str(caught.value) and "'child.second'" in str(caught.value)
    assert np.shares_memory(model.first, model.child.second)


def test_a_decoder_that_is_the_encoders_transpose_is_refused_by_name():
    model = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 3))
    model[1].weight = model[0].weight.T
    with pytest.raises(ValueError, match=r"make_functional: '0\.weight' and '1\.weight' share"):
        fx.make_functional(model)


@in_every_mode
def test_what_leaves_the_tie_alone_works(mode):
    model = Pair(np.transpose).double()
    assert mode(fx.grad(lambda s: fx.functional_call(model, {"scale": s})))(np.array(2.0)) == 132


@with_each_view
def test_loading_keeps_the_tie_or_changes_nothing(view):
    model, new = Pair(view), np.linspace(-1, 1, 12).reshape(3, 4)
    new[0, 0] = np.nan
    with pytest.raises(RuntimeError, match=r"shares memory with .* values differ"):
        model.load_state_dict({"first": new, "child.second": view(new) + 1, "scale": 3.0})
    assert_close(model(), Pair(view)())
    model.load_state_dict({"first": new, "child.second": view(new).copy(), "scale": 3.0})
    assert_close(model.first, new)
    model.load_state_dict({"first": 2 * new}, strict=False)
    assert_close(model.state_dict()["child.second"], view(2 * new))


def test_parts_of_one_array_that_do_not_meet_are_separate_weights():
    model, memory = Pair(np.copy), np.ones((3, 8))
    model.first, model.child.second = memory[:, ::2], memory[:, 1::2]
    func, params = fx.make_functional(copy.deepcopy(model))
    assert len(params) == 3 and func(params) == fx.functional_call(model, model.state_dict()) == 24


def test_a_buffer_made_from_a_parameter_is_a_snapshot():
    model = Pair(lambda w: w, nn.Module.register_buffer)
    model.load_state_dict(model.state_dict() | {"first": np.zeros((3, 4))})
    func, params, buffers = fx.make_functional_with_buffers(model)
    assert model() == func(params, buffers) == 66


def test_arrays_that_are_passed_in_may_overlap():
    class Outer(nn.Module):
        def __init__(self):
            self.pair = Pair(lambda w: w.T.copy())

        def forward(self):
            return fx.functional_call(self.pair, {"first": self.pair.first})

    w = np.ones((3, 4))
    assert fx.functional_call(Outer(), {"pair.first": w, "pair.child.second": w.T}) == 24


@pytest.mark.parametrize("register", [nn.Module.register_buffer, setattr])
def test_buffers_may_be_overlapping_slices_of_one_table(register):
    class Schedule(nn.Module):
        def __init__(self):
            table = np.array([1.0, 2.0, 4.0])
            self.scale = nn.Parameter(3.0)
            self.register_buffer("current", table[1:])
            register(self, "previous", table[:-1])

        def forward(self):
            return self.scale * self.current @ self.previous

    model = Schedule()
    func, params, buffers = fx.make_functional_with_buffers(model)
    assert func(params, buffers) == fx.functional_call(model, model.state_dict()) == 30
    assert copy.deepcopy(model)() == model.float()() == 30


@pytest.mark.parametrize(
    ("wrapped", "path"),
    [
        (lambda view: [view], "[0]"),
        (lambda view: (3, view), "[1]"),
        (lambda view: {"back": view}, "['back']"),
        (lambda view: collections.OrderedDict(a=[None, (view,)]), "['a'][1][0]"),
    ],
)
def test_a_view_inside_a_list_tuple_or_dict_is_refused_too(wrapped, path):
    model = Pair(lambda w: wrapped(w[::-1]), setattr)
    for name, separate in {**SEPARATING, "make_functional": fx.make_functional}.items():
        with pytest.raises(ValueError, match=f"{name}.* share memory") as caught:
            separate(model)
        assert f"child.second{path}" in str(caught.value)


def test_containers_that_hold_no_view_are_left_alone():
    model = nn.Linear(3, 2)
    model.notes = [model.weight.copy(), {"sizes": (3, 2)}, ["words"]]
    model.notes.append(model.notes)
    state = {"weight": np.ones((2, 3)), "bias": np.zeros(2)}
    assert_close(fx.functional_call(model, state, np.ones(3)), [3, 3])


Held = collections.namedtuple("Held", "size weight")


class Listing(nn.Module):
    def __init__(self, wrapped, unwrapped):
        self.child = nn.Linear(2, 1, bias=False)
        self.held, self.unwrapped, self.calls = wrapped(self.child.weight), unwrapped, [[]]

    def forward(self):
        self.calls.append(None)
        return (3 * self.unwrapped(self.held) + self.child.weight).sum()


@pytest.mark.parametrize(
    ("wrapped", "unwrapped"),
    [
        (lambda w: [w], lambda held: held[0]),
        (lambda w: Held(2, w), lambda held: held.weight),
        (lambda w: collections.defaultdict(list, a=[None, (w,)]), lambda held: held["a"][1][0]),
    ],
)
def test_a_weight_that_is_read_from_a_list_tuple_or_dict_gets_its_gradient(wrapped, unwrapped):
    model = Listing(wrapped, unwrapped)
    func, params = fx.make_functional(model)
    by_name = fx.grad(lambda w: fx.functional_call(model, {"child.weight": w}))
    for gradient in (by_name, fx.jit(by_name), fx.grad(lambda w: func([w]))):
        assert_close(gradient(*params), [[4, 4]])
    assert len(model.calls) == 4  # a list without weights is the module's own
    assert unwrapped(model.held) is model.child.weight
    assert unwrapped(model.double().held) is model.child.weight
