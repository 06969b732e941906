import os

import numpy as np
import pytest

from fxforms import ops
from fxforms.compiler.executable import compile_program, lower
from fxforms.compiler.loops import vectorise
from fxforms.compiler.reports import describe_loops
from fxforms.ops.indexing import Window
from tests.compiler.guarded import TARGETS, small_integers
from tests.compiler.harness import assert_equal_numpy, program_of, run_guarded
from tests.compiler.machine_code import AARCH64, assembly
from tests.compiler.random_programs import random_program

EFFORT = int(os.environ.get("FXFORMS_TEST_EFFORT", "1"))


@pytest.mark.parametrize("seed", range(60 * EFFORT))
def test_random_programs_stay_within_their_buffers(seed):
    program, args = random_program(seed, limit=1500)
    (target,) = TARGETS[seed % len(TARGETS)].values
    assert_equal_numpy(run_guarded(program, args, target), program, args)


@pytest.mark.parametrize("seed", range(20 * EFFORT))
def test_random_programs_large_enough_for_chunks_and_threads(seed):
    program, args = random_program(seed, steps=8, limit=600_000, sizes=[3, 17, 130, 1001, 40_003])
    assert_equal_numpy(compile_program(program)(*args), program, args)


@pytest.mark.parametrize("seed", range(8 * EFFORT))
def test_random_programs_compile_for_aarch64(seed):
    program, _ = random_program(seed, steps=20)
    assert "ret" in assembly(lower(program, AARCH64).module)


def test_aarch64_loops_use_neon():
    x = np.ones(1001, np.float32)
    assert ".4s" in assembly(lower(program_of(lambda x: [ops.exp(x) * x], x), AARCH64).module)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_sizes_either_side_of_every_vector_width(target, dtype):
    widest = min(4 * target.vector_bytes // np.dtype(dtype).itemsize, 64)
    sizes = sorted({2**k + d for k in range(widest.bit_length() + 1) for d in (-1, 0, 1)})
    args = [small_integers(np.random.default_rng(n), n, dtype) for n in sizes]

    def of_each(x):
        everything = Window([range(x.shape[0])])
        in_place = ops.update_slice(x * x, ops.flip(x), window=everything, mode="add")
        return [in_place, ops.reduce_sum(x, axes=(0,))]

    program = program_of(lambda *xs: [y for x in xs for y in of_each(x)], *args)
    assert_equal_numpy(run_guarded(program, args, target), program, args)


@pytest.mark.parametrize(("rows", "columns"), [(128, 3), (1003, 5), (517, 41), (70_001, 2)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_over_rows_beside_work_on_each_row(rows, columns, dtype):
    def f(x, w):
        top = ops.reshape(ops.reduce_max(x * w, axes=(1,)), shape=(rows, 1))
        gaps = top - x
        return [ops.reduce_sum(gaps * x, axes=(0,)), ops.reduce_min(gaps + w, axes=(0, 1))]

    rng = np.random.default_rng(rows)
    args = [small_integers(rng, shape, dtype) for shape in [(rows, columns), columns]]
    program = program_of(f, *args)
    assert "accumulate" in str(describe_loops(program))
    assert_equal_numpy(compile_program(program)(*args), program, args)


def test_a_result_too_large_for_the_caches_is_streamed():
    args = [small_integers(np.random.default_rng(0), n, np.float32) for n in (3301, 1024)]
    program = program_of(lambda a, b: [ops.contract(a, b, subscripts="i,j->ij")], *args)
    assert "streamed" in str(describe_loops(program))
    assert_equal_numpy(compile_program(program)(*args), program, args)


def test_positions_beyond_32_bits():
    size = 2**32 + 64
    x = np.zeros(size, np.uint8)  # only the pages that are touched take memory
    x[[2**31, 2**32, size - 1]] = 1, 2, 3

    def f(x, i):
        return [ops.gather(x, i), ops.slice_axis(x, 0, range(0, size, 2**27)) + x.dtype.type(1)]

    args = [x, np.array([2**31, 2**32, -1, 0])]
    program = program_of(f, *args)
    assert_equal_numpy(compile_program(program)(*args), program, args)


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3), (1, 1), (1, 0, 5)])
def test_empty_and_single_axes(shape):
    def f(x):
        sums = [ops.reduce_sum(x, axes=(axis,)) for axis in range(x.ndim)]
        return [*sums, ops.reduce_prod(x, axes=(0,)), ops.concatenate(x, -x, axis=0), ops.cumsum(x)]

    x = np.full(shape, 2.0)
    program = program_of(f, x)
    assert_equal_numpy(compile_program(program)(x), program, [x])


def test_results_share_no_memory():
    x, constant = np.arange(6.0), np.ones(6)
    program = program_of(lambda x: [x, y := x + 1, y, ops.reshape(y, shape=(2, 3)), constant], x)
    results = compile_program(program)(x)
    assert_equal_numpy(results, program, [x])
    arrays = [x, constant, *results]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("shape", [(35, 2), (19, 3), (3, 5), (33, 7), (16, 18)])
def test_rows_are_transposed_for_vectors_across_them(shape, dtype, target, monkeypatch):
    def always_across_rows(nest, rank, changes, width):
        return None, 1 << 40

    monkeypatch.setattr(vectorise, "_best_own_axis", always_across_rows)
    monkeypatch.setattr(vectorise, "_WORTH_TRANSPOSING", -(1 << 40))

    def f(x, y):
        top = ops.reshape(ops.reduce_max(x, axes=(1,)), shape=(shape[0], 1))
        return [top * y - ops.flip(x)]

    args = list(small_integers(np.random.default_rng(0), (2, *shape), dtype))
    program = program_of(f, *args)
    assert "row0[i1] = " in str(describe_loops(program))
    assert_equal_numpy(run_guarded(program, args, target), program, args)
