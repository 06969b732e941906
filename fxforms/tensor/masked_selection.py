"""`x[mask]` for a mask whose values are not known, which is good only for being written back."""

from typing import Any, NoReturn

import numpy as np

from fxforms import ops
from fxforms.core.errors import ConcretizationError
from fxforms.core.levels import abstract_level
from fxforms.core.types import Value
from fxforms.tensor.concrete import checked
from fxforms.tensor.tensor import Tensor


def shape_depends_on_data(mask: Value) -> ConcretizationError:
    interpreter = abstract_level(mask)
    return ConcretizationError(
        f"{interpreter.name if interpreter else 'x[mask]'}: the shape of x[mask] depends on data, "
        f"and shapes must be fixed under vmap and jit. Write np.where(mask, x, 0).sum() for "
        f"x[mask].sum(), and x[...] = np.where(mask, y, x) for x[mask] = y[mask]."
    )


class MaskedSelection(np.lib.mixins.NDArrayOperatorsMixin):
    """All the elements, with the mask that picks from them.

    Ufuncs with scalars, and with other selections by an equal mask, apply to every element. That
    makes `x[mask] *= 2` and `x[mask] = np.log(y[mask])` work. Every other use raises.
    """

    def __init__(self, elements: Any, mask: Value, axis: int) -> None:
        self._elements = elements
        self._mask = mask
        self._axis = axis

    def elements_for(self, mask: Value, axis: int, ndim: int) -> Any:
        """All the elements, if `mask` picks the same ones. Running the op may have to find out."""
        if (self._mask.shape, self._axis, self._elements.ndim) != (mask.shape, axis, ndim):
            self._refuse()
        if getattr(self._mask, "atom", self._mask) is getattr(mask, "atom", mask):
            return self._elements
        same = Tensor(ops.equal(self._mask, mask))
        message = f"x[mask] met a selection by another mask. {shape_depends_on_data(mask)}"
        return checked(self._elements, same, message, ConcretizationError)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        (out,) = kwargs.pop("out", (None,))
        if method != "__call__" or kwargs or ufunc.signature or ufunc.nout > 1:
            self._refuse()
        layout = self._mask, self._axis, self._elements.ndim
        operands = [against_all_elements(operand, *layout) for operand in inputs]
        with np.errstate(all="ignore"):  # NumPy would not have computed the other elements
            if out is None:
                return MaskedSelection(ufunc(*operands), self._mask, self._axis)
            if not isinstance(out, MaskedSelection):
                self._refuse()
            out._elements = against_all_elements(out, *layout)
            ufunc(*operands, out=out._elements)
        return out

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise shape_depends_on_data(self._mask)

    __array__ = __array_function__ = __len__ = __iter__ = __bool__ = _refuse
    __getitem__ = __setitem__ = __float__ = __int__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


def against_all_elements(operand: Any, mask: Value, axis: int, ndim: int) -> Any:
    """`operand`, which meets a selection, in a form that broadcasts against all the elements."""
    if isinstance(operand, MaskedSelection):
        return operand.elements_for(mask, axis, ndim)
    if np.ndim(operand) <= ndim - axis - mask.ndim:
        return operand
    raise shape_depends_on_data(mask)
