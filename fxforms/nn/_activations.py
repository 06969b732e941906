"""Activation functions as layers."""

from typing import Any

from fxforms.nn import functional as F
from fxforms.nn._layers import from_settings
from fxforms.nn._module import Module
from fxforms.tensor.tensor import ArrayLike


@from_settings
class ReLU(Module):
    """Applies `functional.relu`."""

    inplace: bool = False

    def forward(self, input: ArrayLike) -> Any:
        return F.relu(input, self.inplace)


@from_settings
class ReLU6(Module):
    """Applies `functional.relu6`."""

    inplace: bool = False

    def forward(self, input: ArrayLike) -> Any:
        return F.relu6(input, self.inplace)


@from_settings
class LeakyReLU(Module):
    """Applies `functional.leaky_relu`."""

    negative_slope: float = 0.01
    inplace: bool = False

    def forward(self, input: ArrayLike) -> Any:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


@from_settings
class Hardtanh(Module):
    """Applies `functional.hardtanh`."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False

    def forward(self, input: ArrayLike) -> Any:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


@from_settings
class ELU(Module):
    """Applies `functional.elu`."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, input: ArrayLike) -> Any:
        return F.elu(input, self.alpha, self.inplace)


@from_settings
class SELU(Module):
    """Applies `functional.selu`."""

    inplace: bool = False

    def forward(self, input: ArrayLike) -> Any:
        return F.selu(input, self.inplace)


@from_settings
class GELU(Module):
    """Applies `functional.gelu`."""

    approximate: str = "none"

    def forward(self, input: ArrayLike) -> Any:
        return F.gelu(input, self.approximate)


@from_settings
class SiLU(Module):
    """Applies `functional.silu`."""

    inplace: bool = False

    def forward(self, input: ArrayLike) -> Any:
        return F.silu(input, self.inplace)


@from_settings
class Mish(Module):
    """Applies `functional.mish`."""

    inplace: bool = False

    def forward(self, input: ArrayLike) -> Any:
        return F.mish(input, self.inplace)


@from_settings
class GLU(Module):
    """Applies `functional.glu`."""

    dim: int = -1

    def forward(self, input: ArrayLike) -> Any:
        return F.glu(input, self.dim)


@from_settings
class Sigmoid(Module):
    """Applies `functional.sigmoid`."""

    def forward(self, input: ArrayLike) -> Any:
        return F.sigmoid(input)


@from_settings
class LogSigmoid(Module):
    """Applies `functional.logsigmoid`."""

    def forward(self, input: ArrayLike) -> Any:
        return F.logsigmoid(input)


@from_settings
class Tanh(Module):
    """Applies `functional.tanh`."""

    def forward(self, input: ArrayLike) -> Any:
        return F.tanh(input)


@from_settings
class Softplus(Module):
    """Applies `functional.softplus`."""

    beta: float = 1.0
    threshold: float = 20.0

    def forward(self, input: ArrayLike) -> Any:
        return F.softplus(input, self.beta, self.threshold)


@from_settings
class Softmax(Module):
    """Applies `functional.softmax`."""

    dim: int

    def forward(self, input: ArrayLike) -> Any:
        return F.softmax(input, self.dim)


@from_settings
class LogSoftmax(Module):
    """Applies `functional.log_softmax`."""

    dim: int

    def forward(self, input: ArrayLike) -> Any:
        return F.log_softmax(input, self.dim)
