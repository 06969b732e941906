import copy
import pickle

import numpy as np
import pytest

import fxforms as fx
from fxforms import nn
from tests.modes import assert_close


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(np.ones(2))
        self.first = nn.Linear(2, 2, bias=False, dtype=float)
        self.rest = nn.ModuleList([nn.Linear(2, 2, dtype=float), self.first])
        self.rest[0].weight = self.first.weight
        self.register_buffer("offset", np.zeros(2))
        self.register_buffer("scratch", np.zeros(2), persistent=False)

    def forward(self, x):
        return self.rest[0](self.first(x * self.scale)) + self.offset


def names(items):
    return [name for name, _ in items]


def test_names_follow_the_order_of_assignment():
    model = Tied()
    assert names(model.named_parameters()) == ["scale", "first.weight", "rest.0.bias"]
    assert names(model.named_buffers()) == ["offset", "scratch"]
    assert names(model.named_modules()) == ["", "first", "rest", "rest.0"]
    keys = ["scale", "offset", "first.weight", "rest.0.weight", "rest.0.bias", "rest.1.weight"]
    assert list(model.state_dict()) == keys
    assert list(nn.BatchNorm1d(2).state_dict())[2:] == [
        "running_mean",
        "running_var",
        "num_batches_tracked",
    ]
    assert all(type(p) is np.ndarray for p in model.parameters())


def test_a_parameter_assigned_under_a_new_name_is_tied():
    model = pickle.loads(pickle.dumps(Tied()))
    model.alias, model.plain = model.first.weight, np.ones(2)
    assert "plain" not in model.state_dict()
    assert model.state_dict()["alias"] is model.first.weight


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_keep_their_ties_and_share_nothing(clone):
    model = Tied()
    other = clone(model).float()
    assert other.rest[0].weight is other.first.weight
    assert (other.scale.dtype, model.scale.dtype) == (np.float32, np.float64)
    assert_close(other(np.ones(2)), model(np.ones(2)), 1e-5)


def test_a_replaced_child_keeps_its_place():
    model = nn.Sequential({"a": nn.ReLU(), "b": nn.Sequential(nn.ReLU()), "c": nn.Tanh()})
    model.a, model[2] = nn.Sigmoid(), nn.Identity()
    model.set_submodule("b.0", nn.Tanh())
    assert names(model.named_children()) == ["a", "b", "c"]
    assert model(np.zeros(1)) == np.tanh(0.5)
    with pytest.raises(TypeError, match="'a' must be a Module"):
        model.a = np.tanh
    with pytest.raises(AttributeError, match=r"no submodule 'b\.1'"):
        model.set_submodule("b.1", nn.Tanh())


def test_containers_act_as_lists_and_dicts():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    layers = nn.ModuleList([a, b]).insert(0, c)
    del layers[1]
    assert list(layers.named_children()) == [("0", c), ("1", b)]
    assert list(nn.Sequential(a, b)[1:].append(c)) == [b, c]
    table = nn.ModuleDict({"a": a, "b": b})
    del table["a"]
    assert (table.items(), "b" in table) == ([("b", b)], True)
    with pytest.raises(IndexError):
        layers[2]


def test_mode_reaches_every_descendant():
    model = Tied().eval()
    assert not any(module.training for module in model.modules())
    assert all(module.training for module in model.train().modules())


def test_repr_shows_settings_and_children():
    expected = "Sequential(\n  (0): Linear(in_features=1, out_features=2)\n  (1): GLU(dim=-1)\n)"
    assert repr(nn.Sequential(nn.Linear(1, 2), nn.GLU())) == expected


def doubled(model):
    return {name: 2 * array for name, array in model.state_dict().items()}


