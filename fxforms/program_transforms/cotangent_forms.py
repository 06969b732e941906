"""Structured cotangents as flat lists of values, so that they can enter and leave a program."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fxforms import ops
from fxforms.core.types import ArrayType, Shape, Value
from fxforms.ir.rearrangements import padded
from fxforms.ops.cotangents import BOOL, Cotangent, Masked, dense, settled

_BOOL = np.dtype(bool)


class CotangentForm(NamedTuple):
    """What is static about a cotangent that is not zero: its mask's shape, and `Masked.clean`."""

    mask: Shape | None = None
    clean: bool = True


Forms: TypeAlias = tuple[CotangentForm | None, ...]  # `None` is the form of zero
DENSE = CotangentForm()


def forms_of(cotangents: Sequence[Cotangent]) -> Forms:
    def form(g: Cotangent) -> CotangentForm:
        return CotangentForm(g.mask.shape, g.clean) if isinstance(g, Masked) else DENSE

    return tuple(None if g is None else form(g) for g in map(settled, cotangents))


def join_forms(first: CotangentForm | None, second: CotangentForm | None) -> CotangentForm | None:
    """A form that can hold a cotangent of either form. Zero is a mask that is all false."""
    if first == second:
        return first
    return CotangentForm(
        np.broadcast_shapes(*((form and form.mask) or () for form in (first, second)))
    )


def row_form(form: CotangentForm | None, ndim: int) -> CotangentForm | None:
    """The form of one row of a cotangent that has `ndim` axes."""
    if form is None or form.mask is None:
        return form
    return CotangentForm(padded(form.mask, ndim)[1:], form.clean)


def stacked_form(form: CotangentForm | None, length: int) -> CotangentForm | None:
    """The form of `length` rows. That of a row must come from `row_form`."""
    if form is None or form.mask is None:
        return form
    return CotangentForm((length, *form.mask), form.clean)


def flat_types(forms: Forms, types: Sequence[ArrayType]) -> list[ArrayType]:
    """The types of the values that `pack` gives."""
    flat = []
    for form, type in zip(forms, types, strict=True):
        if form is not None:
            flat += [type] if form.mask is None else [ArrayType(form.mask, _BOOL), type]
    return flat


def pack(cotangents: Sequence[Cotangent], forms: Forms, types: Sequence[ArrayType]) -> list[Value]:
    """The values that stand for `cotangents`. A mask that its form cannot hold is applied."""
    flat = []
    for g, form, type in zip(map(settled, cotangents), forms, types, strict=True):
        if form is None:
            continue
        if form.mask is not None:
            mask: Value = BOOL.type(g is not None)
            if isinstance(g, Masked) and ops.broadcasts_to(g.mask.shape, form.mask):
                mask = g.mask
            flat.append(ops.broadcast_to(mask, form.mask))
        value = g.value if isinstance(g, Masked) and not form.clean else dense(g)
        flat.append(ops.or_zeros(value, type))
    return flat


def unpack(values: Iterator[Value], forms: Forms) -> list[Cotangent]:
    """The cotangents at the front of `values`, which is advanced past them."""

    def take(form: CotangentForm) -> Cotangent:
        return next(values) if form.mask is None else Masked(next(values), next(values), form.clean)

    return [None if form is None else take(form) for form in forms]
