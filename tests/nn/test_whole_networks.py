"""The checks of benchmarks/networks.py, at small sizes."""

import numpy as np
import pytest

import fxforms as fx
from examples.models import EmbeddingClassifier, ResNet, SmallCNN, group_norm, resnet18, resnet50
from examples.models.resnet import BasicBlock, Bottleneck
from fxforms.nn import functional as F
from tests.modes import assert_close

CASES = {
    "embedding": lambda rng: (EmbeddingClassifier(), rng.integers(1000, size=(64, 5))),
    "cnn": lambda rng: (SmallCNN(8, 2), rng.normal(size=(3, 1, 8, 8))),
    "resnet": lambda rng: (
        ResNet(BasicBlock, (1, 1), 2, group_norm, width=2),
        rng.normal(size=(3, 3, 16, 16)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_per_sample_gradients_equal_a_loop_and_are_native(rng, name):
    model, xs = CASES[name](rng)
    network, params = fx.make_functional(model.double())
    labels = rng.integers(2, size=len(xs))
    gradient = fx.grad(lambda p, x, label: F.cross_entropy(network(p, x[None])[0], label))
    each = [gradient(params, *sample) for sample in zip(xs, labels, strict=True)]
    expected = fx.tree_map(lambda *grads: np.stack(grads), *each)
    mapped = fx.vmap(gradient, (None, 0, 0))
    for run in (mapped, fx.jit(mapped)):
        fx.tree_map(assert_close, run(params, xs, labels), expected)
    assert not fx.explain(mapped)(params, xs, labels).numpy_calls


def test_a_resnet_with_batch_norm_survives_tracing_and_differentiating(rng):
    model = ResNet(Bottleneck, (2, 1), 5, width=2).double()
    network, params, buffers = fx.make_functional_with_buffers(model)
    x, cotangent = rng.normal(size=(4, 3, 16, 16)), rng.normal(size=(4, 5))

    def forward(x, buffers):
        return network(params, fx.tree_map(np.copy, buffers), x)

    inputs = [x, *buffers]
    graph = fx.graph.simplify(fx.make_fx(forward)(x, buffers))
    split = fx.differentiate(graph, [leaf is x for leaf in inputs])
    outs = split.f(x, buffers)
    saved = [inputs[i] for i in split.df_input_captured_inputs]
    saved += [outs[i] for i in split.df_input_captured_outputs]
    out, pull_back = fx.vjp(model, x)
    assert_close(outs[0], out)
    assert_close(split.df(cotangent, *saved), pull_back(cotangent))


def test_resnets_have_the_published_sizes():
    models = resnet18(), resnet50()
    assert [sum(p.size for p in m.parameters()) for m in models] == [11_689_512, 25_557_032]
    assert models[1].state_dict()["layer4.0.downsample.0.weight"].shape == (2048, 1024, 1, 1)
