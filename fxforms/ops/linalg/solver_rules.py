"""What the ops that solve linear systems share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fxforms import ops
from fxforms.core.masking import USES
from fxforms.core.primitive import Batch, Effect, Primitive, Rule
from fxforms.core.types import Array, ArrayType, Value
from fxforms.ops.cotangents import OrZero
from fxforms.ops.families import add_terms, all_with_batch
from fxforms.ops.linalg.matrices import (
    masking_of_stacks,
    matrix_by_matrix,
    product,
    require_square,
    transposed,
)


def checked(routine: Callable[..., Array], check: bool, *stacks: Array) -> Array:
    """`routine(*stacks)`, shaped like the last. Unless `check`, a matrix that fails gives NaN."""
    try:
        return routine(*stacks)
    except np.linalg.LinAlgError:
        if check:
            raise
    if stacks[0].ndim == 2:
        return np.full_like(stacks[-1], np.nan)
    return np.stack([checked(routine, check, *parts) for parts in zip(*stacks, strict=True)])


def linear_solve(
    name: str, impl: Rule, entries_read: Rule, decompose: Rule | None = None
) -> Primitive:
    """An op `(a, b, transpose, check)` that solves a x = b, or aᵀ x = b, for equal stacks.

    `entries_read(a)` puts zeros in the place of the entries that the op ignores.
    """

    def infer(a: ArrayType, b: ArrayType, **params: Any) -> ArrayType:
        if (require_square(a).shape[:-1], a.dtype) != (b.shape[:-1], b.dtype):
            raise ValueError(f"{name}: matrices of {a} do not fit right-hand sides of {b}")
        return b

    def batch(batch: Batch, a: Value, b: Value, **params: Any) -> Value:
        if batch.mapped[0]:
            return primitive(*all_with_batch(batch, (a, b)), **params)
        # The samples become more columns, so that the matrix is factored once.
        moved = ops.moveaxis(b, 0, -1)
        columns = ops.reshape(moved, shape=(*b.shape[1:-1], b.shape[-1] * batch.size))
        return ops.moveaxis(ops.reshape(primitive(a, columns, **params), shape=moved.shape), -1, 0)

    def jvp(
        tangents: Sequence[OrZero],
        x: Value,
        a: Value,
        b: Value,
        *,
        transpose: bool,
        check: bool,
        **params: Any,
    ) -> Value:
        da, db = tangents
        if da is not None:
            da = entries_read(da, **params)
            db = add_terms([db, -product(transposed(da) if transpose else da, x)])
        return primitive(a, db, transpose=transpose, check=False, **params)

    def vjp(
        position: int, x: Value, a: Value, b: Value, *, transpose: bool, check: bool, **params: Any
    ) -> Callable[[Value], Value]:
        def to_b(g: Value) -> Value:
            return primitive(a, g, transpose=not transpose, check=False, **params)

        def to_a(g: Value) -> Value:
            left, right = (x, -to_b(g)) if transpose else (-to_b(g), x)
            return entries_read(product(left, transposed(right)), **params)

        return to_b if position else to_a

    primitive = Primitive(
        name,
        impl,
        infer,
        batch,
        jvp,
        matrix_by_matrix(vjp),
        decompose,
        masking=USES,
        refine_masking=masking_of_stacks,
        effects=Effect.CAN_FAIL,
    )
    return primitive
