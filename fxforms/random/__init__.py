"""Random numbers that are the same eagerly, under `vmap` and under `jit`.

A draw is a pure function of its key. Without a key, it takes the next one of a shared stream.
"""

from fxforms.random._distributions import (
    bernoulli,
    categorical,
    exponential,
    gamma,
    integers,
    normal,
    permutation,
    uniform,
)
from fxforms.random._keys import fold_in, key, seed, split

__all__ = [
    "bernoulli",
    "categorical",
    "exponential",
    "fold_in",
    "gamma",
    "integers",
    "key",
    "normal",
    "permutation",
    "seed",
    "split",
    "uniform",
]
