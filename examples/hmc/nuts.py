"""The No-U-Turn Sampler (Hoffman and Gelman, 2014), with multinomial sampling, on flat vectors.

The trajectory doubles until it turns back on itself. The recursion of the usual statement is two
nested loops here, so that a whole transition compiles and chains batch.
"""

from typing import Any, NamedTuple

import numpy as np

import fxforms as fx
from examples.hmc.dynamics import DIVERGENT_ENERGY_ERROR, Point, Statistics, choose
from fxforms import random


class End(NamedTuple):
    point: Point
    momentum: Any


class Stretch(NamedTuple):
    """A run of leapfrog steps, with a sample from it. A step's weight is exp(-energy error)."""

    end: End  # the one that grows
    sample: Point
    log_weight: Any
    momentum_sum: Any
    steps: Any = 0
    acceptance_sum: Any = 0.0
    turned: Any = False
    diverged: Any = False

    def may_grow(self, limit):
        return (self.steps < limit) & ~(self.turned | self.diverged)


def has_turned(first_velocity, last_velocity, travel):
    """Whether either end moves against the summed momentum between the two. Rows are separate."""
    return (np.sum(first_velocity * travel, -1) <= 0) | (np.sum(last_velocity * travel, -1) <= 0)


def grow(hamiltonian, start, initial_energy, step_size, length, key, max_depth):
    """Up to `length` steps on from `start`: fewer if they diverge, or an aligned run of them turns.

    Of the runs of 2, 4, 8... steps, one of each size is open at a time. For each, a row of `marks`
    holds the velocity at its first step, and the momentum summed up to the middle of that step.
    """
    masks = 2 ** np.arange(1, max(max_depth, 2)) - 1

    def step(state):
        run, marks = state
        end = End(*hamiltonian.leapfrog(*run.end, step_size))
        error = hamiltonian.energy(*end) - initial_energy
        log_weight = np.logaddexp(run.log_weight, -error)
        is_chosen = random.uniform(random.fold_in(key, run.steps)) < np.exp(-error - log_weight)

        velocity = hamiltonian.metric.velocity(end.momentum)
        midway = run.momentum_sum + end.momentum / 2
        opens, closes = (run.steps & masks) == 0, (run.steps & masks) == masks
        marks = choose(opens[:, None], (velocity, midway), marks)
        run = Stretch(
            end,
            choose(is_chosen, end.point, run.sample),
            log_weight,
            run.momentum_sum + end.momentum,
            run.steps + 1,
            run.acceptance_sum + np.exp(-np.maximum(error, 0)),
            turned=np.any(closes & has_turned(marks[0], velocity, midway - marks[1])),
            diverged=error > DIVERGENT_ENERGY_ERROR,
        )
        return run, marks

    empty = Stretch(start, start.point, -np.inf, np.zeros(start.momentum.shape))
    blank = np.zeros((len(masks), *start.momentum.shape))
    return fx.while_loop(lambda state: state[0].may_grow(length), step, (empty, (blank, blank)))[0]


def nuts_transition(hamiltonian, point, step_size, key, max_depth=10):
    """The next point of a chain, and its `Statistics`."""
    momentum_key, key = random.split(key)
    start = End(point, hamiltonian.metric.draw_momentum(momentum_key, point.position))
    initial_energy = hamiltonian.energy(*start)

    def double(state):
        whole, other_end, step_size, key = state
        key, growth_key, choice_key = random.split(key, 3)
        coin, threshold = random.uniform(choice_key, (2,))
        near, far = choose(coin < 0.5, (other_end, whole.end), (whole.end, other_end))
        step_size = np.where(coin < 0.5, -step_size, step_size)
        new = grow(
            hamiltonian, near, initial_energy, step_size, whole.steps + 1, growth_key, max_depth
        )

        # Favouring the new half moves the chain further, and leaves its distribution the same.
        is_better = threshold < np.exp(np.minimum(new.log_weight - whole.log_weight, 0))
        momentum_sum = whole.momentum_sum + new.momentum_sum
        travel = momentum_sum - (far.momentum + new.end.momentum) / 2
        velocities = [hamiltonian.metric.velocity(end.momentum) for end in (far, new.end)]
        whole = Stretch(
            new.end,
            choose(is_better & ~(new.turned | new.diverged), new.sample, whole.sample),
            np.logaddexp(whole.log_weight, new.log_weight),
            momentum_sum,
            whole.steps + new.steps,
            whole.acceptance_sum + new.acceptance_sum,
            turned=new.turned | has_turned(*velocities, travel),
            diverged=new.diverged,
        )
        return whole, far, step_size, key

    initial = Stretch(start, point, 0.0, start.momentum), start, step_size, key
    whole, *_ = fx.while_loop(lambda state: state[0].may_grow(2**max_depth - 1), double, initial)
    return whole.sample, Statistics(whole.acceptance_sum / whole.steps, whole.diverged, whole.steps)
