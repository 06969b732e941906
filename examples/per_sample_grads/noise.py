"""The random draws that privacy rests on."""

import math
import os

import numpy as np
from scipy.special import ndtri


class Randomness:
    """Every bit comes from the operating system's secure source, so there is no state to guess.

    With a `seed` the draws can be replayed, by anyone, and protect nothing.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._bytes = os.urandom if seed is None else np.random.default_rng(seed).bytes

    def uniform(self, *shape: int) -> np.ndarray:
        """Between 0 and 1, and never either."""
        bits = np.frombuffer(self._bytes(8 * math.prod(shape)), "<u8") >> 12
        return (bits.reshape(shape) + 0.5) / 2**52

    def normal(self, *shape: int) -> np.ndarray:
        # One draw reaches only some floats, and the gaps can betray what it was added to. A sum of
        # several draws makes that search impractical.
        return ndtri(self.uniform(4, *shape)).sum(0) / 2

    def laplace(self, *shape: int) -> np.ndarray:
        return np.log(self.uniform(*shape)) - np.log(self.uniform(*shape))

    def subset(self, count: int, probability: float) -> np.ndarray:
        """Each of `range(count)` with this probability, at a cost that follows the number taken."""
        if probability >= 1:
            return np.arange(count)
        taken = [np.array([-1.0])]
        while taken[-1][-1] < count:  # the gaps between those taken are geometric
            draws = self.uniform(math.ceil(count * probability) + 1)
            gaps = 1 + np.floor(np.log(draws) / math.log1p(-probability))
            taken.append(taken[-1][-1] + gaps.cumsum())
        rows = np.concatenate(taken[1:])
        return rows[rows < count].astype(int)
