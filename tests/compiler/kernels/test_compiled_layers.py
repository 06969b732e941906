"""Compiled layers need no NumPy and little memory, and do not depend on the number of threads."""

import numpy as np

import fxforms as fx
from fxforms.nn import functional
from tests.processes import run_python

DIGEST = """
import hashlib
import numpy as np
import fxforms as fx
from tests.compiler.kernels.test_compiled_layers import loss

rng = np.random.default_rng(0)
w, x, a = (rng.normal(size=s).astype("f4") for s in [(24, 16, 3, 3), (9, 16, 31, 30), (9000, 40)])
results = fx.jit(lambda w, x, a: (*fx.grad(loss, (0, 1))(w, x), a.T @ a))(w, x, a)
np.testing.assert_allclose(results[2], a.T @ a, atol=0.05)
print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())
"""


def loss(w, x):
    return np.sum(functional.max_pool2d(functional.conv2d(x, w, padding=1), 2) ** 2)


def test_results_are_the_same_for_any_number_of_threads():
    one, three = (run_python(DIGEST, FXFORMS_NUM_THREADS=count) for count in "13")
    assert len(one) == 64
    assert one == three


def test_per_sample_gradients_store_no_patches():
    w, x = np.ones((16, 16, 5, 5), np.float32), np.ones((8, 16, 32, 32), np.float32)
    explanation = fx.explain(fx.vmap(fx.grad(loss), (None, 0)))(w, x)
    assert not explanation.numpy_calls
    assert explanation.bytes_planned < 4 * x.nbytes  # the patches would be over 20 times x
