"""Linear maps and look-up tables as layers."""

from typing import Any

from fxforms.nn import functional as F
from fxforms.nn import init
from fxforms.nn._layers import new_parameter, uniform_parameter
from fxforms.nn._module import Module
from fxforms.nn.functional._dense import padding_row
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
