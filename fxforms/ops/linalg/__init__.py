"""Primitives on stacks of matrices, which are the last two axes of a real or complex value.

The operands of one call have one dtype, which LAPACK supports. Where an op has a parameter `check`,
a matrix that it cannot handle raises `LinAlgError` if that is true, and else gives NaN throughout.
"""

from fxforms.ops.linalg.determinants import det, det_gradient, slogdet
from fxforms.ops.linalg.eigen import eig, eigh
from fxforms.ops.linalg.elimination import lu
from fxforms.ops.linalg.functions import expm, pinv
from fxforms.ops.linalg.orthogonal import qr
from fxforms.ops.linalg.singular import svd
from fxforms.ops.linalg.solves import inv, solve
from fxforms.ops.linalg.triangles import cholesky, triangular_solve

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
