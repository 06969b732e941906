"""Checking settings, and getting values out of float16."""

from typing import TypeVar

import numpy as np

from fxforms.tensor.concrete import checked
from fxforms.tensor.convert import is_abstract
from fxforms.tensor.tensor import AnyArray

Setting = TypeVar("Setting")


def checked_setting(value: Setting, valid: AnyArray | bool, rule: str) -> Setting:
    """`value`, if it is `valid`. Under `vmap` or `jit`, computing what uses it raises if not."""
    if is_abstract(valid):
        value = checked(value, valid, f"{rule}, but a traced value does not meet that")
    elif valid is not True and not np.all(valid):
        raise ValueError(f"{rule}, but got {value!r}")
    return value


def is_half(x: AnyArray) -> bool:
    return hasattr(x, "dtype") and getattr(x.dtype, "type", None) is np.float16  # in any byte order


def widened(x: AnyArray) -> AnyArray:
    """`x` in at least float32. In float16, 1e-8 is zero and the square of 256 is infinite."""
    return x.astype(np.float32) if is_half(x) else x
