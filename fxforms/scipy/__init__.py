"""Functions of SciPy's that it cannot hand to tensors itself. They take plain arrays too.

The ufuncs of `scipy.special`, such as `gammaln` and `erf`, work on tensors as they are.
"""

from fxforms.scipy._linalg import cho_factor, cho_solve, cholesky, expm, solve_triangular
from fxforms.scipy._softmax import log_softmax, logsumexp, softmax

__all__ = [
    "cho_factor",
    "cho_solve",
    "cholesky",
    "expm",
    "log_softmax",
    "logsumexp",
    "softmax",
    "solve_triangular",
]
