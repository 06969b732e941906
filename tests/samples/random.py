import numpy as np

from fxforms import random
from tests.samples import Sample, between, ints, positive, real

KEY = ints(0, 2**63, dtype=np.uint64)


def continuous(key, width):
    first, second = random.split(random.fold_in(key, 7))
    return (
        random.uniform(key, (2, *width.shape), minval=-width, maxval=width),
        random.normal(first, width.shape, np.float32),
        random.exponential(second),
    )


def discrete(key, p, logits, count):
    return (
        random.bernoulli(key, p),
        random.categorical(key, logits, axis=0),
        random.integers(random.key(count), 3, -2, count),
    )


SAMPLES = [
    Sample("continuous", continuous, KEY, positive("n"), empty=True),
    Sample("discrete", discrete, KEY, between(0, 1, "n"), real("n", "m"), ints(1, 9), order=0),
    Sample("permutation", lambda key, x: random.permutation(key, x, axis=1), KEY, real("n", "m")),
    # Its derivative is the quantile's, which finite differences of one key's draws do not give.
    Sample("gamma", random.gamma, KEY, between(0.3, 4, "n"), order=0),
]
