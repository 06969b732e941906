"""Checks on networks of real size. Each prints what it measured, and fails if that is too much.

python -m benchmarks.networks {per-sample,graph,pretrained,memory}
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import fxforms as fx
from examples.models import EmbeddingClassifier, SmallCNN, group_norm, resnet18, resnet50
from fxforms import nn
from fxforms.nn import functional as F

WEIGHTS = "timm/resnet18.a1_in1k"
MEBIBYTE = 1 << 20


def within(what, found, limit):
    print(f"{what}: {found:.3g} (limit {limit:.4g}){'' if found <= limit else '  FAILED'}")
    return found <= limit


def difference(found, expected):
    """The largest relative difference, in norm, between matching arrays."""
    pairs = zip(fx.tree_leaves(found), fx.tree_leaves(expected), strict=True)
    return np.max([np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in pairs])


def sample_gradient(model):
    network, params = fx.make_functional(model)
    return fx.grad(lambda p, x, label: F.cross_entropy(network(p, x[None])[0], label)), params


def per_sample(rng, options):
    """vmap(grad(loss)) against a loop of grads, eagerly and compiled."""
    cases = {
        "embedding classifier": (EmbeddingClassifier(1000), rng.integers(1000, size=(64, 5))),
        "small CNN": (SmallCNN(), rng.normal(size=(8, 1, 28, 28))),
        "ResNet-18, group norm": (resnet18(10, group_norm), rng.normal(size=(3, 3, 32, 32))),
    }
    for name, (model, inputs) in cases.items():
        for dtype, limit in (("float32", 1e-4), ("float64", 1e-10)):
            gradient, params = sample_gradient(model.to(dtype))
            xs = inputs.astype(dtype) if inputs.dtype.kind == "f" else inputs
            labels = rng.integers(2, size=len(xs))
            each = [gradient(params, x, label) for x, label in zip(xs, labels, strict=True)]
            expected = fx.tree_map(lambda *grads: np.stack(grads), *each)
            mapped = fx.vmap(gradient, (None, 0, 0))
            for mode, run in (("eager", mapped), ("compiled", fx.jit(mapped))):
                found = difference(run(params, xs, labels), expected)
                yield within(f"{name}, {dtype}, {mode}", found, limit)


def graph(rng, options):
    """ResNet-50 with batch norm through make_fx, the passes and differentiate, against eager."""
    network, params, buffers = fx.make_functional_with_buffers(resnet50().to(options.dtype))
    images = rng.normal(size=(4, 3, 224, 224)).astype(options.dtype)
    cotangent = rng.normal(size=(4, 1000)).astype(options.dtype)
    eager_buffers = fx.tree_map(np.copy, buffers)
    out, pull_back = fx.vjp(lambda x: network(params, eager_buffers, x), images)
    (gradient,) = pull_back(cotangent)
    del pull_back

    def forward(images, params, buffers):
        buffers = fx.tree_map(np.copy, buffers)
        return network(params, buffers, images), buffers

    args = images, params, buffers
    inputs, traced = fx.tree_leaves(args), fx.make_fx(forward)(*args)
    simplified = traced
    for step in ("fold_constants", "merge_common_subexpressions", "simplify", "remove_dead_code"):
        simplified = getattr(fx.graph, step)(simplified)
    split = fx.differentiate(simplified, [x is images for x in inputs])
    split = split.with_zero_cotangents(range(1, split.f_real_outputs))
    counts = [len(g.nodes) for g in (traced, simplified, split.f, split.df)]
    print("nodes: {} traced, {} after the passes, {} in f, {} in df".format(*counts))
    f, df = (fx.jit(half) if options.compiled else half for half in (split.f, split.df))
    outs = f(*args)
    (found,) = df(
        cotangent,
        *(inputs[i] for i in split.df_input_captured_inputs),
        *(outs[i] for i in split.df_input_captured_outputs),
    )
    limit = 1e-4 if options.dtype == "float32" else 1e-10
    yield within("output", difference(outs[0], out), limit)
    yield within("input gradient", difference(found, gradient), limit)
    yield within("buffers", difference(outs[1 : split.f_real_outputs], eager_buffers), limit)


def torch_resnet18(path, images):
    """The logits by torch, which reads the file itself."""
    import torch
    from safetensors.torch import load_file
    from torch.nn import functional

    state = load_file(path)

    def layer(x, conv, norm, stride):
        weight = state[f"{conv}.weight"]
        x = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(state[f"{norm}.{part}"] for part in parts))

    x = functional.max_pool2d(layer(torch.from_numpy(images), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in state
        y = layer(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks).relu()
        if shrinks:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (x + layer(y, f"{block}.conv2", f"{block}.bn2", 1)).relu()
    return functional.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"]).numpy()


def pretrained(rng, options):
    """The logits of ResNet-18 with published weights, against torch's."""
    path = options.weights
    if path is None:
        from huggingface_hub import hf_hub_download

        path = hf_hub_download(WEIGHTS, "model.safetensors")
    model = resnet18().eval()
    nn.load_weights(model, path)
    print(f"loaded {len(model.state_dict())} arrays by their own names")
    images = rng.normal(size=(4, 3, 224, 224)).astype(np.float32)
    expected = torch_resnet18(path, images)
    for mode, run in (("eager", model), ("compiled", fx.jit(model))):
        yield within(f"largest difference, {mode}", np.abs(run(images) - expected).max(), 1e-4)


def resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def memory(rng, options):
    """The peak memory of compiled per-sample gradients of ResNet-18, on Linux."""
    idle = resident("VmRSS")  # so loading LLVM and compiling count too
    gradient, params = sample_gradient(resnet18(norm=group_norm))
    images, labels = rng.normal(size=(8, 3, 32, 32)).astype(np.float32), rng.integers(1000, size=8)
    compiled = fx.jit(fx.vmap(gradient, (None, 0, 0)))
    for _ in range(3):
        result = sum(g.nbytes for g in compiled(params, images, labels)) / MEBIBYTE
    weights = sum(p.nbytes for p in params) / MEBIBYTE
    print(f"MiB: {idle:.0f} idle, {result:.0f} of results, {weights:.0f} of weights")
    yield within("peak above idle, MiB", resident("VmHWM") - idle, 1.5 * result + weights)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    parsers = {}
    for check in (per_sample, graph, pretrained, memory):
        parsers[check] = commands.add_parser(check.__name__.replace("_", "-"), help=check.__doc__)
        parsers[check].set_defaults(check=check)
    parsers[graph].add_argument("--dtype", choices=("float32", "float64"), default="float32")
    parsers[graph].add_argument("--compiled", action="store_true", help="run f and df under jit")
    parsers[pretrained].add_argument("--weights", help=f"a copy of {WEIGHTS}; else it is fetched")
    options = parser.parse_args()
    fx.random.seed(0)
    sys.exit(not all(list(options.check(np.random.default_rng(0), options))))


if __name__ == "__main__":
    main()
