"""Optimisers as pure functions of pytrees, and clipped sums of per-sample gradients."""

from fxforms.optim._clipping import clipped_grad_sum
from fxforms.optim._optimizers import SGD, Adam, AdamState, AdamW, SGDState

__all__ = ["SGD", "Adam", "AdamState", "AdamW", "SGDState", "clipped_grad_sum"]
