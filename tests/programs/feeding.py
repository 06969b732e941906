"""Turning one row's result into an operand that another row accepts.

Each function here looks at example values, and gives a function that also works on tensors.
"""

import math

import numpy as np

from tests.programs.arrays import pick

_LARGEST_TYPICAL = 30


def with_rank(rng, shape, rank):
    """`shape`, with axes of size 1 put in or neighbouring axes merged until it has that rank."""
    shape = list(shape)
    while len(shape) < rank:
        shape.insert(rng.integers(len(shape) + 1), 1)
    while len(shape) > max(rank, 1):
        axis = rng.integers(len(shape) - 1)
        shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
    return tuple(shape)


def _part(rng, size, wanted):
    """A slice of so many of `size` positions, which may be spaced or reversed."""
    if size <= wanted or not wanted:
        return slice(wanted)
    step = min(pick(rng, [1, 1, 2, 5]), size // wanted)
    start = int(rng.integers(size - (wanted - 1) * step))
    last = start + (wanted - 1) * step
    if rng.random() < 0.25:
        return slice(last, start - 1 if start else None, -step)
    return slice(start, last + 1, step)


def resizing(rng, ranked, wanted):
    """Gives an array the shape `ranked`, and then slices, repeats and broadcasts it to `wanted`."""
    if not wanted:
        position = int(rng.integers(math.prod(ranked)))
        return lambda x: np.reshape(x, -1)[position]
    key = tuple(_part(rng, *sizes) for sizes in zip(ranked, wanted, strict=True))

    def resize(x):
        x = np.reshape(x, ranked)[key]
        for axis, (size, full) in enumerate(zip(ranked, wanted, strict=True)):
            if 1 < size < full:
                x = np.take(x, np.arange(full) % size, axis)
        return x if x.shape == wanted else np.broadcast_to(x, wanted)

    return resize


def is_typical(x):
    """Whether `x` could have been drawn at random: of modest size, with no zero and few ties."""
    if x.dtype.kind not in "fc" or not x.size:
        return False
    sizes, some = np.abs(x), np.ravel(x)[:100]
    modest = sizes.min() > 0 and 0.05 < sizes.max() < _LARGEST_TYPICAL
    return bool(modest and len(np.unique(some)) == len(some) and np.any(x != np.round(x)))


def _as_real(x, dtype):
    return (x.real + x.imag if x.dtype.kind == "c" else x).astype(np.finfo(dtype).dtype)


def squashing(example, dtype):
    """Maps values like `example` smoothly to real ones between -1 and 1."""
    scale = 1 / float(np.fmax.reduce(np.abs(example.astype(complex)), None, initial=1))
    wide = np.promote_types(dtype, np.float32)
    return lambda x: _as_real(np.tanh(_as_real(x, wide) * scale), dtype)


def splitting(example):
    """Maps values like `example` to booleans, by a threshold that no round number lies on."""
    reals = np.nan_to_num(np.real(example).astype(float))
    threshold = float(reals.mean() + 0.137 * reals.std() + 0.0123) if reals.size else 0.0
    return lambda x: x if x.dtype == bool else np.real(x) > threshold


def into_domain(example, arg, dtype):
    """How many spare draws of `arg` it takes to make `example` an operand, and how it is done."""
    low, high = arg.bounds or (None, None)
    if dtype.kind not in "fc":
        split = splitting(example)
        if not arg.bounds:
            return 2, lambda x, first, second: np.where(np.sum(split(x)) % 2, first, second)
        if dtype.kind == "b":
            return 0, split
        if example.dtype.kind in "iu" and 0 < high - low < 100:
            return 0, lambda x: (x.astype(np.int64) % (high - low) + low).astype(dtype)
        return 2, lambda x, first, second: np.where(split(x), first, second)
    squash, typical = squashing(example, dtype), is_typical(example)
    if not arg.bounds:
        # Its elements are related in some way. A small change keeps that, and `fmax` drops NaN.
        return 1, lambda x, spare: spare + 0.01 * np.fmax(squash(x), -2)
    if math.isinf(high):
        if typical and example.dtype.kind == dtype.kind:
            return 0, lambda x: x.astype(dtype, copy=False)
        return 1, lambda x, spare: spare + squash(x)
    middle, radius = (low + high) / 2, (high - low) / 2
    if typical:
        return 0, lambda x: middle + radius * squash(x)
    return 1, lambda x, spare: (spare + (middle + radius * squash(x))) / 2
