"""The ufuncs of `scipy.special`, which reach a tensor through NumPy's protocol."""

import functools

from fxforms.numpy._ufuncs import implements_ufunc
from fxforms.ops.special import UFUNCS
from fxforms.tensor.convert import apply

for _name, _primitive in UFUNCS.items():
    implements_ufunc(f"scipy.special.{_name}")(functools.partial(apply, _primitive))
