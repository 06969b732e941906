"""`contract` as a tiled product."""

from fxforms import ops
from fxforms.compiler.kernels.library import KernelRequest, LibraryKernel, library_kernel
from fxforms.compiler.kernels.products.blocking import TiledProduct
from fxforms.compiler.kernels.products.instructions import is_supported
from fxforms.compiler.kernels.products.planning import ProductAxis
from fxforms.compiler.llvm.indices import dense_strides
from fxforms.core.types import Shape


def labelled_axes(*views: tuple[str, Shape, Shape]) -> list[ProductAxis]:
    """One axis for each label of `a`, `b` and `c`, given as `(labels, shape, strides)`."""
    sizes = {k: n for labels, shape, _ in views for k, n in zip(labels, shape, strict=False)}
    steps = [dict(zip(labels, strides, strict=False)) for labels, _, strides in views]
    return [ProductAxis(size, *(step.get(k, 0) for step in steps)) for k, size in sizes.items()]


@library_kernel(ops.contract)
def lower_contract(request: KernelRequest, *, subscripts: str) -> LibraryKernel | None:
    (x, y), (out,) = request.operands, request.results
    if not is_supported(out.dtype) or 0 in x.shape:
        return None
    left, right, result = ops.parse_subscripts(subscripts)
    axes = labelled_axes(
        (left, x.shape, x.strides),
        (right, y.shape, y.strides),
        (result, out.shape, dense_strides(out.shape)),
    )
    product = TiledProduct(axes, out.dtype.itemsize, request.target)
    return LibraryKernel(product.emit, product.work, product.scratch_bytes, product.worker_bytes)
