"""Second derivatives of a function of eigenvalues or singular values, where the values repeat.

Let g be the function's gradient in the values w. A change of the matrix that couples the values i
and j meets the curvature (g[i] - g[j]) / (w[i] - w[j]). Where they repeat this is 0 / 0, and its
limit is the slope with which g follows the values as they move apart.

That slope is in the user's function, where no rule can see it, so it is measured. The change moves
the repeated values apart by a `spread`, the transforms carry that through the function, and what
comes back, divided by the spread, is the slope. A function that treats the repeated values alike
does not notice the spread in any other way. Three ops carry the measurement, and compute nothing:

- `probed_values` and `probed_gradient` stand before and after the function, when the first
  derivative is taken in reverse mode. One sends the probe and the other reads the response.
- `probed_tangent` does both when the first derivative is taken in forward mode.

A probe is not linear in the change, though the second derivative that results is. So it cannot be
differentiated again, and third derivatives that would need that are NaN.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fxforms import ops
from fxforms.core.primitive import JvpResults
from fxforms.core.types import Array, Value
from fxforms.ops.checks import undefined_in
from fxforms.ops.cotangents import Cotangent, OrZero, VjpResults, dense
from fxforms.ops.families import add_terms
from fxforms.ops.linalg.clusters import (
    Clusters,
    noise_floor,
    relative_tolerance,
    value_noise,
    within_reach,
)
from fxforms.ops.linalg.factorisation_rules import Factors, Transpose, derivative_carrier
from fxforms.ops.linalg.higher_order import (
    is_differentiated,
    may_hold,
    with_nan_slope,
)
from fxforms.ops.linalg.matrices import (
    as_column,
    as_row,
    diagonal,
    join_rows,
    largest_size,
    reciprocal_where,
    sum_rows,
)


class Spectrum(Factors):
    """Factors that start with the values. The vectors do not turn within a cluster of repeats.

    The last constant is the noise in each value.
    """

    @classmethod
    def constants_from(cls, a: Value, factors: Sequence[Value], **options: bool) -> Sequence[Value]:
        return [*factors, value_noise(a, *factors, kind=cls.kind, **options)]

    @functools.cached_property
    def clusters(self) -> Clusters:
        return Clusters.of_sorted(self.constants[0], self.constants[-1])

    @property
    def tied(self) -> Value:
        """Which values are not smooth by themselves."""
        return self.clusters.repeated

    def centred(self, x: Value) -> Value:
        """What is left of `x` without the part that treats tied values alike."""
        return x - self.clusters.mean(x)

    def ranks(self) -> Array:
        """Distinct positive numbers, in the order of the values."""
        return np.arange(1, self.constants[0].shape[-1] + 1)

    def block(self, da: Value) -> Value:
        """The part of a change that stays within clusters, with a column for each value.

        Its diagonal holds the tangents of the values.
        """
        raise NotImplementedError

    def block_transpose(self, g: Value) -> Value:
        """The cotangent of the matrix from that of a block."""
        raise NotImplementedError

    def dual(self, block: Value) -> Value:
        """What multiplies another block entry by entry, in a second derivative along the two."""
        return ops.conj(block)

    def forward(self, da: Value, wanted: int) -> tuple[Sequence[Value], list[Value]]:
        (w, *vectors), (dw, *moved) = super().forward(da, wanted)
        if self.is_moving and may_hold(self.tied):
            if is_differentiated(self.a):
                probe = _Probe.along(_spectrum(self.kind, self.constants), da)
                w, dw = probed_tangent(
                    self.a, w, dw + probe.shift, probe.packed(), *self.constants, kind=self.kind
                )
            else:
                # A probe would make the values depend on the tangent, for no known gain.
                dw = with_nan_slope(dw, w, self.tied)
        return [w, *vectors], [dw, *moved]

    def resolving(self, g: Value) -> Value:
        """The gradient in the values, with NaN slopes where it cannot tell two of them apart.

        Tiny values can be distinct although `exp` of them is not, and then g[i] - g[j] has lost its
        digits. That is harmless only if the two do not move apart either, as in a plain sum.
        """
        w = self.constants[0]
        close = within_reach(w, ops.broadcast_to(noise_floor(w), w.shape)) & ~self.clusters.same
        if not may_hold(close):
            return g
        differences, limit = as_row(g) - as_column(g), as_row(ops.absolute(g))
        lost = close & ops.less(ops.absolute(differences), limit * relative_tolerance(w.dtype))
        return undefined_in(g, ops.where(lost, differences, 0), (g.ndim,))

    def reverse(self) -> tuple[Sequence[Value], Transpose]:
        if not self.is_moving:
            return super().reverse()
        (w, *vectors), channel = self.factors, None
        if may_hold(self.tied):
            w, channel = probed_values(self.a, w, *self.constants, kind=self.kind)

        def transpose(gs: Sequence[OrZero]) -> Value:
            g = None if gs[0] is None else self.resolving(gs[0])
            gradient = self.transpose([g, *gs[1:]])
            if g is None or channel is None:
                return gradient
            return probed_gradient(gradient, g, channel, w, *self.constants, kind=self.kind)[0]

        return [w, *vectors], transpose

    @staticmethod
    def block_rows(*constants: Value) -> int:
        return int(constants[0].shape[-1])


def _spectrum(kind: str, constants: Sequence[Value]) -> Spectrum:
    """The factors as constants, with no derivatives for transforms further out."""
    spectrum = Factors.kinds[kind](np.zeros(()), constants)
    assert isinstance(spectrum, Spectrum)
    return spectrum


def _lengths(clusters: Clusters, columns: Value) -> Value:
    """For each value, the Frobenius norm of the columns of its cluster."""
    sizes = ops.absolute(columns)
    largest = clusters.total(ops.reduce_max(sizes, axes=(sizes.ndim - 2,)))
    scaled = sizes / as_row(ops.where(ops.equal(largest, 0), 1, largest))
    return largest * ops.sqrt(clusters.total(sum_rows(scaled * scaled)))


def _stacked(block: Value, *rows: Value) -> Value:
    parts = [as_row(ops.astype(row, block.dtype)) for row in rows]
    return join_rows(block, *parts)


def _unstacked(stacked: Value, count: int) -> list[Value]:
    sizes = (stacked.shape[-2] - count, *(1,) * count)
    block, *rows = ops.split(stacked, sizes=sizes, axis=stacked.ndim - 2)
    return [block, *(ops.slice_axis(row, row.ndim - 2, 0) for row in rows)]


class _Probe(NamedTuple):
    """How one change of the matrix is measured. It is zero for clusters that need no probe."""

    coupling: Value  # the dual of the part of the block that the values' tangents leave out
    spread: Value  # how those tangents move the values apart
    shift: OrZero = None  # what is added to the diagonal of the block to make them do so

    @classmethod
    def along(cls, spectrum: Spectrum, da: Value) -> "_Probe":
        w, clusters = spectrum.constants[0], spectrum.clusters
        block = spectrum.block(ops.stop_gradient(da))
        on_diagonal = np.eye(block.shape[-2], block.shape[-1], dtype=bool)
        square = ops.slice_axis(block, block.ndim - 2, range(w.shape[-1]))
        dw = ops.astype(diagonal(square), w.dtype)
        coupling = block - ops.where(on_diagonal, as_row(dw), 0)
        is_coupled = spectrum.tied & ops.greater(_lengths(clusters, coupling), 0)
        # With this length, the spread of a symmetric pair is the one that really happens.
        natural = spectrum.centred(dw)
        length = _lengths(clusters, _stacked(coupling, natural))
        ramp = spectrum.centred(ops.broadcast_to(spectrum.ranks().astype(w.dtype), w.shape))
        spread = ramp * reciprocal_where(is_coupled, _lengths(clusters, as_row(ramp))) * length
        shift = ops.where(is_coupled, spread - natural, 0)
        coupling = coupling - ops.where(on_diagonal, as_row(shift), 0)
        return cls(spectrum.dual(ops.where(as_row(is_coupled), coupling, 0)), spread, shift)

    def packed(self) -> Value:
        return _stacked(self.coupling, self.spread)

    @classmethod
    def unpacked(cls, spectrum: Spectrum, packed: Value) -> "_Probe":
        coupling, spread = _unstacked(packed, 1)
        return cls(coupling, ops.astype(spread, spectrum.constants[0].dtype))

    def weights(self, clusters: Clusters) -> Value:
        """Their product with a multiple of the spread adds up to that multiple."""
        length = _lengths(clusters, as_row(self.spread))
        inverse = reciprocal_where(ops.greater(length, 0), length)
        return self.spread * inverse * inverse

    def curvature(self, spectrum: Spectrum, g: Value, response: Value) -> Value:
        """The term of the second derivative that the probe measured, as a cotangent of the matrix.

        It is NaN unless g is as even over a cluster as a smooth function would make it.
        """
        w, clusters = spectrum.constants[0], spectrum.clusters
        g, response = (ops.stop_gradient(ops.or_zeros(x, w)) for x in (g, response))
        weights, offsets = self.weights(clusters), spectrum.centred(w)
        is_probed = clusters.any(as_row(ops.not_equal(weights, 0)))
        slope = clusters.total(weights * response)
        steepest = clusters.total(ops.absolute(weights)) * clusters.total(ops.absolute(response))
        root_eps = np.finfo(w.dtype).eps ** 0.5
        allowed = (largest_size(g) + steepest * ops.absolute(offsets)) * root_eps
        allowed = allowed + steepest * ops.absolute(w) * relative_tolerance(w.dtype)
        uneven = ops.greater(ops.absolute(spectrum.centred(g) - slope * offsets), allowed)
        slope = ops.where(is_probed, ops.where(clusters.any(as_row(uneven)), np.nan, slope), 0)
        return spectrum.block_transpose(self.coupling * as_row(slope))


def _last_order(spectrum: Spectrum, x: Value, w: Value, change: Value) -> Value:
    """`x`, which a probe went into, with no derivative in the matrix or in its change."""
    sizes = ops.reduce_sum(change, axes=tuple(range(w.ndim - 1, change.ndim)))
    return with_nan_slope(x, w + ops.reshape(sizes, shape=(*sizes.shape, 1)), spectrum.tied)


# The derivative of the channel between the two ops is a packed probe. In reverse mode it has two
# more rows: the gradient in the values, and the probe's length.
def _values_and_channel(a: Value, w: Value, *constants: Value, kind: str) -> list[Value]:
    spectrum = Factors.kinds[kind]
    assert issubclass(spectrum, Spectrum)
    shape = (*w.shape[:-1], spectrum.block_rows(*constants) + 3, w.shape[-1])
    return [w, ops.full(shape, 0, constants[1].dtype)]


def _values_jvp(
    tangents: Sequence[OrZero], a: Value, w: Value, *constants: Value, kind: str
) -> JvpResults:
    spectrum, (da, dw, *_) = _spectrum(kind, constants), tangents
    outs, probe = probed_values(a, w, *constants, kind=kind), _Probe.along(spectrum, da)
    channel = _stacked(probe.packed(), ops.zeros(w), ops.zeros(w))
    return outs, [_last_order(spectrum, dw + probe.shift, w, da), channel]


def _values_vjp(
    needed: Sequence[int], a: Value, w: Value, *constants: Value, kind: str
) -> VjpResults:
    def pullback(gs: Sequence[Cotangent]) -> list[Cotangent]:
        response, channel = gs
        if channel is None:
            return [None, response, *[None] * len(constants)]
        spectrum, response = _spectrum(kind, constants), dense(response)
        packed, g, length = _unstacked(ops.stop_gradient(dense(channel)), 2)
        # Several gradients from one factorisation send their probes down one channel, and the
        # responses add up too. That is a measurement only if the probes were parallel.
        parallel = ops.absolute(length) * (1 - relative_tolerance(w.dtype))
        mixed = ops.less(_lengths(spectrum.clusters, packed), parallel)
        probe = _Probe.unpacked(spectrum, ops.where(as_row(mixed), np.nan, packed))
        curvature = probe.curvature(spectrum, ops.astype(g, w.dtype), response)
        return [curvature, response, *[None] * len(constants)]

    return probed_values(a, w, *constants, kind=kind), pullback


# (a, w, *constants): w, and the channel to `probed_gradient`.
probed_values = derivative_carrier("probed_values", _values_and_channel, _values_jvp, _values_vjp)


def _gradient_jvp(
    tangents: Sequence[OrZero], gradient: Value, g: Value, *others: Value, kind: str
) -> JvpResults:
    (_, _, *constants), (moved, response, channel, *_) = others, tangents
    if channel is not None:
        spectrum = _spectrum(kind, constants)
        probe = _Probe.unpacked(spectrum, _unstacked(channel, 2)[0])
        moved = add_terms([moved, probe.curvature(spectrum, g, response)])
    return probed_gradient(gradient, g, *others, kind=kind), [moved]


def _gradient_vjp(
    needed: Sequence[int], gradient: Value, g: Value, *others: Value, kind: str
) -> VjpResults:
    _, w, *constants = others

    def pullback(gs: Sequence[Cotangent]) -> list[Cotangent]:
        shares = [gs[0], *[None] * (1 + len(others))]
        if needed[2]:
            spectrum = _spectrum(kind, constants)
            shares[0] = change = dense(gs[0])
            probe = _Probe.along(spectrum, change)
            length = _lengths(spectrum.clusters, packed := probe.packed())
            shares[1] = _last_order(spectrum, probe.shift, w, change)
            shares[2] = _stacked(packed, ops.where(ops.greater(length, 0), g, 0), length)
        return shares

    return probed_gradient(gradient, g, *others, kind=kind), pullback


# (gradient, g, channel, w, *constants): the gradient in the matrix, where g is that in the values.
probed_gradient = derivative_carrier(
    "probed_gradient", lambda gradient, *others, kind: [gradient], _gradient_jvp, _gradient_vjp
)


def _tangent_jvp(
    tangents: Sequence[OrZero], a: Value, w: Value, dw: Value, *others: Value, kind: str
) -> JvpResults:
    (packed, *constants), (da, moved, second, *_) = others, tangents
    if da is not None:
        spectrum = _spectrum(kind, constants)
        probe, clusters = _Probe.unpacked(spectrum, packed), spectrum.clusters
        overlap = ops.astype(clusters.total(sum_rows(probe.coupling * spectrum.block(da))), w.dtype)
        moved = _last_order(spectrum, moved + probe.weights(clusters) * overlap, w, dw)
    return probed_tangent(a, w, dw, *others, kind=kind), [moved, second]


def _tangent_vjp(
    needed: Sequence[int], a: Value, w: Value, dw: Value, *others: Value, kind: str
) -> VjpResults:
    packed, *constants = others

    def pullback(gs: Sequence[Cotangent]) -> list[Cotangent]:
        spectrum, (response, g) = _spectrum(kind, constants), map(dense, gs)
        curvature = _Probe.unpacked(spectrum, packed).curvature(spectrum, g, response)
        if response is not None:
            response = _last_order(spectrum, response, w, dw)
        return [curvature, response, g, *[None] * len(others)]

    return probed_tangent(a, w, dw, *others, kind=kind), pullback


# (a, w, dw, packed probe, *constants): w and its tangent dw, which already has the probe's shift.
probed_tangent = derivative_carrier(
    "probed_tangent", lambda a, w, dw, *others, kind: [w, dw], _tangent_jvp, _tangent_vjp
)
