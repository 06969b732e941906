"""What the factorisations share: their rules, and what counts as a use of a factor."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

from fxforms import ops
from fxforms.core.masking import USES
from fxforms.core.primitive import (
    Batch,
    BatchResults,
    Effect,
    JvpResults,
    MultiInferRule,
    MultiJvpRule,
    MultiPrimitive,
    MultiRule,
    MultiVjpRule,
)
from fxforms.core.types import ArrayType, Params, Value, type_of
from fxforms.ops.cotangents import Cotangent, OrZero, VjpResults, dense, support
from fxforms.ops.families import all_with_batch
from fxforms.ops.linalg.higher_order import may_be_differentiated, may_hold, with_nan_slope
from fxforms.ops.linalg.matrices import only_where_read

Transpose: TypeAlias = Callable[[Sequence[OrZero]], Value]


class Factors:
    """The factors of each matrix in the stack `a`, and their derivatives.

    These are finite everywhere. Where the matrix does not determine a factor, as with the vectors
    of a repeated value, they are those of one smooth choice of it, and `undefined` says so.

    `constants` are the factors as LAPACK gave them. `factors` are the same values, with the
    derivatives of that smooth choice for transforms further out.
    """

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type["Factors"]]] = {}

    def __init_subclass__(cls, kind: str = "") -> None:
        if kind:
            cls.kind = kind
            Factors.kinds[kind] = cls

    def __init__(self, a: Value, constants: Sequence[Value], **options: bool) -> None:
        self.a, self.constants, self.options = a, constants, options
        self.is_moving = may_be_differentiated(a)  # so second derivatives may be needed
        self.factors = self.differentiable() if self.is_moving else constants

    @classmethod
    def constants_from(cls, a: Value, factors: Sequence[Value], **options: bool) -> Sequence[Value]:
        """The factors of a constant matrix, then whatever else the derivatives need to know."""
        return factors

    def differentiable(self) -> Sequence[Value]:
        return known_factors(self.a, *self.constants, kind=self.kind, **self.options)

    def pushforward(self, da: Value, wanted: int) -> list[OrZero]:
        """The tangents of the first `wanted` factors."""
        raise NotImplementedError

    def adjoint(self, gs: Sequence[OrZero]) -> Value:
        """The conjugate transpose of `pushforward`, as in the literature. `None` is zero."""
        raise NotImplementedError

    def undefined(self, position: int) -> Value | None:
        """Which entries of one factor have no derivative."""
        return None

    def first_order_only(self) -> Value | None:
        """Which entries of the first factor have a first derivative, but no second."""
        return None

    def transpose(self, gs: Sequence[OrZero]) -> Value:
        conjugates = [None if g is None else ops.conj(g) for g in gs]
        return ops.conj(self.adjoint(conjugates + [None] * (len(self.constants) - len(gs))))

    def forward(self, da: Value, wanted: int) -> tuple[Sequence[Value], list[OrZero]]:
        """The first `wanted` results and their tangents."""
        return self.factors[:wanted], self.pushforward(da, wanted)

    def reverse(self) -> tuple[Sequence[Value], Transpose]:
        """The results, and the function from their dense cotangents to that of `a`."""
        return self.factors, self.transpose


def batch_as_stack(
    primitive: MultiPrimitive, batch: Batch, *args: Value, **params: Any
) -> BatchResults:
    outs = primitive(*all_with_batch(batch, args), **params)
    return outs, [True] * len(outs)


def derivative_carrier(
    name: str, values: MultiRule, jvp: MultiJvpRule, vjp: MultiVjpRule, cause: str
) -> MultiPrimitive:
    """An op on stacks that computes nothing: `values` picks its results from its operands."""

    def infer(*types: ArrayType, **params: Any) -> list[ArrayType]:
        return [type_of(out) for out in values(*map(ops.zeros, types), **params)]

    primitive: MultiPrimitive = MultiPrimitive(
        name,
        values,
        infer,
        lambda batch, *args, **params: batch_as_stack(primitive, batch, *args, **params),
        jvp,
        vjp,
        decompose=values,
        masking=USES,
        decompose_drops_derivatives=True,
        nan_cause=cause,
        effects=Effect.CAN_FAIL,
    )
    return primitive


def _known_jvp(
    tangents: Sequence[Value], a: Value, *constants: Value, kind: str, **options: bool
) -> JvpResults:
    factors = Factors.kinds[kind](a, constants, **options)
    moved = factors.pushforward(tangents[0], len(constants))
    return factors.factors, moved + [None] * (len(constants) - len(moved))


def _known_vjp(
    needed: Sequence[int], a: Value, *constants: Value, kind: str, **options: bool
) -> VjpResults:
    factors = Factors.kinds[kind](a, constants, **options)

    def pullback(gs: Sequence[Cotangent]) -> list[Cotangent]:
        gradient = factors.transpose([*map(dense, gs)])
        return [only_where_read(gs, a.ndim - 2, gradient), *[None] * len(constants)]

    return factors.factors, pullback


# (a, *constants): the constants, with the derivatives that factors of this `kind` have.
known_factors = derivative_carrier(
    "known_factors", lambda a, *constants, **params: list(constants), _known_jvp, _known_vjp, ""
)


def _with_nans(
    factors: Factors, position: int, x: Value | None, read: Value | None = None
) -> Value | None:
    """The tangent or cotangent of one factor, with NaN for derivatives that do not exist."""
    if x is None:
        return None

    def where_read(mask: Value) -> Value:
        return mask if read is None else mask & read

    if position == 0 and factors.is_moving and (fragile := factors.first_order_only()) is not None:
        x = with_nan_slope(x, factors.factors[0], where_read(fragile))
    undefined = factors.undefined(position)
    if undefined is None or not may_hold(undefined):
        return x
    return ops.where(where_read(undefined), x * float("nan"), x)


def factorisation(
    name: str,
    impl: MultiRule,
    infer: MultiInferRule,
    kind: type[Factors],
    nan_cause: str = "",
    **all_factors: bool,
) -> MultiPrimitive:
    """An op that gives several factors of each matrix in one stack.

    Its derivatives need those that it gives with the parameters `all_factors`. An entry that has no
    derivative has a tangent of NaN, and makes the gradient NaN if it was read. A cotangent of zero
    does not show that it was not: `u * w` reads a column of `u` even where `w` is 0.
    """

    def factorise(a: Value, params: Params) -> tuple[Factors, int]:
        fixed = ops.stop_gradient(a)
        factors = primitive(fixed, **{**params, **all_factors})
        options = {key: value for key, value in params.items() if key not in all_factors}
        constants = kind.constants_from(fixed, factors, **options)
        return kind(a, constants, **options), len(infer(a, **params))

    def jvp(tangents: Sequence[Value], a: Value, **params: Any) -> JvpResults:
        if not a.size:
            empty = primitive(a, **params)
            return empty, [None] * len(empty)
        factors, wanted = factorise(a, params)
        outs, moved = factors.forward(tangents[0], wanted)
        return outs, [_with_nans(factors, position, x) for position, x in enumerate(moved)]

    def vjp(needed: Sequence[int], a: Value, **params: Any) -> VjpResults:
        if not a.size:
            return primitive(a, **params), lambda gs: [None]
        factors, wanted = factorise(a, params)
        outs, transpose = factors.reverse()

        def pullback(gs: Sequence[Cotangent]) -> list[Cotangent]:
            gradient = transpose(
                [_with_nans(factors, i, dense(g), support(g)) for i, g in enumerate(gs)]
            )
            return [only_where_read(gs, a.ndim - 2, gradient)]

        return outs[:wanted], pullback

    primitive: MultiPrimitive = MultiPrimitive(
        name,
        impl,
        infer,
        lambda batch, a, **params: batch_as_stack(primitive, batch, a, **params),
        jvp,
        vjp,
        masking=USES,
        nan_cause=nan_cause,
        effects=Effect.CAN_FAIL,
    )
    return primitive
