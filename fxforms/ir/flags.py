"""Lists of operands, and the flags that pick some of them out."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar

from fxforms.core.types import Value

Flags: TypeAlias = tuple[bool, ...]
Needs: TypeAlias = tuple[int, ...]  # a `Need` for each operand, which serves as a flag too
WithTangents: TypeAlias = tuple[list[Value], list[Value | None]]  # `None` stands for zero
Flag = TypeVar("Flag", bound=int)
Item = TypeVar("Item")


def parts(items: Sequence[Item], *sizes: int) -> list[list[Item]]:
    """Consecutive runs of these sizes, and then the rest."""
    runs, start = [], 0
    for size in sizes:
        runs.append(list(items[start : start + size]))
        start += size
    return [*runs, list(items[start:])]


def chosen(items: Iterable[Item], flags: Iterable[int]) -> list[Item]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def spread(items: Iterable[Item], flags: Iterable[int]) -> list[Item | None]:
    """The inverse of `chosen`, with `None` for what was left out."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def present(items: Iterable[object]) -> Flags:
    """Which of `items` are not `None`."""
    return tuple(item is not None for item in items)


def either(first: Iterable[Flag], second: Iterable[Flag]) -> tuple[Flag, ...]:
    """The elementwise `or`, which for two `Need`s is the greater."""
    return tuple(max(a, b) for a, b in zip(first, second, strict=True))


def fixed_point(
    step: Callable[[tuple[Flag, ...]], Sequence[Flag]], flags: Sequence[Flag]
) -> tuple[Flag, ...]:
    """The fewest flags that include `flags` and whatever `step` makes of them."""
    flags = tuple(flags)
    while (grown := either(flags, step(flags))) != flags:
        flags = grown
    return flags
