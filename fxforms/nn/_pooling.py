"""Pooling as layers."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

from fxforms.nn import functional as F
from fxforms.nn._layers import from_settings
from fxforms.nn._module import Module
from fxforms.nn.functional._values import Size


@from_settings
class MaxPool1d(Module):
    """Applies `functional.max_pool1d`."""

    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    dilation: Size = 1
    _: KW_ONLY
    ceil_mode: bool = False

    def forward(self, input: Any) -> Any:
        return F.max_pool1d(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )


@from_settings
class MaxPool2d(Module):
    """Applies `functional.max_pool2d`."""

    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    dilation: Size = 1
    _: KW_ONLY
    ceil_mode: bool = False

    def forward(self, input: Any) -> Any:
        return F.max_pool2d(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )


@from_settings
class AvgPool1d(Module):
    """Applies `functional.avg_pool1d`."""

    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def forward(self, input: Any) -> Any:
        return F.avg_pool1d(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
        )


@from_settings
class AvgPool2d(Module):
    """Applies `functional.avg_pool2d`."""

    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None

    def forward(self, input: Any) -> Any:
        return F.avg_pool2d(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )


@from_settings
class AdaptiveAvgPool1d(Module):
    """Applies `functional.adaptive_avg_pool1d`."""

    output_size: Size

    def forward(self, input: Any) -> Any:
        return F.adaptive_avg_pool1d(input, self.output_size)


@from_settings
class AdaptiveAvgPool2d(Module):
    """Applies `functional.adaptive_avg_pool2d`."""

    output_size: int | Sequence[int | None]

    def forward(self, input: Any) -> Any:
        return F.adaptive_avg_pool2d(input, self.output_size)
