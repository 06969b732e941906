"""NumPy itself, except that inside a transform its array-making functions return tensors.

With `import fxforms.numpy as np`, `np.array([t, t])` is a tensor, and so is `b = np.zeros(n)`,
which makes `b[i] = t` work. Outside a transform every function gives what NumPy's does.
"""

import importlib
import pkgutil
from typing import Any

import numpy

from fxforms.numpy._namespace import tensor_aware

# Importing a private module registers its functions for tensors.
for _module in pkgutil.iter_modules(__path__):
    if _module.name.startswith("_"):
        importlib.import_module(f"{__name__}.{_module.name}")

__all__ = list(numpy.__all__)


def __getattr__(name: str) -> Any:
    if name in ("linalg", "fft"):
        return importlib.import_module(f"{__name__}.{name}")
    attribute = globals()[name] = tensor_aware(getattr(numpy, name))
    return attribute


def __dir__() -> list[str]:
    return dir(numpy)
