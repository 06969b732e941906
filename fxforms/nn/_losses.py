"""Losses as layers. Their weights are buffers."""

from typing import Any

from fxforms.nn import functional as F
from fxforms.nn._module import Module
from fxforms.tensor.tensor import ArrayLike


class _Loss(Module):
    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = reduction


class MSELoss(_Loss):
    """Applies `functional.mse_loss`."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> Any:
        return F.mse_loss(input, target, reduction=self.reduction)


class L1Loss(_Loss):
    """Applies `functional.l1_loss`."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> Any:
        return F.l1_loss(input, target, reduction=self.reduction)


class NLLLoss(Module):
    """Applies `functional.nll_loss`."""

    def __init__(
        self, weight: ArrayLike | None = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        self.register_buffer("weight", weight)
        self.ignore_index, self.reduction = ignore_index, reduction

    def forward(self, input: ArrayLike, target: ArrayLike) -> Any:
        return F.nll_loss(
            input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction
        )


class CrossEntropyLoss(Module):
    """Applies `functional.cross_entropy`."""

    def __init__(
        self,
        weight: ArrayLike | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        self.register_buffer("weight", weight)
        self.ignore_index, self.reduction = ignore_index, reduction
        self.label_smoothing = label_smoothing

    def forward(self, input: ArrayLike, target: ArrayLike) -> Any:
        return F.cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


class BCEWithLogitsLoss(Module):
    """Applies `functional.binary_cross_entropy_with_logits`."""

    def __init__(
        self, weight: ArrayLike | None = None, *, reduction: str = "mean", pos_weight: Any = None
    ) -> None:
        self.register_buffer("weight", weight)
        self.register_buffer("pos_weight", pos_weight)
        self.reduction = reduction

    def forward(self, input: ArrayLike, target: ArrayLike) -> Any:
        return F.binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )
