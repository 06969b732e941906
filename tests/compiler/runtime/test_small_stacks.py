import re

import numpy as np
import pytest

import fxforms as fx
from fxforms.compiler.executable import lower
from tests.compiler.machine_code import AVX2, AVX512, assembly
from tests.processes import run_python


def softmax(x):
    weights = np.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def many_carries(x):
    def step(carry, _):
        return [y[::-1] + carry[0] for y in carry], None

    return np.stack(fx.scan(step, [x + i for i in range(260)], length=3)[0])


def many_calls_to_numpy(x):
    for _ in range(100):
        x = x.astype(np.float16).astype(np.float32) * 1.001
    return x


def cases():
    rng = np.random.default_rng(0)
    return {
        "long rows": (softmax, rng.random((2, 16000))),
        "long rows on threads": (softmax, rng.random((64, 16000))),
        "vectors across rows": (lambda x: softmax(x.T), rng.random((1000, 256))),
        "many carries": (many_carries, rng.random(32)),
        "many calls to NumPy": (many_calls_to_numpy, np.ones(2, np.float32)),
        "a product": (lambda x: np.einsum("iab,jba->ij", x, x), rng.random((40, 90, 90))),
    }


def test_programs_compile_and_run_in_a_thread_with_a_small_stack():
    script = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, fxforms as fx
        from tests.compiler.runtime.test_small_stacks import cases

        threading.stack_size(128 * 1024)
        with ThreadPoolExecutor(1) as small:
            for f, x in cases().values():
                np.testing.assert_allclose(small.submit(fx.jit(f), x).result(), f(x), rtol=1e-12)
        print("done")
    """
    assert run_python(script, FXFORMS_NUM_THREADS="3") == "done"


def largest_frame(name, target):
    f, x = cases()[name]
    program = fx.jit(f).traced_call((x,), {}).trace().program
    frames = re.findall(r"subq\s+\$(\d+), %rsp", assembly(lower(program, target).module))
    return max(map(int, frames), default=0)


@pytest.mark.parametrize("target", [AVX2, AVX512])
@pytest.mark.parametrize("name", ["long rows", "vectors across rows", "many carries"])
def test_frames_leave_most_of_a_small_stack_to_the_caller(name, target):
    assert largest_frame(name, target) < 32 * 1024


def test_calls_to_numpy_do_not_add_to_the_frame():
    assert largest_frame("many calls to NumPy", AVX2) < 256
