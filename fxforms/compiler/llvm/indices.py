"""Coordinates, and loops over them. What is known while compiling costs no instruction."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from fxforms.compiler.llvm.builder import Function, Index
from fxforms.core.types import Shape


def unravel(f: Function, index: Index, sizes: Sequence[int]) -> list[Index]:
    """The coordinates of a flat index, which must be in range. The last varies fastest."""
    coordinates: list[Index] = [0] * len(sizes)
    varying = [axis for axis, size in enumerate(sizes) if size > 1]
    for axis in varying[:0:-1]:
        size = sizes[axis]
        coordinates[axis] = f.remainder(index, size)
        index = index // size if isinstance(index, int) else f.binary("udiv", index, size)
    if varying:
        coordinates[varying[0]] = index
    return coordinates


def dot(f: Function, coordinates: Iterable[Index], strides: Iterable[int]) -> Index:
    total: Index = 0
    for coordinate, stride in zip(coordinates, strides, strict=True):
        total = f.plus(total, f.times(coordinate, stride))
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
