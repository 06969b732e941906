"""Each transform of a stack against its slow definition over the rest of the stack.

A function here takes arrays and gives a list of arrays. `wrap` puts a transform round one, and
`check` compares the result with the slow definition.
"""

import contextlib
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np

import fxforms as fx
import fxforms.numpy as fnp
from fxforms.compiler import executable
from tests.programs.draft import OutsideDomain
from tests.programs.listing import Input
from tests.programs.rounding import assert_agree, distance, is_floating, noisy_runs, tolerance

_STEP = 1e-6  # of finite differences
_LOOPED_SAMPLES = 4


@contextlib.contextmanager
def compiling_for(target):
    with mock.patch.object(executable, "host_target", lambda: target):
        yield


def arrays_of(inputs):
    return [given.array() for given in inputs]


def floating(xs):
    return [x for x in xs if is_floating(x)]


def with_arguments(f):
    """`f`, giving also its arguments as it leaves them."""
    return lambda *xs: [*f(*xs), *xs]


def on_copies(f):
    """`f`, with arguments that it may write to, and that are tensors inside any transform."""
    return lambda *xs: f(*(fnp.copy(x) for x in xs))


def of_floating(f, xs):
    """`f` as a function of the floating ones among `xs`, giving its floating results."""

    def partial(*varied):
        remaining = iter(varied)
        return floating(on_copies(f)(*(next(remaining) if is_floating(x) else x for x in xs)))

    return partial


def reruns(f, inputs):
    return noisy_runs(f, lambda: arrays_of(inputs))


def check_against(found, reference, inputs, what):
    assert_agree(found, reference(*arrays_of(inputs)), what, reruns(reference, inputs))


def check_like_numpy(f, inputs):
    whole, xs = with_arguments(f), arrays_of(inputs)
    if all(map(is_floating, xs)):
        found = fx.vjp(f, *xs)[0] + xs
    else:  # derivatives leave integers plain, and those take no writes of tensors
        whole = on_copies(whole)
        found = fx.grad(lambda *ys: (0.0, whole(*xs)), has_aux=True)(0.0)[1]
    check_against(found, whole, inputs, "inside a transform against NumPy")


@dataclass(frozen=True)
class Jit:
    def wrap(self, f, inputs):
        return fx.jit(f), inputs

    def check(self, f, wrapped, inputs):
        found = with_arguments(wrapped)(*arrays_of(inputs))
        check_against(found, with_arguments(f), inputs, "jit against the plain call")


@dataclass(frozen=True)
class Vmap:
    size: int
    seed: int  # settles each input's batch axis, and the other samples

    def in_dims(self, inputs):
        rng = np.random.default_rng(self.seed)
        dims = [(0, 0, -1, None)[choice] for choice in rng.integers(4, size=len(inputs))]
        return (0, *dims[1:]) if set(dims) == {None} else tuple(dims)

    def batched(self, given, dim, position):
        def draw(rng, first=()):
            return np.stack(
                [*first, *(given.draw(rng) for _ in range(self.size - len(first)))], dim
            )

        rng = np.random.default_rng([self.seed, position])
        return given if dim is None else Input(draw(rng, [given.values]), draw)

    def wrap(self, f, inputs):
        dims = self.in_dims(inputs)
        batches = [self.batched(*both, i) for i, both in enumerate(zip(inputs, dims, strict=True))]

        def on_sample(*xs):
            # A shared argument takes no writes, and nor does a 0-d sample, which is a scalar.
            pairs = zip(xs, dims, strict=True)
            return f(*(x if dim is not None and x.ndim else fnp.copy(x) for x, dim in pairs))

        return fx.vmap(on_sample, dims), batches

    def _require_domain(self, f, xs, dims):
        """A program is drawn for one sample. NumPy may refuse another, as it does 2 ** -1."""
        for i in range(self.size):
            pairs = zip(xs, dims, strict=True)
            try:
                f(*(np.array(x if dim is None else np.take(x, i, dim)) for x, dim in pairs))
            except ValueError:
                raise OutsideDomain from None

    def check(self, f, wrapped, inputs):
        try:
            self._compare_with_loop(f, wrapped, inputs)
        except ValueError:
            self._require_domain(f, arrays_of(inputs), self.in_dims(inputs))
            raise

    def _compare_with_loop(self, f, wrapped, inputs):
        dims = self.in_dims(inputs)
        chosen = np.linspace(0, self.size - 1, min(self.size, _LOOPED_SAMPLES)).astype(int)
        xs = arrays_of(inputs)
        outs = wrapped(*xs)
        written = [np.moveaxis(x, d, 0) for x, d in zip(xs, dims, strict=True) if d is not None]

        def looped(*batches, i):
            pairs = list(zip(batches, dims, strict=True))
            rows = [None if d is None else np.moveaxis(x, d, 0)[i] for x, d in pairs]
            given = [x if row is None else row for x, row in zip(batches, rows, strict=True)]
            sample = [
                x if row is not None and x.ndim else fnp.copy(x)
                for x, row in zip(given, rows, strict=True)
            ]
            return [*f(*sample), *(row for row in rows if row is not None)]

        for i in chosen:
            found = [x[i] for x in (*outs, *written)]
            check_against(found, lambda *xs, i=i: looped(*xs, i=i), inputs, "vmap against a loop")


