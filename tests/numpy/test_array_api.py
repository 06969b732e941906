"""Code written for the Array API standard runs under the transforms."""

import array_api_compat
import einops.array_api
import numpy as np
import pytest

import fxforms as fx
import fxforms.numpy
from fxforms.testing import check_grads, check_jit, check_vmap


def standardised(x):
    xp = array_api_compat.array_namespace(x)
    assert array_api_compat.is_array_api_obj(x)
    x = array_api_compat.to_device(xp.asarray(x, dtype=xp.float64), array_api_compat.device(x))
    spread = xp.std(x, axis=0, correction=1, keepdims=True)
    return xp.clip((x - xp.mean(x, axis=0)) / spread, -1.2, 1.2) / array_api_compat.size(x)


def with_new_arrays(x):
    xp = array_api_compat.array_namespace(x)
    assert xp.isdtype(x.dtype, "real floating")
    dtype = xp.result_type(x, xp.float32)
    buffer = xp.zeros((5, 5), dtype=dtype, device=x.device)
    buffer[:4, 1:] = x.mT @ x
    buffer += xp.eye(5) * (1 + xp.finfo(x.dtype).eps)
    ramp = xp.astype(xp.arange(5), dtype) + xp.linspace(0, 1, 5) + xp.full(5, x[0, 0])
    return xp.linalg.vector_norm(xp.linalg.solve(buffer, ramp)), xp.fft.rfft(ramp)


def rearranged(x):
    xp = array_api_compat.array_namespace(x)
    both = xp.concat([xp.permute_dims(x, (1, 0)), xp.flip(xp.matrix_transpose(x), axis=0)], axis=1)
    order = xp.argsort(both[0, :], stable=True)
    return xp.vecdot(xp.take(both, order, axis=1), xp.pow(xp.atan2(both, 2.0), 2))


def with_einops(x):
    tiles = einops.array_api.rearrange(x, "h (w two) -> two (h w)", two=2)
    copies = einops.array_api.repeat(tiles, "a b -> a b c", c=2)
    packed, shapes = einops.array_api.pack([copies, tiles], "a b *")
    return einops.array_api.reduce(
        packed, "a (b k) c -> b c", "max", k=3
    ) ** 2, einops.array_api.unpack(packed, shapes, "a b *")


@pytest.mark.parametrize("f", [standardised, with_new_arrays, rearranged, with_einops])
def test_the_three_laws(f):
    xs = np.random.default_rng(0).normal(size=(2, 3, 4))
    check_grads(f, [xs[0]])
    check_vmap(f, [xs])
    check_jit(f, [xs[0]])


def test_the_namespace_is_the_tensor_aware_numpy():
    found = []
    fx.vmap(lambda x: found.append(array_api_compat.array_namespace(x)) or x)(np.zeros(1))
    assert found == [fxforms.numpy]
