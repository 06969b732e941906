"""Warm-up: the step size by dual averaging, and the mass from windows of draws that double."""

from typing import Any, NamedTuple

import numpy as np

from examples.hmc.dynamics import Metric


class StepSize(NamedTuple):
    """The state of dual averaging, with the constants of Hoffman and Gelman (2014)."""

    log_current: Any
    log_average: Any
    log_attractor: Any
    shortfall: Any
    count: Any

    @classmethod
    def starting_from(cls, log_size):
        zero = np.zeros_like(log_size)
        return cls(log_size, log_size, log_size + np.log(10), zero, zero)

    def updated(self, acceptance, target):
        count = self.count + 1
        shortfall = self.shortfall + (target - acceptance - self.shortfall) / (count + 10)
        log_current = self.log_attractor - np.sqrt(count) / 0.05 * shortfall
        log_average = self.log_average + (log_current - self.log_average) * count**-0.75
        return StepSize(log_current, log_average, self.log_attractor, shortfall, count)


def mass_windows(blocks):
    """The ranges of warm-up blocks whose draws estimate the mass, as {end: start}.

    The blocks before the first let the chains find the posterior, and those after the last settle
    the step size. A window that could not be followed by one twice as long takes all that is left.
    """
    start, last = (3, blocks - 2) if blocks >= 8 else (1, blocks - 1)
    windows, length = {}, 1
    while start < last:
        end = start + length if start + 3 * length <= last else last
        windows[end] = start
        start, length = end, 2 * length
    return windows


def unit_metric(chains, size, dense):
    ones = np.eye(size) if dense else np.ones(size)
    return Metric.from_covariance(np.stack([ones] * chains), dense)


def estimate_metric(draws, dense):
    """Each chain's metric from its draws, of shape (chains, draws, size)."""
    _, count, size = draws.shape
    centred = draws - draws.mean(axis=1, keepdims=True)
    covariance = (centred.mT @ centred if dense else np.sum(centred**2, axis=1)) / (count - 1)
    # A few draws' worth of a small unit matrix keeps the estimate positive definite.
    prior = 1e-3 * (np.eye(size) if dense else 1)
    return Metric.from_covariance((count * covariance + 5 * prior) / (count + 5), dense)
