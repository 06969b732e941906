"""Primitives on stacks of matrices, which are the last two axes of a real or complex value.

The operands of one call have one dtype, which LAPACK supports. Where an op has a parameter `check`,
a matrix that it cannot handle raises `LinAlgError` if that is true, and else gives NaN throughout.
"""

from fxforms.ops.linalg.determinants import det, det_gradient, slogdet
from fxforms.ops.linalg.eigenvalues import eig, eigh
from fxforms.ops.linalg.lu_factors import lu
from fxforms.ops.linalg.pinv_expm import expm, pinv
from fxforms.ops.linalg.qr_factors import qr
from fxforms.ops.linalg.singular_values import svd
from fxforms.ops.linalg.solve_inv import inv, solve
from fxforms.ops.linalg.triangular import cholesky, triangular_solve

__all__ = [
    "cholesky",
    "det",
    "det_gradient",
    "eig",
    "eigh",
    "expm",
    "inv",
    "lu",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "triangular_solve",
]
