"""The `flat` attribute of a tensor."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fxforms.tensor.convert import as_tensor
from fxforms.tensor.tensor import FUNCTIONS, Tensor


class FlatView:
    """`tensor.flat`: the elements in C order, whatever the layout."""

    def __init__(self, base: Tensor) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Any]:
        return (self.base[index] for index in np.ndindex(self.base.shape))

    def _place(self, position: int) -> tuple[Any, ...]:
        return np.unravel_index(range(self.base.size)[position], self.base.shape)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int:
            return self.base[self._place(key)]
        return self.base.flatten()[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is int:
            self.base[self._place(key)] = value
            return
        if not np.size(value):
            return
        elements = self.base.flatten()
        if np.ndim(value):
            # Unlike assignment, this repeats or cuts the values to fit.
            places = elements[key]
            cycle = np.arange(places.size).reshape(places.shape) % np.size(value)
            value = as_tensor(value).reshape(-1)[cycle]
        elements[key] = value
        self.base[...] = elements.reshape(self.base.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.base.flatten().__array__(dtype, copy)


FUNCTIONS[np.flatiter] = FlatView
