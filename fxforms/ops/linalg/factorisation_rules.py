"""What the factorisations share: their rules, and what counts as a use of a factor."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from fxforms import ops
from fxforms.core.errors import UnsupportedError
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
from fxforms.ops.checks import check
from fxforms.ops.cotangents import Cotangent, OrZero, VjpResults, dense, support
from fxforms.ops.families import all_with_batch
from fxforms.ops.linalg.higher_order import (
    NEAR_REPEATS,
    may_be_differentiated,
    may_hold,
    with_nan_slope,
)
from fxforms.ops.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    join_columns,
    only_where_read,
    product,
    split_columns,
    sum_rows,
    transposed,
)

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


def _on_stacks(name: str, impl: MultiRule, infer: MultiInferRule, **fields: Any) -> MultiPrimitive:
    """An op with several results for each matrix, for which a batch is just a longer stack."""

    def batch(batch: Batch, *args: Value, **params: Any) -> BatchResults:
        outs = primitive(*all_with_batch(batch, args), **params)
        return outs, [True] * len(outs)

    primitive = MultiPrimitive(
        name, impl, infer, batch, masking=USES, effects=Effect.CAN_FAIL, **fields
    )
    return primitive


def derivative_carrier(
    name: str, values: MultiRule, jvp: MultiJvpRule, vjp: MultiVjpRule, cause: str = NEAR_REPEATS
) -> MultiPrimitive:
    """An op on stacks that computes nothing: `values` picks its results from its operands."""

    def infer(*types: ArrayType, **params: Any) -> list[ArrayType]:
        return [type_of(out) for out in values(*map(ops.zeros, types), **params)]

    fields = {"decompose": values, "decompose_drops_derivatives": True, "nan_cause": cause}
    return _on_stacks(name, values, infer, jvp=jvp, vjp=vjp, **fields)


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

    primitive = _on_stacks(name, impl, infer, jvp=jvp, vjp=vjp, nan_cause=nan_cause)
    return primitive


_ARBITRARY_BASIS = (
    "the result depends on the columns that svd(full_matrices=True) or qr(mode='complete') adds to "
    "make a factor square. They are an arbitrary basis and have no derivative. Use "
    "full_matrices=False or mode='reduced'; the projector onto them is I - Q @ Q.conj().T."
)


class Basis:
    """The tall factor of `qr` or `svd`, parted from the columns that `complete` adds to it.

    Those are any basis of what the others leave out, so they have no derivative unless there is
    just one, and it is real.
    """

    def __init__(self, columns: Value, count: int) -> None:
        complete = columns.shape[-1] > count
        parts: Sequence[Any] = split_columns(columns, count) if complete else (columns, None)
        self.thin: Value = parts[0]
        self._added: Value | None = parts[1]
        self._unique = columns.shape[-1] == count + 1 and columns.dtype.kind == "f"

    def complete_mask(self, thin: Value, added: Value) -> Value:
        """A row of flags for all columns, from those of the thin ones and one for the added."""
        if self._added is None:
            return as_row(thin)
        shape = (*thin.shape[:-1], self._added.shape[-1])
        return as_row(join_columns(thin, ops.broadcast_to(added, shape)))

    def complete_tangent(self, tangent: Value) -> Value:
        if self._added is None:
            return tangent
        if self._unique:
            turn = -product(self.thin, product(adjoint(tangent), self._added))
            return join_columns(tangent, turn)
        return join_columns(tangent, ops.full(self._added.shape, np.nan, tangent.dtype))

    def thin_cotangent(self, g: Value) -> Value:
        if self._added is None:
            return g
        g, to_added = split_columns(g, self.thin.shape[-1])
        if self._unique:
            return g - product(self._added, product(adjoint(to_added), self.thin))
        unused = ops.equal(to_added, 0)
        zeros = check(to_added, unused, error=UnsupportedError, message=_ARBITRARY_BASIS)
        # A second derivative must see these zeros too, since theirs may not be zero.
        return g + as_column(sum_rows(transposed(zeros)))