def _direction(x):
    """A tangent or a cotangent that differs from element to element, and is never large."""
    wave = np.cos(np.arange(1, x.size + 1) * 2.4).reshape(x.shape)
    return (wave * (0.8 + 0.6j) if x.dtype.kind == "c" else wave).astype(x.dtype)


def tangents_of(f):
    def tangents(*xs):
        point = floating(xs)
        return list(fx.jvp(of_floating(f, xs), point, list(map(_direction, point)))[1])

    return tangents


def gradients_of(f):
    def gradients(*xs):
        point = floating(xs)

        def total(*varied):
            outs = of_floating(f, xs)(*varied)
            return sum(np.sum(np.sin(np.real(out * _direction(out)))) for out in outs) + 0.0

        return list(fx.grad(total, tuple(range(len(point))))(*point))

    return gradients


def check_tangents(f, inputs):
    """Against central differences, in the elements where those agree among themselves."""
    f, tangents = on_copies(f), tangents_of(f)

    def at(step):
        moved = [
            replace(x, values=np.asarray(x.values + step * _direction(x.values)))
            if is_floating(x.values)
            else x
            for x in inputs
        ]
        return floating(f(*arrays_of(moved)))

    found, expected, slack = tangents(*arrays_of(inputs)), [], []
    for a, b, c, d, e in zip(*(at(k * _STEP) for k in range(-2, 3)), strict=True):
        slope = ((d - b) / (2 * _STEP)).astype(c.dtype)
        # The third and fourth differences vanish unless there is a kink, a jump or noise.
        doubt = distance(e - a, 2 * (d - b)) + distance(a + e + 6 * c, 4 * (b + d))
        rounding = 10 * np.finfo(c.dtype).eps * np.abs(c)
        error = np.where(np.isfinite(slope), 10 * (doubt + rounding) / _STEP, np.inf)
        expected.append(slope)
        slack.append(error + 1e4 * tolerance(slope.astype(np.result_type(slope, float))))

    if any(np.isinf(out).any() for out in at(0)):
        # An overflow has an infinite slope, which times a later slope of zero is rightly NaN.
        pairs = zip(found, expected, strict=True)
        expected = [np.where(np.isnan(tangent), tangent, slope) for tangent, slope in pairs]

    def others():
        """Where noise in the function or its tangents shows, the differences can't be trusted."""
        values = floating(f(*arrays_of(inputs)))
        for moved in reruns(lambda *xs: [*floating(f(*xs)), *tangents(*xs)], inputs):
            parts = zip(expected, values, moved, found, moved[len(values) :], strict=False)
            yield [s + distance(y, x) / _STEP + distance(u, t) for s, x, y, t, u in parts]

    assert_agree(found, expected, "jvp against finite differences", others(), slack)


def check_gradients(f, inputs):
    """The gradient's product with a direction is the slope that forward mode gives along it."""

    def slopes(*xs):
        outs, tangents = floating(on_copies(f)(*xs)), tangents_of(f)(*xs)
        backward = [np.conj(g) * _direction(g) for g in gradients_of(f)(*xs)]
        forward = [
            np.cos(np.real(out * _direction(out))) * tangent * _direction(out)
            for out, tangent in zip(outs, tangents, strict=True)
        ]
        return [fnp.concatenate([np.zeros(0), *(np.real(t).astype(float) for t in terms)], None)
                for terms in (backward, forward)]  # fmt: skip

    def difference(*xs):
        backward, forward = slopes(*xs)
        return [np.sum(backward) - np.sum(forward)]

    backward, forward = slopes(*arrays_of(inputs))
    scale = np.abs(backward).sum() + np.abs(forward).sum()
    epsilon = max(np.finfo(x.values.dtype).eps for x in inputs if is_floating(x.values))
    slack = [np.asarray(float(epsilon) ** 0.7 * np.nan_to_num(scale + 1e-2))]
    if not np.isfinite(forward).all():
        return  # `check_tangents` has judged those
    gap = backward.sum() - forward.sum()
    moved = ([distance(other[0], gap)] for other in reruns(difference, inputs))
    assert_agree([gap], [0.0], "the slope by grad less that by jvp", moved, slack)


@dataclass(frozen=True)
class Derivative:
    mode: str  # "grad" or "jvp"
    by_differences: bool = True  # whether the function is smooth and precise enough for them

    def wrap(self, f, inputs):
        if not floating(arrays_of(inputs)):
            return f, inputs
        return (gradients_of if self.mode == "grad" else tangents_of)(f), inputs

    def check(self, f, wrapped, inputs):
        if wrapped is not f:
            if self.by_differences:
                check_tangents(f, inputs)
            check_gradients(f, inputs)


def check_stack(f, inputs, stack):
    """The stack lists its transforms from the innermost out."""
    with np.errstate(all="ignore"):
        check_like_numpy(f, inputs)
        for transform in stack:
            wrapped, inputs = transform.wrap(f, inputs)
            transform.check(f, wrapped, inputs)
            f = wrapped
