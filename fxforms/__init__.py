"""Composable function transforms for ordinary NumPy code."""

from fxforms import numpy, random
from fxforms.core.errors import TransformError
from fxforms.core.pytree import register_dataclass, tree_leaves, tree_map
from fxforms.tensor.tensor import Tensor
from fxforms.transforms.grad import grad, grad_and_value, value_and_grad
from fxforms.transforms.inspection import explain, make_loopnest
from fxforms.transforms.jacobians import hessian, jacfwd, jacrev
from fxforms.transforms.jit import jit
from fxforms.transforms.jvp import hvp, jvp, linearize
from fxforms.transforms.values import dlevel, ravel_pytree, stop_gradient, sum_to_size
from fxforms.transforms.vjp import vjp
from fxforms.transforms.vmap import vmap

__version__ = "0.1.0"

__all__ = [
    "Tensor",
    "TransformError",
    "dlevel",
    "explain",
    "grad",
    "grad_and_value",
    "hessian",
    "hvp",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "linearize",
    "make_loopnest",
    "numpy",
    "random",
    "ravel_pytree",
    "register_dataclass",
    "stop_gradient",
    "sum_to_size",
    "tree_leaves",
    "tree_map",
    "value_and_grad",
    "vjp",
    "vmap",
]
