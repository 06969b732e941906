"""Pooling as layers."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

from fxforms.nn import functional as F
from fxforms.nn._layers import from_settings
from fxforms.nn._module import Module
from fxforms.nn.functional._values import Size
from fxforms.tensor.tensor import ArrayLike


@from_settings
class _Pool(Module):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0

    def _window(self) -> tuple[Size, Size | None, Size]:
        return self.kernel_size, self.stride, self.padding


@from_settings
class _MaxPool(_Pool):
    dilation: Size = 1
    _: KW_ONLY
    ceil_mode: bool = False


class MaxPool1d(_MaxPool):
    """Applies `functional.max_pool1d`."""

    def forward(self, input: ArrayLike) -> Any:
        return F.max_pool1d(input, *self._window(), self.dilation, self.ceil_mode)


class MaxPool2d(_MaxPool):
    """Applies `functional.max_pool2d`."""

    def forward(self, input: ArrayLike) -> Any:
        return F.max_pool2d(input, *self._window(), self.dilation, self.ceil_mode)


@from_settings
class _AvgPool(_Pool):
    ceil_mode: bool = False
    count_include_pad: bool = True


class AvgPool1d(_AvgPool):
    """Applies `functional.avg_pool1d`."""

    def forward(self, input: ArrayLike) -> Any:
        return F.avg_pool1d(input, *self._window(), self.ceil_mode, self.count_include_pad)


@from_settings
class AvgPool2d(_AvgPool):
    """Applies `functional.avg_pool2d`."""

    divisor_override: int | None = None

    def forward(self, input: ArrayLike) -> Any:
        counting = self.count_include_pad, self.divisor_override
        return F.avg_pool2d(input, *self._window(), self.ceil_mode, *counting)


@from_settings
class AdaptiveAvgPool1d(Module):
    """Applies `functional.adaptive_avg_pool1d`."""

    output_size: Size

    def forward(self, input: ArrayLike) -> Any:
        return F.adaptive_avg_pool1d(input, self.output_size)


@from_settings
class AdaptiveAvgPool2d(Module):
    """Applies `functional.adaptive_avg_pool2d`."""

    output_size: int | Sequence[int | None]

    def forward(self, input: ArrayLike) -> Any:
        return F.adaptive_avg_pool2d(input, self.output_size)
