"""The sum of per-sample gradients, each clipped to a norm, as private training needs."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fxforms.core.errors import TransformError
from fxforms.core.pytree import Tree, tree_leaves, tree_map
from fxforms.tensor.convert import as_tensor, is_abstract, result_dtype
from fxforms.tensor.tensor import Tensor
from fxforms.transforms.chunking import check_chunk_size
from fxforms.transforms.cond import cond
from fxforms.transforms.grad import grad
from fxforms.transforms.naming import label
from fxforms.transforms.scan import scan
from fxforms.transforms.vmap import vmap


def clipped_grad_sum(
    loss: Callable[..., Any], max_norm: Any, *, chunk_size: int | None = None
) -> Callable[..., tuple[Tree, Any]]:
    """The function `(params, *batch, mask=None) -> sum, norms`, for `loss(params, *sample)`.

    Each sample's gradient is scaled down, if need be, to `max_norm` over all of `params`. `norms`
    are those before clipping. A row where the boolean `mask` is False adds exactly zero and has
    norm zero, whatever it holds. At most `chunk_size` gradients exist at a time.
    """
    name = label("clipped_grad_sum", loss)
    check_chunk_size(name, chunk_size)
    if np.ndim(max_norm) or (type(max_norm) is not Tensor and not max_norm > 0):
        raise ValueError(f"{name}: max_norm must be one positive number, but got {max_norm!r}")

    def of_chunk(params: Tree, batch: tuple[Tree, ...], mask: Any) -> tuple[Tree, Any]:
        in_dims = (None, *[0] * len(batch))
        grads = vmap(grad(loss), in_dims, randomness="different")(params, *batch)
        grads = tree_map(_widened, grads)
        rows = [g.reshape(len(g), math.prod(g.shape[1:])) for g in tree_leaves(grads)]
        norms = np.sqrt(sum(np.vecdot(row, row).real for row in rows))
        small = norms <= max_norm
        scales = np.where(small, 1, max_norm / np.where(small, 1, norms))
        if mask is not None:
            scales, norms = np.where(mask, scales, 0), np.where(mask, norms, 0)
        return tree_map(lambda g: np.tensordot(scales.astype(g.dtype), g, 1)[()], grads), norms

    def of_batch(params: Tree, batch: tuple[Tree, ...], mask: Any, size: int) -> tuple[Tree, Any]:
        batch = batch if mask is None else _without_masked_rows(batch, mask)
        if chunk_size is None or size <= chunk_size:
            total, norms = of_chunk(params, batch, mask)
        else:
            total, norms = _in_chunks(of_chunk, params, (batch, mask), size, chunk_size)
        return tree_map(lambda g, p: g.astype(p.dtype) if _is_half(p) else g, total, params), norms

    def clipped_sum(params: Tree, *batch: Tree, mask: Any = None) -> tuple[Tree, Any]:
        size = _batch_size(name, params, batch)
        mask = None if mask is None else _checked_mask(name, mask, size)
        if mask is None or not size:
            return of_batch(params, batch, None, size)
        # With no row that counts, there is nothing on which it is safe to run the loss.
        branches = (lambda: of_batch(params, batch, mask, size)), (lambda: _nothing(params, size))
        some = mask.any()
        result: tuple[Tree, Any] = (
            cond(some, *branches) if is_abstract(some) else branches[not some]()
        )
        return result

    return clipped_sum


def _nothing(params: Tree, size: int) -> tuple[Tree, Any]:
    """The sum and the norms when no row counts."""
    zeros = tree_map(lambda p: np.zeros(np.shape(p), result_dtype(p))[()], params)
    dtype = np.result_type(np.float32, *(zero.real.dtype for zero in tree_leaves(zeros)))
    return zeros, np.zeros(size, dtype)


def _is_half(x: Any) -> bool:
    return bool(getattr(x, "dtype", None) == np.float16)


def _widened(x: Any) -> Any:
    """`x` in at least float32. In float16, the square of a norm of 256 is infinite."""
    return x.astype(np.float32) if _is_half(x) else x


def _batch_size(name: str, params: Tree, batch: tuple[Tree, ...]) -> int:
    shapes: list[Any] = [getattr(leaf, "shape", ()) for leaf in tree_leaves(batch)]
    if not shapes or not all(shapes) or len({shape[0] for shape in shapes}) > 1:
        raise TransformError(
            f"{name}: the batch must be arrays with one row for each sample, but its shapes are "
            f"{shapes}. Close over anything that the samples share."
        )
    if not tree_leaves(params):
        raise TransformError(f"{name}: params holds no arrays, so there is nothing to clip.")
    return int(shapes[0][0])


def _checked_mask(name: str, mask: Any, size: int) -> Any:
    mask = mask if type(mask) is Tensor else np.asarray(mask)
    if mask.shape != (size,) or mask.dtype != bool:
        raise ValueError(
            f"{name}: mask must be {size} booleans, one for each sample, but got {mask.dtype} of "
            f"shape {mask.shape}"
        )
    return mask


def _without_masked_rows(batch: Tree, mask: Any) -> Tree:
    """The batch with a copy of a row that counts in place of each that doesn't.

    A weight of zero then removes it, with no selection among the gradients, which would force the
    compiler to build them.
    """
    first = mask.argmax()

    def replaced(x: Any) -> Any:
        stand_in = (as_tensor(x) if type(first) is Tensor else x)[first]
        kept = mask.reshape((-1, *[1] * (x.ndim - 1)))
        return np.where(kept, x, stand_in)

    return tree_map(replaced, batch)


def _in_chunks(
    of_chunk: Callable[..., tuple[Tree, Any]], params: Tree, rows: Tree, size: int, chunk_size: int
) -> tuple[Tree, Any]:
    def step(total: Tree, chunk: Tree) -> tuple[Tree, Any]:
        share, norms = of_chunk(params, *chunk)
        return tree_map(np.add, total, share), norms

    total, norms, done = tree_map(lambda p: _widened(np.zeros_like(p)), params), [], 0
    if any(map(is_abstract, tree_leaves((params, rows)))):
        # One loop is traced and compiled once, however many chunks there are.
        count = size // chunk_size
        done = count * chunk_size
        chunks = tree_map(lambda x: x[:done].reshape((count, chunk_size, *x.shape[1:])), rows)
        total, stacked = scan(step, total, chunks)
        norms.append(stacked.reshape(-1))
    for start in range(done, size, chunk_size):
        part = slice(start, start + chunk_size)
        total, found = step(total, tree_map(operator.itemgetter(part), rows))
        norms.append(found)
    return total, np.concatenate(norms)
