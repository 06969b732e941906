"""Comparing results, with allowance for what rounding can do to them.

A result is first held to a fixed tolerance. If it misses, the reference is run several more times
with noise of the size of rounding in each inexact op, and each element is allowed a multiple of how
far that moves it. The allowance never depends on the result under test.
"""

import itertools

import numpy as np

from fxforms.control.call import call, differentiable
from fxforms.core.errors import ConcretizationError
from fxforms.core.primitive import MultiPrimitive, Primitive
from fxforms.ir.executor import evaluate
from fxforms.ir.passes import in_subprograms
from fxforms.ir.program import Node, Program
from tests.programs.survey import traced

_NOISE_ULPS = 4
_NOISY_RUNS = 16
_MARGIN = 8  # how many times further than the noisy runs a result may stray
# The ops that round nothing. Any other is taken to round, so a new one raises no false alarm.
_EXACT = set(
    "broadcast reshape transpose concatenate split take_slice gather copy stop_gradient where "
    "negative absolute sign copysign maximum minimum reduce_max reduce_min argmax argmin sort "
    "argsort floor ceil trunc rint real imag conjugate make_complex equal not_equal less "
    "less_equal greater greater_equal maximum_backward relu relu_backward check barrier".split()
)


def is_floating(x):
    return np.result_type(x).kind in "fc"


def tolerance(x):
    """The error that any element may have. Sums cancel, so it goes with the size of the others."""
    if not is_floating(x):
        return np.zeros(np.shape(x))
    sizes = np.where(np.isfinite(x), np.abs(x), 0).astype(float)
    epsilon = max(float(np.finfo(x.dtype).eps), np.finfo(float).eps)
    return epsilon**0.6 * (sizes + max(sizes.max(initial=0), 1e-2))


def distance(x, y):
    """How far apart each pair of elements is. A NaN is like another, and far from any number."""
    x, y = np.asarray(x), np.asarray(y)
    if not is_floating(y):
        return np.where(x == y, 0, np.inf)
    wide = np.promote_types(y.dtype, float)
    gap = np.abs(x.astype(wide) - y.astype(wide)).astype(float)
    same = (x == y) | (np.isnan(x) & np.isnan(y))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


class _Noise:
    """Moves equal numbers alike within one use, so that a tie which no rounding breaks stays."""

    def __init__(self, seed, sign):
        self.rng, self.sign = np.random.default_rng(seed), sign

    def __call__(self, x, keeps_whole=False):
        """`x`, moved by a few units in the last place, but for small whole numbers if so asked."""
        if not is_floating(x):
            return x
        x = np.asarray(x)
        epsilon = max(float(np.finfo(x.dtype).eps), np.finfo(float).eps)
        bits = np.array(np.abs(x), float, ndmin=1).view(np.uint64)
        scrambled = (bits ^ (bits >> 29)) * (self.rng.integers(2**63, dtype=np.uint64) * 2 + 1)
        shares = (scrambled.view(np.int64) / 2.0**63).reshape(x.shape)
        shares = np.copysign(0.25, shares) + 0.75 * shares
        if x.dtype.kind == "c":
            shares = shares * np.exp(1j * self.rng.uniform(0, 7))
        moved = x + x * (self.sign * _NOISE_ULPS * epsilon * shares)
        stays = ~np.isfinite(x) | (keeps_whole & (np.abs(x) <= 256) & (x == np.rint(x)))
        return np.where(stays, x, moved).astype(x.dtype)[()]


def _unregistered(kind):
    return type("Noisy", (kind,), {"__post_init__": lambda self: None, "_has_side_effects": False})


_NOISY_KINDS = {False: _unregistered(Primitive), True: _unregistered(MultiPrimitive)}


def _noisy_primitive(node, noise):
    primitive = node.primitive
    # NumPy adds term by term along most axes, with an error that noise in the terms doesn't show.
    widens = primitive.name in ("reduce_sum", "cumsum", "contract", "scatter")

    def impl(*args, donate=False, **params):
        args = [noise(x, keeps_whole=True) for x in args]  # (-2) ** 3.0001 is NaN
        if widens:
            args = [
                x.astype(np.result_type(x, np.longdouble)) if is_floating(x) else x for x in args
            ]
        result = primitive.impl(*args, **params)
        if primitive.multiple:
            return [noise(out) for out in result]
        result = np.asarray(result).astype(node.outputs[0].dtype)[()]
        return noise(result, keeps_whole=primitive.name in ("add", "subtract", "multiply", "cast"))

    kind = _NOISY_KINDS[primitive.multiple]
    return kind(f"noisy_{primitive.name}", impl, primitive.infer, primitive.batch)


def _with_noise(program, noise):
    nodes = []
    for node in program.nodes:
        if node.primitive is call:
            node = Node(
                differentiable, node.inputs, {"program": node.params["program"]}, node.outputs
            )
        if any(node.subprograms()):
            node = in_subprograms(node, lambda inner: _with_noise(inner, noise))
        elif (
            node.op not in _EXACT and node.params.get("mode") != "set" and not node.has_side_effects
        ):
            node = Node(_noisy_primitive(node, noise), node.inputs, node.params, node.outputs)
        nodes.append(node)
    return Program(program.inputs, tuple(nodes), program.outputs)


def noisy_runs(f, arrays):
    """Results of `f` with noise. Runs come in opposite pairs, as a jump lies on only one side."""
    noises = (_Noise(run // 2, (-1) ** run) for run in range(_NOISY_RUNS))
    try:
        program = traced(f, arrays())
    except ConcretizationError:  # then only the inputs can be moved
        for noise in noises:
            moved = arrays()
            for x in moved:
                x[...] = noise(x)
            yield f(*moved)
    else:
        for noise in noises:
            yield evaluate(_with_noise(program, noise), arrays())


def assert_agree(found, expected, what, reruns, slack=None):
    """Compare lists of arrays. `reruns` yields other lists that `expected` might as well be.

    `slack` gives each result's tolerance, if that is not the usual one.
    """
    found, expected = ([np.asarray(x) for x in xs] for xs in (found, expected))
    types = [[f"{x.dtype}{list(x.shape)}" for x in xs] for xs in (found, expected)]
    assert types[0] == types[1], f"{what}: got {types[0]}, expected {types[1]}"
    gaps = list(map(distance, found, expected))
    fixed = slack or list(map(tolerance, expected))
    spreads = [np.zeros(x.shape) for x in expected]
    for rerun in itertools.chain([expected], reruns):
        for spread, x, y in zip(spreads, rerun, expected, strict=False):
            np.maximum(spread, distance(x, y) if np.shape(x) == y.shape else np.inf, out=spread)
        wrong = [g > f + _MARGIN * s for g, f, s in zip(gaps, fixed, spreads, strict=True)]
        if not any(map(np.any, wrong)):
            return
    position = next(i for i, mask in enumerate(wrong) if mask.any())
    mask, x, y = wrong[position], found[position], expected[position]
    raise AssertionError(
        f"{what}: result {position}, {types[1][position]}, is wrong in {mask.sum()} places, "
        f"first at {np.argwhere(mask)[0]}. Got {x[mask][:4]}, expected {y[mask][:4]}, and rounding "
        f"moves those by {spreads[position][mask][:4]}."
    )
