"""General linear systems and inverses."""

import numpy as np

from fxforms.core.types import Array, Value
from fxforms.ops.cotangents import Pullback
from fxforms.ops.linalg.lu_factors import solve_by_lu
from fxforms.ops.linalg.matrices import (
    identity_like,
    matrix_function,
    product,
    transposed,
)
from fxforms.ops.linalg.solver_rules import checked, linear_solve


def _solve(a: Array, b: Array, *, transpose: bool, check: bool) -> Array:
    return checked(np.linalg.solve, check, a.mT if transpose else a, b)


solve = linear_solve("solve", _solve, lambda a: a, solve_by_lu)


def _inv_vjp(position: int, out: Value, a: Value, *, check: bool) -> Pullback:
    return lambda g: -product(transposed(out), g, transposed(out))


inv = matrix_function(
    "inv",
    lambda a, *, check: checked(np.linalg.inv, check, a),
    lambda a, *, check: a,
    jvp=lambda tangents, out, a, *, check: -product(out, tangents[0], out),
    vjp=_inv_vjp,
    decompose=lambda a, *, check: solve_by_lu(a, identity_like(a), transpose=False, check=check),
)
