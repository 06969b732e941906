import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import fxforms as fx
import fxforms.numpy as fnp
from tests.modes import assert_close


def energy(x, scale):
    terms = fnp.zeros(len(x))
    for i in range(len(x)):
        terms[i] = np.sin(scale * x[i])
    return terms.sum()


def test_eight_threads_share_transforms_and_one_jitted_function():
    gradients = fx.vmap(fx.grad(energy), (0, None))
    compiled = fx.jit(gradients)

    def work(number):
        xs, scale = np.random.default_rng(number).normal(size=(3, 2 + number % 3)), float(number)
        for f in (gradients, compiled) * 5:
            found = f(xs, scale)
            assert type(found) is np.ndarray
            assert_close(found, scale * np.cos(scale * xs))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(24)))
    finally:
        sys.setswitchinterval(interval)
