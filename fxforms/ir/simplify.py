"""Algebraic simplification that suits any target.

No rule here changes a NaN, an infinity or a derivative, nor the sign of a zero other than the zeros
that a gradient starts from. So `x * 0` and `x + 0.0` stay, and so does `z * 1` for complex `z`.
"""

import functools
import math

import numpy as np

from fxforms import ops
from fxforms.core.primitive import AnyPrimitive
from fxforms.core.types import DType
from fxforms.ir import rearrangements
from fxforms.ir.program import Const, Node, atom_key
from fxforms.ir.rearrangements import before_broadcast
from fxforms.ir.rewriter import Replacement, Rewriter, RuleSet, rule

# The right operand that changes nothing, and whether it may also be the left one.
_NEUTRAL: dict[AnyPrimitive, tuple[float, bool]] = {
    ops.add: (-0.0, True),
    ops.subtract: (0.0, False),
    ops.multiply: (1, True),
    ops.divide: (1, False),
    ops.power: (1, False),
    ops.bitwise_or: (0, True),
    ops.bitwise_xor: (0, True),
    ops.bitwise_and: (-1, True),
}


@functools.cache
def _neutral_bits(op: AnyPrimitive, dtype: DType) -> bytes:
    return np.array(_NEUTRAL[op][0]).astype(dtype).tobytes()


@rule(*_NEUTRAL)
def drop_neutral_operand(r: Rewriter, node: Node) -> Replacement:
    (x, y), (out,) = node.inputs, node.outputs
    commutes = _NEUTRAL[node.primitive][1]
    for kept, other in [(x, y), (y, x)][: 1 + commutes]:
        value = r.uniform(other)
        if value is None or out.dtype.kind == "c" or kept.dtype != out.dtype:
            continue
        if value.tobytes() == _neutral_bits(node.primitive, value.dtype):
            return r.broadcast(kept, out.shape)
    return None


@rule(ops.bitwise_and, ops.bitwise_or)
def settle_logic(r: Rewriter, node: Node) -> Replacement:
    (x, y), (out,) = node.inputs, node.outputs
    decisive = node.primitive is ops.bitwise_or
    if out.dtype.kind == "b" and any(r.uniform(atom) == decisive for atom in node.inputs):
        return r.full(out.type, decisive)
    return x if x is y else None


@rule(ops.bitwise_and)
def finite_is_not_infinite(r: Rewriter, node: Node) -> Replacement:
    """`(x == y) & isinf(x)`, a guard in derivative rules, is false if `y` is a finite number."""
    equal, infinite = r.source(node.inputs[0], ops.equal), r.source(node.inputs[1], ops.isinf)
    if equal and infinite and infinite.inputs[0] in equal.inputs:
        numbers = [r.uniform(atom) for atom in equal.inputs]
        if any(number is not None and np.isfinite(number) for number in numbers):
            return r.full(node.outputs[0].type, False)
    return None


@rule(ops.where)
def settle_choice(r: Rewriter, node: Node) -> Replacement:
    (condition, x, y), (out,) = node.inputs, node.outputs
    if (known := r.uniform(condition)) is not None or atom_key(x) == atom_key(y):
        return r.broadcast(x if known else y, out.shape)
    if inverted := r.source(condition, ops.invert):
        return r.emit(ops.where, inverted.inputs[0], y, x)
    if (inner := r.source(x, ops.where)) and inner.inputs[0] is condition:
        return r.broadcast(r.emit(ops.where, condition, inner.inputs[1], y), out.shape)
    return None


@rule(ops.negative, ops.invert, ops.conjugate)
def cancel_involution(r: Rewriter, node: Node) -> Replacement:
    inner = r.source(node.inputs[0], node.primitive)
    return inner.inputs[0] if inner and inner.inputs[0].type == node.outputs[0].type else None


@rule(ops.multiply, ops.power)
def recognise_square(r: Rewriter, node: Node) -> Replacement:
    (x, y), (out,) = node.inputs, node.outputs
    if out.dtype.kind in "fiu" and (
        x is y if node.primitive is ops.multiply else r.uniform(y) == 2
    ):
        return r.broadcast(r.emit(ops.square, x), out.shape)
    return None


@rule(ops.divide)
def multiply_by_exact_reciprocal(r: Rewriter, node: Node) -> Replacement:
    (x, y), (out,) = node.inputs, node.outputs
    divisor = r.uniform(y)
    if divisor is None or x.dtype.kind != "f" or abs(math.frexp(divisor)[0]) != 0.5:
        return None
    with np.errstate(all="ignore"):
        reciprocal = np.reciprocal(divisor)
        if reciprocal * divisor != 1 or divisor != float(divisor):
            return None
    if abs(reciprocal) < np.finfo(reciprocal.dtype).smallest_normal:
        return None  # a thread that flushes subnormal numbers would take it for zero
    return r.broadcast(r.emit(ops.multiply, x, Const(reciprocal)), out.shape)


