import functools

import numpy as np

from fxforms.ops import convolution, pooling
from fxforms.tensor.convert import released, result_tensor, value_of
from tests.ops import loops
from tests.samples import Arg, Sample, real


def row(name, function, *args, empty=False, **options):
    def f(*operands):
        return released(result_tensor(function(*map(value_of, operands), **options)))

    reference = functools.partial(getattr(loops, function.__name__), **options)
    return Sample(name, f, *args, empty=empty, reference=reference)


def distinct(*shape):
    """Values far enough apart that a finite difference never changes which is largest."""
    return Arg(shape, lambda rng, shape: rng.permutation(np.prod(shape)).reshape(shape) / 16)


SAMPLES = [
    row(
        "convolution",
        convolution.convolution,
        real("n", "c", 5, 4),
        real("o", "c", 3, 2),
        stride=(2, 1),
        padding=(1, (0, 2)),
        dilation=(1, 2),
        empty=True,
    ),
    row(
        "transposed-convolution-in-groups",
        convolution.transposed_convolution,
        real("n", 4, 3),
        real(4, "c", 3),
        stride=(2,),
        padding=(1,),
        output_padding=(1,),
        dilation=(1,),
        groups=2,
    ),
    row(
        "max-pool",
        pooling.max_pool,
        distinct("n", 5, 4),
        size=(3, 2),
        stride=(2, 2),
        padding=(1, 0),
        dilation=(1, 1),
    ),
    row(
        "average-pool",
        pooling.average_pool,
        real("n", 6),
        size=(3,),
        stride=(2,),
        padding=(1,),
        ceil_mode=True,
        empty=True,
    ),
]
