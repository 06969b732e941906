import re

import pytest

from fxforms.compiler.llvm.builder import LlvmModule
from fxforms.compiler.runtime import engine, threads
from tests.compiler import machine_code
from tests.compiler.machine_code import AARCH64, BASELINE_X86
from tests.processes import run_python

PRELUDE = """
    import numpy as np, fxforms as fx
    from fxforms.compiler.llvm.target import host_target
    from fxforms.compiler.runtime import startup

    get_mode, set_mode = startup.float_mode_accessors()
    usual = get_mode()
    # Flushing to zero, and rounding up and towards zero. x86 can flush operands or results alone.
    arm, x86 = [1 << 24, 1 << 22, 3 << 22], [1 << 15, 1 << 6, 2 << 13, 3 << 13]
    modes = [usual | bits for bits in (arm if host_target().is_arm else x86)]
"""


def test_workers_take_the_mode_of_each_call():
    script = """
    x = np.tile([3e-308, 1e-310, 1.1, 0.7, -1.3], 400_000)
    y = np.tile([1e-3, 1e10, 1.7, 0.9, 1.9], 400_000)
    product, seen = fx.jit(np.multiply), set()
    for mode in [*modes, usual, *modes]:
        set_mode(mode)
        expected = (x * y).tobytes()
        assert all(product(x, y).tobytes() == expected for _ in range(8))
        seen.add(expected)
    print(len(seen) == len(modes) + 1)
    """
    assert run_python(PRELUDE + script, FXFORMS_NUM_THREADS="4") == "True"


def test_the_mode_of_the_first_call_leaves_no_mark_on_the_code():
    script = """
    x, tiny = np.linspace(-103, 3, 999, dtype=np.float32), np.float32(2.0**-140)
    inner = fx.jit(lambda x, a: (np.exp(x), np.log1p(np.abs(x)), x * tiny, x * (a / 3)))

    def results(first_mode):
        f = fx.jit(lambda x: inner(x, tiny))
        set_mode(first_mode)
        f(x)
        assert get_mode() | 0x3F == first_mode | 0x3F  # but for x86's flags of what has happened
        set_mode(usual)
        return np.stack(f(x)).tobytes()

    print(len({results(mode) for mode in [*modes, usual]}))
    """
    assert run_python(PRELUDE + script) == "1"


@pytest.mark.parametrize(
    ("target", "reads", "writes"),
    [(BASELINE_X86, "stmxcsr", "ldmxcsr"), (AARCH64, r"mrs\s+x\d+, FPCR", r"msr\s+FPCR")],
)
def test_the_pool_passes_the_mode_on_for_each_kind_of_cpu(target, reads, writes):
    threads.define_pool(module := LlvmModule(target))
    assembly = machine_code.assembly(module)
    assert re.search(reads, assembly) and re.search(writes, assembly)
    assert engine.object_code(module, optimize=False)
