"""Structured cotangents as flat lists of values, so that they can enter and leave a program."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fxforms import ops
from fxforms.core.types import ArrayType, Shape, Value
from fxforms.ops.cotangents import Cotangent, Masked, dense, settled

_BOOL = np.dtype(bool)


class Form(NamedTuple):
    """What is static about a cotangent that is not zero."""

    mask: Shape | None = None
    clean: bool = True


Layout: TypeAlias = tuple[Form | None, ...]
DENSE = Form()


def layout_of(cotangents: Sequence[Cotangent]) -> Layout:
    return tuple(
        Form(g.mask.shape, g.clean) if isinstance(g, Masked) else None if g is None else DENSE
        for g in map(settled, cotangents)
    )


def join(first: Form | None, second: Form | None) -> Form | None:
    """A form that can hold a cotangent of either form. Zero is a mask that is all false."""
    if first == second:
        return first
    return Form(np.broadcast_shapes(*((form and form.mask) or () for form in (first, second))))


def row_form(form: Form | None, ndim: int) -> Form | None:
    """The form of one row of a cotangent that has `ndim` axes."""
    if form is None or form.mask is None:
        return form
    return Form(_padded(form.mask, ndim)[1:], form.clean)


def stacked_form(form: Form | None, length: int) -> Form | None:
    """The form of `length` rows. That of a row must come from `row_form`."""
    return form if form is None or form.mask is None else Form((length, *form.mask), form.clean)


def _padded(shape: Shape, ndim: int) -> Shape:
    return (1,) * (ndim - len(shape)) + shape


def flat_types(layout: Layout, types: Sequence[ArrayType]) -> list[ArrayType]:
    flat = []
    for form, type in zip(layout, types, strict=True):
        if form is not None:
            flat += [type] if form.mask is None else [ArrayType(form.mask, _BOOL), type]
    return flat


def pack(
    cotangents: Sequence[Cotangent], layout: Layout, types: Sequence[ArrayType]
) -> list[Value]:
    """The values that stand for `cotangents`. A mask that its form cannot hold is applied."""
    flat = []
    for g, form, type in zip(map(settled, cotangents), layout, types, strict=True):
        if form is None:
            continue
        if form.mask is not None:
            fits = isinstance(g, Masked) and ops.broadcasts_to(g.mask.shape, form.mask)
            mask = g.mask if fits else np.bool_(g is not None)
            flat.append(ops.broadcast_to(mask, form.mask))
        unevaluated = isinstance(g, Masked) and not form.clean
        flat.append(g.value if unevaluated else ops.or_zeros(dense(g), type))
    return flat


def unpack(values: Iterator[Value], layout: Layout) -> list[Cotangent]:
    """The cotangents at the front of `values`, which is advanced past them."""

    def take(form: Form) -> Cotangent:
        return next(values) if form.mask is None else Masked(next(values), next(values), form.clean)

    return [None if form is None else take(form) for form in layout]
