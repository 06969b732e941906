"""`numpy.linalg`, whose functions see tensors inside lists too, and give tensors in a transform."""

import numpy.linalg

from fxforms.numpy._shared.namespace import tensor_aware

__all__ = list(numpy.linalg.__all__)

globals().update({name: tensor_aware(getattr(numpy.linalg, name)) for name in __all__})
