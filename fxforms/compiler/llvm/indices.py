"""Arithmetic and loops on indices. What is known while compiling costs no instruction."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeAlias

from fxforms.compiler.llvm.builder import Function, Reg, i64
from fxforms.core.types import Shape

Index: TypeAlias = int | Reg


def plus(f: Function, x: Index, y: Index) -> Index:
    if isinstance(x, int) and isinstance(y, int):
        return x + y
    return y if x == 0 else x if y == 0 else f.binary("add", i64(x), i64(y))


def minus(f: Function, x: Index, y: Index) -> Index:
    return plus(f, x, -y) if isinstance(y, int) else f.binary("sub", i64(x), y)


def times(f: Function, x: Index, y: Index) -> Index:
    if isinstance(x, int) and isinstance(y, int):
        return x * y
    return 0 if 0 in (x, y) else x if y == 1 else f.binary("mul", i64(x), i64(y))


def least(f: Function, x: Index, y: Index) -> Index:
    if isinstance(x, int) and isinstance(y, int):
        return min(x, y)
    return f.minimum(x, y)


def remainder(f: Function, x: Index, divisor: int) -> Index:
    return x % divisor if isinstance(x, int) else f.binary("urem", x, divisor)


def unravel(f: Function, index: Index, sizes: Sequence[int]) -> list[Index]:
    """The coordinates of a flat index, which must be in range. The last varies fastest."""
    coordinates: list[Index] = [0] * len(sizes)
    varying = [axis for axis, size in enumerate(sizes) if size > 1]
    for axis in varying[:0:-1]:
        size = sizes[axis]
        coordinates[axis] = remainder(f, index, size)
        index = index // size if isinstance(index, int) else f.binary("udiv", index, size)
    if varying:
        coordinates[varying[0]] = index
    return coordinates


def dot(f: Function, coordinates: Iterable[Index], strides: Iterable[int]) -> Index:
    total: Index = 0
    for coordinate, stride in zip(coordinates, strides, strict=True):
        total = plus(f, total, times(f, coordinate, stride))
    return total


@contextmanager
def repeat(f: Function, stop: Index, step: int = 1) -> Iterator[Index]:
    """A loop from zero, or just its body if that is known to run once."""
    if isinstance(stop, int) and 0 < stop <= step:
        yield 0
    else:
        with f.loop(0, stop, step) as (index, _):
            yield index


@contextmanager
def nest(f: Function, counts: Sequence[Index]) -> Iterator[list[Index]]:
    with ExitStack() as loops:
        yield [loops.enter_context(repeat(f, count)) for count in counts]


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def dense_strides(shape: Sequence[int]) -> Shape:
    """The strides of a C-contiguous array, in elements."""
    strides = [1]
    for size in shape[::-1]:
        strides.insert(0, strides[0] * size)
    return tuple(strides[1:])