def _holds_exactly(narrow: DType, wide: DType) -> bool:
    # Not `np.can_cast`, which calls int64 to float64 safe.
    same_kind = narrow.kind == wide.kind and narrow.itemsize <= wide.itemsize
    return same_kind or narrow.kind == "b"


@rule(ops.cast)
def merge_casts(r: Rewriter, node: Node) -> Replacement:
    (x,), dtype = node.inputs, node.params["dtype"]
    inner = r.source(x, ops.cast)
    if inner and _holds_exactly(inner.inputs[0].dtype, x.dtype):
        return r.cast(inner.inputs[0], dtype)
    return x if x.dtype == dtype else None


@rule(ops.reduce_any, ops.reduce_all)
def merge_reductions(r: Rewriter, node: Node) -> Replacement:
    """Not sums, which in another order may overflow where they did not, or the reverse."""
    (x,), axes = node.inputs, node.params["axes"]
    inner = r.source(x, node.primitive)
    if inner is None or r.is_shared(x):
        return None
    remaining = [i for i in range(len(inner.inputs[0].shape)) if i not in inner.params["axes"]]
    merged = sorted([*inner.params["axes"], *(remaining[axis] for axis in axes)])
    return r.emit(node.primitive, *inner.inputs, axes=tuple(merged))


@rule(
    ops.reduce_sum, ops.reduce_prod, ops.reduce_max, ops.reduce_min, ops.reduce_any, ops.reduce_all
)
def reduce_before_broadcasting(r: Rewriter, node: Node) -> Replacement:
    (x,), axes = node.inputs, node.params["axes"]
    small = before_broadcast(r, x)
    if small is None or any(small.shape[axis] != x.shape[axis] for axis in axes):
        return None
    return r.broadcast(r.emit(node.primitive, small, axes=axes), node.outputs[0].shape)


@rule(ops.contract)
def contract_before_rearranging(r: Rewriter, node: Node) -> Replacement:
    """Take a transpose into the subscripts, and work only once on what a broadcast repeats."""
    *labels, out = ops.parse_subscripts(node.params["subscripts"])
    for side, (operand, own) in enumerate(zip(node.inputs, labels, strict=True)):
        other, others = node.inputs[1 - side], labels[1 - side]
        if moved := r.source(operand, ops.transpose):
            new = moved.inputs[0]
            kept = "".join(own[axis] for axis in ops.inverse_permutation(moved.params["axes"]))
        elif (small := before_broadcast(r, operand)) is not None:
            sizes = zip(own, small.shape, operand.shape, strict=True)
            repeated = {label for label, n, full in sizes if n < full and label in out}
            if not repeated:
                continue
            axes = [axis for axis, label in enumerate(own) if label not in repeated]
            new = r.reshape(small, [small.shape[axis] for axis in axes])
            new = r.broadcast(new, tuple(operand.shape[axis] for axis in axes))
            kept = "".join(own[axis] for axis in axes)
        else:
            continue
        found = "".join(label for label in out if label in kept + others)
        if side == 0:
            product = r.contract(new, other, kept, others, found)
        else:
            product = r.contract(other, new, others, kept, found)
        shape = node.outputs[0].shape
        spread = [n if label in found else 1 for label, n in zip(out, shape, strict=True)]
        return r.broadcast(r.reshape(product, spread), shape)
    return None


@rule(ops.transpose)
def contract_in_the_order_wanted(r: Rewriter, node: Node) -> Replacement:
    inner = r.source(node.inputs[0], ops.contract)
    if inner is None or r.is_shared(node.inputs[0]):
        return None
    left, right, out = ops.parse_subscripts(inner.params["subscripts"])
    wanted = "".join(out[axis] for axis in node.params["axes"])
    if wanted[-1] in left and wanted[-1] in right:
        return None  # a stack of products is best written one product after another
    return r.contract(inner.inputs[0], inner.inputs[1], left, right, wanted)


RULES = (
    *rearrangements.RULES,
    drop_neutral_operand,
    settle_logic,
    finite_is_not_infinite,
    settle_choice,
    cancel_involution,
    recognise_square,
    multiply_by_exact_reciprocal,
    merge_casts,
    merge_reductions,
    reduce_before_broadcasting,
    contract_before_rearranging,
    contract_in_the_order_wanted,
)
simplify = RuleSet(*RULES)
