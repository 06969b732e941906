"""DP-SGD (Abadi et al., 2016): Poisson batches, clipped per-sample gradients, Gaussian noise."""

import math
from typing import NamedTuple

import dp_accounting
import numpy as np

import fxforms as fx
from examples.per_sample_grads import model

# Batches vary in size. They are cut into chunks of this one size, so the code is compiled once.
CHUNK = 64
LEAST_NOISE = 0.5  # with less, the accountant is slow and epsilon means little


class Schedule(NamedTuple):
    """Each of `steps` batches takes each example with probability `sampling`."""

    sampling: float
    steps: int

    @classmethod
    def of(cls, examples, batch, epochs):
        sampling = min(batch / examples, 1.0)
        return cls(sampling, math.ceil(epochs / sampling))

    def event(self, noise):
        step = dp_accounting.GaussianDpEvent(noise)
        sampled = dp_accounting.PoissonSampledDpEvent(self.sampling, step)
        return dp_accounting.SelfComposedDpEvent(sampled, self.steps)

    def epsilon(self, noise, delta):
        return _accountant().compose(self.event(noise)).get_epsilon(delta)

    def noise_for(self, epsilon, delta):
        """The smallest noise multiplier that spends no more than this budget."""
        if self.epsilon(LEAST_NOISE, delta) <= epsilon:
            return LEAST_NOISE
        bracket = dp_accounting.LowerEndpointAndGuess(LEAST_NOISE, 2)
        return dp_accounting.calibrate_dp_mechanism(
            _accountant, self.event, epsilon, delta, bracket, tol=1e-3
        )


def _accountant():
    return dp_accounting.pld.PLDAccountant(value_discretization_interval=2e-3)


@fx.jit
def add_clipped_grads(total, params, x, y, mask, clip):
    clipped, _ = fx.optim.clipped_grad_sum(model.loss, clip)(params, x, y, mask=mask)
    return fx.tree_map(np.add, total, clipped)


def clipped_sum(params, data, rows, clip):
    """The sum of the clipped gradients of these rows, which may be none."""
    total = fx.tree_map(np.zeros_like, params)
    for start in range(0, len(rows), CHUNK):
        padded, mask = np.resize(rows[start:], CHUNK), np.arange(CHUNK) < len(rows) - start
        total = add_clipped_grads(total, params, data.x[padded], data.y[padded], mask, clip)
    return total


@fx.jit
def noisy_step(params, total, key, deviation, step_size):
    flat, unravel = fx.ravel_pytree(total)
    noisy = flat + deviation * fx.random.normal(key, flat.shape, flat.dtype)
    return fx.tree_map(lambda p, g: p - step_size * g, params, unravel(noisy))


def train(key, data, schedule, *, noise, clip, rate, hidden, progress=iter):
    init_key, *step_keys = fx.random.split(key, schedule.steps + 1)
    params = model.init(init_key, data.x.shape[1], len(data.classes), hidden)
    # Over the expected size of a batch, since the actual size is private.
    step_size = rate / (schedule.sampling * len(data.y))
    for step_key in progress(step_keys):
        batch_key, noise_key = fx.random.split(step_key)
        rows = np.flatnonzero(fx.random.bernoulli(batch_key, schedule.sampling, len(data.y)))
        # An empty batch takes its step of pure noise too: skipping it would reveal that.
        total = clipped_sum(params, data, rows, clip)
        params = noisy_step(params, total, noise_key, noise * clip, step_size)
    return params
