"""Hamiltonian dynamics, and the transition that follows them for a fixed number of steps.

Positions and momenta are pytrees of one structure: dicts of arrays, say, or flat vectors.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import fxforms as fx
from fxforms import random
from fxforms.scipy import solve_triangular

# A trajectory whose energy rises by more than this has left the true one for good.
DIVERGENT_ENERGY_ERROR = 1000.0


class Point(NamedTuple):
    position: Any
    log_density: Any
    gradient: Any


class Statistics(NamedTuple):
    """What one transition reports. The names are ArviZ's."""

    acceptance_rate: Any
    diverging: Any
    n_steps: Any


class Metric(NamedTuple):
    """The inverse of the mass matrix, and its Cholesky factor. Diagonal ones are vectors."""

    inverse_mass: Any
    factor: Any

    @classmethod
    def from_covariance(cls, covariance, dense):
        return cls(covariance, np.linalg.cholesky(covariance) if dense else np.sqrt(covariance))

    @property
    def is_dense(self):
        return self.factor.ndim == 2

    def velocity(self, momentum):
        flat, unravel = fx.ravel_pytree(momentum)
        return unravel(self.inverse_mass @ flat if self.is_dense else self.inverse_mass * flat)

    def kinetic_energy(self, momentum):
        flat, _ = fx.ravel_pytree(momentum)
        return 0.5 * np.sum(flat * self.velocity(flat))

    def draw_momentum(self, key, position):
        flat, unravel = fx.ravel_pytree(position)
        noise = random.normal(key, flat.shape)
        if self.is_dense:
            return unravel(solve_triangular(self.factor, noise, trans="T", lower=True))
        return unravel(noise / self.factor)


class Hamiltonian(NamedTuple):
    log_density: Callable
    metric: Metric

    def point_at(self, position):
        return Point(position, *fx.value_and_grad(self.log_density)(position))

    def energy(self, point, momentum):
        """Infinite where the density or its gradient is not a number, so no chain goes there."""
        energy = self.metric.kinetic_energy(momentum) - point.log_density
        return np.where(np.isfinite(energy), energy, np.inf)

    def leapfrog(self, point, momentum, step_size):
        momentum = moved(momentum, point.gradient, step_size / 2)
        point = self.point_at(moved(point.position, self.metric.velocity(momentum), step_size))
        return point, moved(momentum, point.gradient, step_size / 2)

    def integrate(self, point, momentum, step_size, steps):
        def step(state, _):
            return self.leapfrog(*state, step_size), None

        return fx.scan(step, (point, momentum), length=steps)[0]


def moved(tree, direction, distance):
    return fx.tree_map(lambda x, dx: x + distance * dx, tree, direction)


def choose(condition, if_true, if_false):
    return fx.tree_map(lambda x, y: np.where(condition, x, y), if_true, if_false)


def hmc_transition(hamiltonian, point, step_size, key, steps=16):
    """The next point of a chain, and its `Statistics`."""
    momentum_key, key = random.split(key)
    jitter, threshold = random.uniform(key, (2,))
    momentum = hamiltonian.metric.draw_momentum(momentum_key, point.position)
    # A fixed length could match a period of the motion, and return the chain to where it was.
    proposal, final = hamiltonian.integrate(point, momentum, step_size * (0.5 + jitter), steps)
    error = hamiltonian.energy(proposal, final) - hamiltonian.energy(point, momentum)
    acceptance = np.exp(-np.maximum(error, 0))
    statistics = Statistics(acceptance, error > DIVERGENT_ENERGY_ERROR, np.int64(steps))
    return choose(threshold < acceptance, proposal, point), statistics
