"""The ufuncs of `scipy.special`, which reach a tensor through NumPy's protocol."""

import functools

import numpy as np

from fxforms.numpy._shared.ufuncs import implements_ufunc
from fxforms.ops.special import UFUNCS
from fxforms.tensor.convert import apply
from fxforms.tensor.dispatch import FUNCTIONS
from fxforms.tensor.tensor import Tensor

for _name, _primitive in UFUNCS.items():
    implements_ufunc(f"scipy.special.{_name}")(functools.partial(apply, _primitive))

# SciPy's own ufuncs for these differ from NumPy's only in the dtypes that they take.
for _name, _same in {"cbrt": np.cbrt, "exp2": np.exp2, "expm1": np.expm1, "round": np.rint}.items():
    implements_ufunc(f"scipy.special.{_name}")(_same)


@implements_ufunc("scipy.special.exp10")
def exp10(x: Tensor) -> object:
    return 10.0**x


@implements_ufunc("scipy.special.log1p")
def log1p(z: Tensor) -> object:
    """Unlike NumPy's, SciPy's is accurate for small complex numbers too."""
    if z.dtype.kind != "c":
        return FUNCTIONS[np.log1p](z)
    is_small = abs(z) < 0.5
    small = FUNCTIONS[np.where](is_small, z, 0)
    x, y = small.real, small.imag
    near_zero = 0.5 * np.log1p(x * (2 + x) + y * y) + 1j * np.arctan2(y, 1 + x)
    return np.where(is_small, near_zero, FUNCTIONS[np.log1p](z))
