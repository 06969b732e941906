"""Random programs under random stacks of transforms obey the three laws.

The outermost transform of a stack is compared with its slow definition over the rest of the stack,
and so on down to plain NumPy.
"""

import contextlib
import math
import os

import numpy as np
import pytest
from hypothesis import event, given, reject, settings
from hypothesis import strategies as st

import fxforms as fx
import fxforms.numpy as fnp
from fxforms.testing import _assert_same, _rounding, check_grads, check_jit, check_vmap
from tests.programs import OPERATIONS, Step, run, shapes, steps, valid_steps

PROGRAMS = int(os.environ.get("FXFORMS_FUZZ_PROGRAMS", "400"))
# A long run is cut into batches, which pytest-xdist shares out.
BATCHES = math.ceil(PROGRAMS / 1000)
DEEPEST_STACK = 4


@pytest.fixture(scope="module", autouse=True)
def small_disk_cache(tmp_path_factory):
    """Programs share pieces, so this saves time. A wrong hit would show as a mismatch."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FXFORMS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FXFORMS_CACHE_MB", "16")
        yield


def floating(outs):
    return [out for out in outs if out.dtype.kind == "f"]


def with_grad(f):
    def total(*xs):
        return sum(np.sum(np.sin(out)) for out in floating(f(*(x.copy("K") for x in xs)))) + 0.0

    return lambda *xs: list(fx.grad(total, (0, 1))(*xs))


def with_jvp(f):
    return lambda *xs: fx.jvp(
        lambda *xs: floating(f(*(x.copy("K") for x in xs))), xs, [*map(np.cos, xs)]
    )[1]


def on_copy_of_shared(f, in_dims):
    def copying(*xs):
        return f(*(x.copy() if dim is None else x for x, dim in zip(xs, in_dims, strict=True)))

    return copying


def check_inside_a_transform(f, inputs):
    plain, given = ([x.copy("K") for x in inputs] for _ in range(2))
    found = fx.vjp(f, *given)[0]
    _assert_same((found, given), (f(*plain), plain), "inside a transform against NumPy")


class IllConditioned(Exception):
    """Rounding alone moves this program's results too far for a comparison to mean anything."""


def is_far(x, moved, inputs):
    scale = max(np.abs(x).max(initial=0), 1e-2)
    return np.abs(x - moved).max(initial=0) > scale * _rounding(inputs) / 2


def require_conditioning(f, inputs, rng):
    """Inputs are nudged both ways, since a jump within rounding of them lies on only one side."""
    nudges = [8 * np.finfo(x.dtype).eps * rng.normal(size=x.shape) for x in inputs]

    def at(sign):
        pairs = zip(inputs, nudges, strict=True)
        return floating(f(*(np.array(x * (1 + sign * nudge), x.dtype) for x, nudge in pairs)))

    for x, *nearby in zip(floating(f(*map(np.array, inputs))), at(1), at(-1), strict=True):
        if np.abs(x).max(initial=0) > 1e4 or is_far(x, np.array(nearby), inputs):
            raise IllConditioned("huge, or sensitive to its inputs")


def require_accuracy(f, inputs):
    """A nudge seldom changes how a large sum rounds, so double precision must show that error."""
    rng = np.random.default_rng(0)
    for spread in (0, *[1e-3] * 8):
        point = [np.array(x * rng.normal(1, spread, x.shape), x.dtype) for x in inputs]
        precise = floating(f(*(x.astype(float) for x in point)))
        for exact, rounded in zip(precise, floating(f(*point)), strict=True):
            if is_far(exact, rounded, inputs):
                raise IllConditioned("the reference is inaccurate in float32")


@contextlib.contextmanager
def where_accurate(reference, inputs):
    """Costly, so asked only where the answer matters. It never sees the result under test."""
    try:
        yield
    except AssertionError:
        require_accuracy(reference, inputs)
        raise


def looped(f, size, in_dims):
    def sample(xs, i):
        pairs = zip(xs, in_dims, strict=True)
        return (x if dim is None else np.take(x, i, dim) for x, dim in pairs)

    return lambda *xs: fx.tree_map(
        lambda *outs: np.stack(outs), *(f(*sample(xs, i)) for i in range(size))
    )


def check_stack(program, inputs, stack, rng):
    def f(*xs):
        # vmap hands a 0-d sample over as a scalar, which could not be written to.
        return run(program, *(x if x.ndim else fnp.copy(x) for x in xs))

    require_conditioning(f, inputs, rng)
    check_inside_a_transform(f, inputs)
    has_room_for_jit = len(stack) < DEEPEST_STACK and stack[-1] != "jit"
    for transform in [*stack, "jit"] if has_room_for_jit else stack:
        if transform == "jit":
            with where_accurate(f, inputs):
                check_jit(f, inputs)
            f = fx.jit(f)
        elif transform in ("grad", "jvp"):
            if all(x.dtype == np.float64 for x in inputs):
                check_grads(f, inputs, order=1)
            f = with_grad(f) if transform == "grad" else with_jvp(f)
            require_conditioning(f, inputs, rng)
        else:
            size, *in_dims = transform
            f = on_copy_of_shared(f, in_dims)
            inputs = [
                x
                if dim is None
                else np.stack([x, *rng.normal(size=(size - 1, *x.shape)).astype(x.dtype)], dim)
                for x, dim in zip(inputs, in_dims, strict=True)
            ]
            require_conditioning(fx.vmap(f, tuple(in_dims)), inputs, rng)
            with where_accurate(looped(f, size, in_dims), inputs):
                check_vmap(f, inputs, tuple(in_dims))
            f = fx.vmap(f, tuple(in_dims))


