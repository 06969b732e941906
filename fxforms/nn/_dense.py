"""Linear maps, look-up tables, and layers that only rearrange or drop."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fxforms.nn import functional as F
from fxforms.nn import init
from fxforms.nn._layers import from_settings, new_parameter, uniform_parameter
from fxforms.nn._module import Module
from fxforms.nn.functional._dense import padding_row
from fxforms.nn.functional._dropout import check_probability
from fxforms.tensor.tensor import ArrayLike, DTypeArg


class Linear(Module):
    """`input @ weight.T + bias`, with a weight `(out_features, in_features)`."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: DTypeArg = None
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = uniform_parameter((out_features, in_features), dtype, in_features)
        offsets = uniform_parameter((out_features,), dtype, in_features) if bias else None
        self.register_parameter("bias", offsets)

    def forward(self, input: ArrayLike) -> Any:
        return F.linear(input, self.weight, self.bias)


class Embedding(Module):
    """A table of vectors, looked up by index. Row `padding_idx` is zero and gets no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: DTypeArg = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_row(padding_idx, num_embeddings)
        self.weight = init.normal_(new_parameter((num_embeddings, embedding_dim), dtype))
        if self.padding_idx is not None:
            self.weight[self.padding_idx] = 0

    def forward(self, input: ArrayLike) -> Any:
        return F.embedding(input, self.weight, self.padding_idx)


class Identity(Module):
    """Returns its input. It takes any settings, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: ArrayLike) -> Any:
        return input


@from_settings
class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`, both included."""

    start_dim: int = 1
    end_dim: int = -1

    def forward(self, input: ArrayLike) -> Any:
        shape = np.shape(input) or (1,)
        first = normalize_axis_index(self.start_dim, len(shape), "Flatten")
        stop = normalize_axis_index(self.end_dim, len(shape), "Flatten") + 1
        if first >= stop:
            raise ValueError(f"{self!r}: start_dim comes after end_dim for the shape {shape}")
        return np.reshape(input, (*shape[:first], math.prod(shape[first:stop]), *shape[stop:]))


@from_settings
class _AnyDropout(Module):
    p: float = 0.5
    inplace: bool = False

    def __post_init__(self) -> None:
        check_probability(type(self).__name__, self.p)


class Dropout(_AnyDropout):
    """In training, zeros each element with probability `p` and divides the rest by `1 - p`."""

    def forward(self, input: ArrayLike) -> Any:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout2d(_AnyDropout):
    """Like `Dropout`, for whole channels of `(N, C, H, W)`."""

    def forward(self, input: ArrayLike) -> Any:
        return F.dropout2d(input, self.p, self.training, self.inplace)