CHANGES = {
    "eval": lambda m: m.eval(),
    "load_state_dict": lambda m: m.load_state_dict(doubled(m)),
    "load into a child": lambda m: m[0].load_state_dict(doubled(m[0])),
    "assignment": lambda m: setattr(m[0], "bias", np.ones(2)),
    "augmented assignment": lambda m: setattr(m[0], "weight", m[0].weight.__imul__(3)),
    "setting": lambda m: setattr(m[1], "eps", 1.0),
    "new child": lambda m: m.append(nn.Tanh()),
    "apply": lambda m: m[0].apply(lambda layer: nn.init.ones_(layer.weight)),
    "training": lambda m: (m.train()(np.eye(2)), m.eval()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_invalidates_the_traces_that_called_the_module(rng, change):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout(1)).double().eval()
    model[2].train(change == "eval")
    x, traces = rng.normal(size=(3, 2)), []
    inner = fx.jit(lambda x: traces.append(1) or model(x))
    outer = fx.jit(lambda x: inner(x))
    before = outer(x)
    outer(x)
    assert len(traces) == 1
    CHANGES[change](model)
    assert not np.allclose(model(x), before)
    assert_close(outer(x), model(x))


def test_a_traced_value_cannot_be_stored():
    layer = nn.Linear(1, 1)
    with pytest.raises(fx.TransformError, match="functional_call"):
        fx.grad(lambda w: setattr(layer, "weight", w))(np.ones((1, 1)))
    assert type(layer.weight) is np.ndarray


def test_a_failing_property_reports_its_own_error():
    class Broken(nn.Module):
        size = property(lambda self: self.widht)

    with pytest.raises(AttributeError, match="widht"):
        _ = Broken().size


def test_one_array_given_to_two_layers_ties_them():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    model[0].weight = model[1].weight = np.eye(2)
    func, params = fx.make_functional(model)
    (gradient,) = fx.grad(lambda params: func(params, np.ones(2)).sum())(params)
    assert gradient.tolist() == [[2, 2], [2, 2]]


def test_a_trace_follows_the_mode_that_a_method_reads():
    class Scale(nn.Module):
        def scaled(self, x):
            return x * (2 if self.training else 3)

    model = Scale()
    compiled = fx.jit(model.scaled)
    assert compiled(1.0) == 2
    model.eval()
    assert compiled(1.0) == 3


@pytest.mark.parametrize(
    "zero",
    [
        lambda layer: layer.load_state_dict({"weight": np.zeros((1, 2))}),
        lambda layer: nn.init.zeros_(layer.weight[0]),
    ],
)
def test_a_trace_follows_writes_through_a_tied_layer(zero):
    used, other = nn.Linear(2, 1, bias=False), nn.Linear(2, 1, bias=False)
    other.weight = nn.init.ones_(used.weight)
    compiled = fx.jit(used)
    assert compiled(np.ones(2)) == 2
    zero(other)
    assert compiled(np.ones(2)) == 0


def test_loading_a_module_keeps_the_traces_of_its_functional_form():
    model, traces = nn.Linear(2, 1), []
    func, params = fx.make_functional(model)
    compiled = fx.jit(lambda params: traces.append(1) or func(params, np.ones(2)))
    compiled(params)
    with pytest.raises(TypeError, match=r"zip\(func.param_names, params\)"):
        model.load_state_dict(params)
    model.load_state_dict(dict(zip(func.param_names, params, strict=True)))
    compiled(params)
    assert traces == [1]


@pytest.mark.parametrize("name", ["offset", "scratch"])
def test_a_parameter_assigned_over_a_buffer_is_trained_and_saved(name):
    model = Tied()
    setattr(model, name, nn.Parameter(getattr(model, name)))
    assert name in dict(model.named_parameters()) and name in model.state_dict()
    assert name not in dict(model.named_buffers())


def test_a_buffer_made_from_a_parameter_leaves_it_its_gradient():
    layer = nn.Linear(2, 1, bias=False, dtype=float)
    layer.register_buffer("start", layer.weight)
    func, params, buffers = fx.make_functional_with_buffers(layer)
    grads = fx.grad(lambda params: func(params, buffers, np.array([1.0, 2.0]))[0])(params)
    assert_close(grads, (np.array([[1.0, 2.0]]),))
