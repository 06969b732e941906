"""Names for transformed functions and their arguments, as errors give them."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TypeAlias

from fxforms.core.pytree import Tree

Function: TypeAlias = Callable[..., Tree]  # a user's function, from pytrees to a pytree


def label(transform: str, f: object) -> str:
    """How errors name a transformed function, such as `vmap(grad(loss))`."""
    if not callable(f):
        raise TypeError(
            f"{transform} takes a function, but got {type(f).__name__}. Write "
            f"{transform}(f)(x), not {transform}(f(x))."
        )
    while isinstance(f, functools.partial) and not hasattr(f, "_transform_label"):
        f = f.func
    inner = getattr(f, "_transform_label", None) or getattr(f, "__name__", type(f).__name__)
    return f"{transform}({inner})"


def positional_names(f: Function) -> list[str]:
    """The names of the parameters that `f` takes by position, as far as they can be found."""
    try:
        parameters = inspect.signature(f).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]


def argument_name(f: Function, key: int | str) -> str:
    return name_among(positional_names(f), key)


def name_among(names: Sequence[str], key: int | str) -> str:
    """The name of an argument, given those of the function's positional parameters."""
    if isinstance(key, str):
        return key
    return names[key] if key < len(names) else f"args[{key}]"
