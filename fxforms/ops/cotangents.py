"""Cotangents that keep their structure. Zero is `None`, and the dense form is a plain value."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fxforms import ops
from fxforms.core.primitive import Pullback
from fxforms.core.types import ArrayType, DType, Shape, Value, type_of
from fxforms.ops.families import add_into

Cotangent: TypeAlias = Any

_WORTH_REUSING_BYTES = 1 << 16  # a sum this large takes further terms in place


class Masked(NamedTuple):
    """`where(mask, value, 0)`, left unevaluated so that NaN outside the mask never counts."""

    mask: Value  # broadcasts to the shape of value
    value: Value
    clean: bool = False  # value is already zero outside the mask

    def dense(self) -> Value:
        return self.value if self.clean else ops.where(self.mask, self.value, 0)

    def through_elementwise(self, pullback: Pullback) -> Masked | None:
        with np.errstate(all="ignore"):
            share = pullback(self.value)
        if isinstance(share, Masked):
            return Masked(self.mask & share.mask, share.value)
        if share is self.value:
            return self
        return None if share is None else Masked(self.mask, share)

    def through_rearrangement(self, pullback: Pullback) -> Masked:
        mask = self.mask
        if mask.shape:
            mask = pullback(ops.broadcast_to(mask, self.value.shape))
        return Masked(mask, pullback(self.value), self.clean)


class Buffer:
    """A sum of mostly small parts, added into one array so that each costs only its own size.

    A part is a function `(array, donate) -> array`. Parts wait until there is an array to add them
    to, or until they take as much room as one.
    """

    __slots__ = ("array", "owned", "parts", "type", "waiting")

    def __init__(self, type: ArrayType, array: Value = None, owned: bool = False) -> None:
        self.type = type
        self.array = array
        self.owned = owned  # nothing else holds the array, so it may be donated
        self.parts: list[Callable[[Value, bool], Value]] = []
        self.waiting = 0

    @classmethod
    def of_part(cls, type: ArrayType, size: int, part: Callable[[Value, bool], Value]) -> Buffer:
        buffer = cls(type)
        buffer.parts.append(part)
        buffer.waiting = size
        return buffer

    def absorb(self, other: Cotangent) -> Buffer:
        if not isinstance(other, Buffer):
            other = Buffer(self.type, dense(other))
        if self.array is None:
            self.array, self.owned = other.array, other.owned
        elif other.array is not None:
            total = (add_into if self.owned else operator.add)(self.array, other.array)
            self.array, self.owned = total, type(total) is np.ndarray
        self.parts += other.parts
        self.waiting += other.waiting
        if self.array is not None or self.waiting > self.type.size:
            self.dense()
        return self

    def dense(self) -> Value:
        if self.array is None:
            self.array = ops.zeros(self.type)
        for part in self.parts:
            self.array, self.owned = part(self.array, self.owned), True
        self.parts, self.waiting = [], 0
        return self.array


STRUCTURED = frozenset({Masked, Buffer})


def dense(cotangent: Cotangent) -> Value:
    """`cotangent` as a plain value. Zero stays `None`."""
    return cotangent.dense() if type(cotangent) in STRUCTURED else cotangent


def accumulate(total: Cotangent, share: Cotangent) -> Cotangent:
    """The sum of two cotangents of one type. It may reuse either."""
    if type(total) not in STRUCTURED and type(share) not in STRUCTURED:
        total = total + share
        is_large = type(total) is np.ndarray and total.nbytes >= _WORTH_REUSING_BYTES
        return Buffer(type_of(total), total, owned=True) if is_large else total
    if isinstance(total, Buffer):
        return total.absorb(share)
    if isinstance(share, Buffer):
        return share.absorb(total)
    if isinstance(total, Masked) and isinstance(share, Masked):
        return Masked(total.mask | share.mask, total.dense() + share.dense(), clean=True)
    return dense(total) + dense(share)


def fit(cotangent: Cotangent, shape: Shape, dtype: DType) -> Cotangent:
    """Undo broadcasting and promotion: `cotangent` for an operand of this shape and dtype."""
    if isinstance(cotangent, Buffer):
        return cotangent
    if not isinstance(cotangent, Masked):
        return ops.astype(ops.sum_to_size(cotangent, shape), dtype)
    mask, value, clean = cotangent
    if value.shape != shape:
        value, clean = cotangent.dense(), True
        trailing = zip(mask.shape[::-1], shape[::-1], strict=False)
        mask = ops.sum_to_size(mask, tuple(n if m == n else 1 for m, n in trailing)[::-1])
    return Masked(mask, fit(value, shape, dtype), clean)
