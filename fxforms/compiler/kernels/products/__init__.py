"""Contractions, convolutions and pooling. Importing this registers their library kernels."""

from fxforms.compiler.kernels.products import contraction, convolution, pooling

__all__ = ["contraction", "convolution", "pooling"]