checked, failed = set(), set()


def check_program(candidates, input_shapes, dtypes, stack, seed):
    rng = np.random.default_rng(seed)
    inputs = [rng.normal(size=s).astype(d) for s, d in zip(input_shapes, dtypes, strict=True)]
    program = valid_steps(candidates, inputs)
    # Only a program that is new, and that is checked to the end, counts.
    identity = hash((*program, input_shapes, dtypes, *stack))
    # One that has failed must run again while it is shrunk, even if it passed on other inputs.
    if not program or (identity in checked and identity not in failed):
        reject()
    try:
        check_stack(program, inputs, stack, rng)
    except IllConditioned as reason:
        event(f"ill-conditioned: {reason}")
        reject()
    except Exception as error:
        # The one refusal that a valid program may meet.
        if not (isinstance(error, fx.TransformError) and "layout" in str(error)):
            failed.add(identity)
            raise
        event("refused for an unknown layout")
        reject()
    checked.add(identity)
    event(f"steps: {len(program) // 4 * 4} or more")
    event(f"transforms drawn: {len(stack)}")


vmaps = st.sampled_from([(2, 0, 0), (3, -1, None), (2, None, 0), (1, 0, -1)])
transforms = st.sampled_from(["grad", "jvp", "jit"]) | vmaps


@pytest.mark.filterwarnings("ignore:.*has been compiled")
@pytest.mark.parametrize("batch", range(BATCHES))
@settings(max_examples=math.ceil(PROGRAMS / BATCHES))
@given(
    candidates=st.lists(steps(OPERATIONS), min_size=6, max_size=20),
    input_shapes=shapes.flatmap(lambda s: st.tuples(st.just(s), st.sampled_from([s, s[1:], ()]))),
    dtypes=st.sampled_from(["dd", "dd", "dd", "ff", "fd"]),
    stack=st.lists(transforms, min_size=1, max_size=DEEPEST_STACK),
    seed=st.integers(0, 999),
)
def test_random_programs(batch, candidates, input_shapes, dtypes, stack, seed):
    check_program(candidates, input_shapes, dtypes, stack, seed)


FAILURES_FOUND = {
    "too steep for the usual step": (
        [
            ("index", 32),
            ("add_at", 0),
            ("while", 0),
            ("add_at", 0),
            ("index", 0),
            ("update_part", 0),
        ],
        ((3, 3, 9), (3, 3, 9)),
        ["grad"],
    ),
    "a steep result beside a large one": (
        [
            ("index", 0),
            ("transpose", 0, 2),
            ("broadcast", 0),
            ("while", 0),
            ("update_part", 0),
            ("update_part", 0),
            ("row", 0),
        ],
        ((9, 9), (9, 9)),
        ["grad"],
    ),
    "a transposed result": (
        [("transpose", 0), ("checkpoint", 0), ("reshape", 0), ("fill", 0)],
        ((3, 3), (3, 3)),
        ["grad"],
    ),
    "a write to a 0-d sample": ([("out", 39)], ((), ()), [(2, 0, 0)]),
    "a write to a shared scalar": ([("in_place", 0)], ((), ()), [(2, 0, 0), (3, -1, None)]),
}


def step(name, choice, operand=0):
    return Step(name, operand, 0, choice)


@pytest.mark.parametrize(
    ("program", "shapes", "stack"), FAILURES_FOUND.values(), ids=FAILURES_FOUND
)
def test_programs_that_once_failed(program, shapes, stack):
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=shape) for shape in shapes]
    with contextlib.suppress(IllConditioned):  # the steep ones are, once differentiated
        check_stack([step(*parts) for parts in program], inputs, stack, rng)


def test_a_program_whose_maximum_was_tied_by_rounding():
    program = [step("stack", 0), *[step("index", 0)] * 2, Step("checkpoint", 0, 2, 0)]
    program += [step("index", 0), step("softmax", 0)]
    rng = np.random.default_rng(773)
    inputs = [rng.normal(size=(3, 17, 3)).astype(np.float32) for _ in range(2)]
    check_stack(program, inputs, ["jvp"], rng)


def test_a_program_that_magnifies_the_rounding_of_a_large_sum():
    program = [step("softmax", 57), step("centre", 15, 2), step("index", 19, 2), step("index", 0)]
    program += [step("index", 53, 1), step("add_at", 1), step("index", 0), step("index", 0, 1)]
    program += [step("centre", 14, 5), step("index", 4, 5), step("row", 0, 1), step("binary", 2, 8)]
    program += [step("reshape", 0), step("while", 0, 2)]

    def check(dtype):
        rng = np.random.default_rng(63)
        inputs = [rng.normal(size=shape).astype(dtype) for shape in [(3, 4, 17), (4, 17)]]
        check_stack(program, inputs, ["grad", "grad"], rng)

    check(np.float64)
    with contextlib.suppress(IllConditioned):
        check(np.float32)


@pytest.mark.parametrize(
    ("dtype", "offset", "outcome"),
    [("f", 0, AssertionError), ("d", 1e5, AssertionError), ("f", 1e5, IllConditioned)],
)
def test_only_an_inaccurate_reference_excuses_a_mismatch(dtype, offset, outcome):
    reference = looped(lambda x: [np.sin(x + offset)], 2, [0])
    with pytest.raises(outcome), where_accurate(reference, [np.array([0.3, 0.7], dtype)]):
        raise AssertionError
