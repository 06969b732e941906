"""Names for transformed functions and their arguments, and tidy errors from inside them."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Sequence
from traceback import walk_tb
from types import TracebackType
from typing import Any, TypeVar

from fxforms.core.errors import TransformError, UnsupportedError

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Python's own "'NoneType' object is ..." is the user's fault, and is left as it is.
_OBJECT_ARRAY_TROUBLE = re.compile(
    r"dtype\('O'\)|(?<!' )object|loop of ufunc|input types|data type|REFS_OK"
    r"|'(float|int|Tensor)' object has no attribute"
)
# The operators of a masked array never defer to a tensor, so they cannot be refused beforehand.
_MASKED_ARRAY_NOTE = (
    "This came from numpy.ma. A MaskedArray can hold tensors only as an object array, and cannot "
    "have a traced mask. Use plain arrays, as in np.where(m.mask, 0, m.filled(1) * t)."
)


def label(transform: str, f: Any) -> str:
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


def dressed_as(f: Any, name: str) -> Callable[[Function], Function]:
    """A decorator that gives a transformed function the name, docstring and signature of `f`."""

    def dress(wrapper: Function) -> Function:
        functools.update_wrapper(wrapper, f, updated=())
        vars(wrapper)["_transform_label"] = name
        return wrapper

    return dress


def positional_names(f: Any) -> list[str]:
    """The names of the parameters that `f` takes by position, as far as they can be found."""
    try:
        parameters = inspect.signature(f).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]


def argument_name(f: Any, key: int | str) -> str:
    return name_among(positional_names(f), key)


def name_among(names: Sequence[str], key: int | str) -> str:
    """The name of an argument, given those of the function's positional parameters."""
    if isinstance(key, str):
        return key
    return names[key] if key < len(names) else f"args[{key}]"


def clarified(error: Exception, name: str, made_object_array: bool) -> Exception:
    """The error to raise for one that came out of the user's function."""
    found = error
    if isinstance(error, ValueError | TypeError | IndexError | AttributeError):
        if isinstance(error.__cause__, TransformError) and "with a sequence" in str(error):
            found, error.__cause__ = error.__cause__, None  # NumPy hid ours behind its own
        elif made_object_array and _OBJECT_ARRAY_TROUBLE.search(str(error)):
            found = UnsupportedError(
                f"{name}: NumPy made an object array from tensors, as np.array([t, t]) and "
                f"np.asarray(t) do, and then could not use it: {error}. Build the array with "
                f"np.stack, or `import fxforms.numpy as np`. If SciPy did this, look for the "
                f"function in fxforms.scipy, or use a sparse matrix's .toarray(). If a "
                f"MaskedArray did, use its .filled() and .mask."
            )
    traceback = error.__traceback__
    is_about_tensors = made_object_array or isinstance(found, TransformError)
    is_noted = _MASKED_ARRAY_NOTE in getattr(found, "__notes__", ())
    if is_about_tensors and not is_noted and _passes_through_numpy_ma(traceback):
        found.add_note(_MASKED_ARRAY_NOTE)
    if not os.environ.get("FXFORMS_FULL_TRACEBACKS"):
        traceback = _without_our_frames(traceback)
    return found.with_traceback(traceback)


def _passes_through_numpy_ma(traceback: TracebackType | None) -> bool:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(traceback))
    return any(module.startswith("numpy.ma.") for module in modules)


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    """The user's frames and, for whoever needs to look further, the one that raised."""
    entries = []
    while traceback is not None:
        ours = traceback.tb_frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY)
        if not ours or traceback.tb_next is None:
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback
