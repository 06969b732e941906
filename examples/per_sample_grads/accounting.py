"""How much noise a privacy budget calls for, by the privacy-loss distribution."""

import functools
import math
from typing import NamedTuple

import dp_accounting
from scipy.optimize import brentq

LEAST_NOISE = 0.5  # with less, the accountant is slow and epsilon means little


def gaussian_noise(epsilon: float, delta: float) -> float:
    """The noise multiplier at which one Gaussian release spends this budget."""
    return dp_accounting.get_sigma_gaussian(epsilon, delta)


class Schedule(NamedTuple):
    """Each of `steps` batches takes each example with probability `sampling`.

    Before them comes one Gaussian release with the multiplier `scaling_noise`, unless that is None.
    """

    sampling: float
    steps: int
    scaling_noise: float | None = None

    @classmethod
    def of(
        cls, examples: float, batch: int, epochs: int, scaling_noise: float | None = None
    ) -> "Schedule":
        sampling = min(batch / examples, 1.0)
        return cls(sampling, math.ceil(epochs / sampling), scaling_noise)

    def event(self, noise: float) -> dp_accounting.DpEvent:
        step = dp_accounting.GaussianDpEvent(noise)
        sampled = dp_accounting.PoissonSampledDpEvent(self.sampling, step)
        events = [dp_accounting.SelfComposedDpEvent(sampled, self.steps)]
        if self.scaling_noise is not None:
            events.append(dp_accounting.GaussianDpEvent(self.scaling_noise))
        return dp_accounting.ComposedDpEvent(events)

    def interval(self, noise: float) -> float:
        """The spacing of the accountant's grid: a fraction of the spread of one step's loss.

        A coarser grid overstates every step's loss, and a finer one only costs time.
        """
        spread = self.sampling * math.sqrt(math.expm1(noise**-2))
        return min(spread / 5, 0.02)

    def epsilon(self, noise: float, delta: float) -> float:
        """An upper bound, whatever the grid."""
        interval = self.interval(noise)
        accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=interval)
        return accountant.compose(self.event(noise)).get_epsilon(delta)

    def noise_for(self, epsilon: float, delta: float) -> float:
        """The smallest noise multiplier that spends no more than this budget."""

        @functools.cache
        def excess(noise: float) -> float:
            return self.epsilon(noise, delta) - epsilon

        # The search starts from the central limit theorem's estimate, since the accountant is slow
        # for far less noise than the budget needs.
        ratio = gaussian_noise(epsilon, delta) * self.sampling * math.sqrt(self.steps)
        low = high = max(math.log1p(ratio**-2) ** -0.5, LEAST_NOISE)
        while excess(high) > 0:
            low, high = high, high * 1.2
        while low == high or excess(low) <= 0:
            if low == LEAST_NOISE:
                return low
            low, high = max(low / 1.2, LEAST_NOISE), low
        noise = brentq(excess, low, high, rtol=5e-4)
        while excess(noise) > 0:
            noise *= 1.0005
        return noise
