"""`numpy.fft`, whose functions see tensors inside lists too, and give tensors in a transform."""

import numpy.fft

from fxforms.numpy._shared.namespace import tensor_aware

__all__ = list(numpy.fft.__all__)

globals().update({name: tensor_aware(getattr(numpy.fft, name)) for name in __all__})
