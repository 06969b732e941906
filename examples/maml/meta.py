"""MAML itself: a gradient through gradient steps, for a batch of tasks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import fxforms as fx


class Task(NamedTuple):
    """Examples `(inputs, targets)` to adapt on, and others to judge the result by."""

    support: tuple
    query: tuple


class Progress(NamedTuple):
    """All that training needs to go on."""

    params: Any
    adam: fx.optim.AdamState

    @classmethod
    def start(cls, params):
        return cls(params, fx.optim.Adam().init(params))

    @property
    def step(self):
        return int(self.adam.step)


@dataclass(frozen=True)
class Learner:
    """What happens within one task: a few steps of gradient descent on `loss(params, x, y)`."""

    loss: Callable
    rate: float
    steps: int = 1
    first_order: bool = False

    def descend(self, params, examples):
        grads = fx.grad(self.loss)(params, *examples)
        if self.first_order:
            grads = fx.stop_gradient(grads)
        return fx.tree_map(lambda p, g: p - self.rate * g, params, grads)

    def adapt(self, params, examples):
        for _ in range(self.steps):
            params = self.descend(params, examples)
        return params

    def task_loss(self, params, task):
        return self.loss(self.adapt(params, task.support), *task.query)


def meta_gradient(task_loss, executor=None):
    """The function `(params, tasks) -> mean loss, its gradient`."""
    if executor is None:
        return fx.value_and_grad(lambda p, tasks: fx.vmap(task_loss, (None, 0))(p, tasks).mean())
    each = fx.pmap(fx.jit(fx.value_and_grad(task_loss)), (None, 0), executor=executor)
    return lambda params, tasks: fx.tree_map(lambda x: x.mean(0), each(params, tasks))


def train(task_loss, sample_tasks, progress, *, steps, rate, seed, executor=None):
    """Yield the progress and the loss after each step of Adam, whose rate falls to zero.

    The tasks of a step depend only on the seed and its number, so a resumed run goes the same way.
    """
    gradient = meta_gradient(task_loss, executor)

    def update(progress, tasks, rate):
        loss, grads = gradient(progress.params, tasks)
        return Progress(*fx.optim.Adam(rate).update(progress.params, grads, progress.adam)), loss

    if executor is None:
        update = fx.jit(update)
    for step in range(progress.step, steps):
        tasks = sample_tasks(np.random.default_rng([seed, 0, step]))
        progress, loss = update(progress, tasks, rate * (1 + math.cos(math.pi * step / steps)) / 2)
        if not np.isfinite(loss):
            raise FloatingPointError(f"the loss is {loss} at step {step + 1}; try a lower rate")
        yield progress, loss


def held_out_generator(seed):
    """A generator that no training step uses."""
    return np.random.default_rng([seed, 1, 0])


def mean_and_error(scores):
    """The mean over tasks, and the half-width of its 95% interval."""
    return scores.mean(0), 1.96 * scores.std(0) / math.sqrt(len(scores))
