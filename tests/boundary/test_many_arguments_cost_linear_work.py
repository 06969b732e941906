import itertools
import sys

import numpy as np
import pytest

import fxforms as fx


def calls_made_by(run):
    count = itertools.count()
    sys.setprofile(lambda *event: next(count))
    try:
        run()
    finally:
        sys.setprofile(None)
    return next(count)


def bump(*arrays, **shared):
    for array in fx.tree_leaves(arrays):
        array += 1
    return np.float64(0)


LAYOUTS = {
    "separate": lambda table: [row.copy() for row in table],
    "rows": list,
    "columns": lambda table: list(table.T.copy().T),
}


def warm(f, *args, **kwargs):
    f(*args, **kwargs)
    return lambda: f(*args, **kwargs)


def replayed(arrays):
    return warm(fx.make_fx(bump)(arrays), arrays)


def nested(arrays):
    def outer(table):
        return fx.vmap(bump)(list(table))

    return warm(fx.grad(lambda table: outer(table).sum()), np.array(arrays))


CASES = {
    "jit": lambda arrays: warm(fx.jit(bump), dict(enumerate(arrays))),
    "vmap": lambda arrays: warm(fx.vmap(bump), arrays),
    "grad": lambda arrays: warm(fx.grad(bump), arrays, shared=[*map(np.copy, arrays)]),
    "jvp": lambda arrays: lambda: fx.jvp(bump, arrays, arrays),
    "graph": replayed,
    "source": lambda arrays: lambda: str(fx.make_fx(bump)(*arrays)),
    "views of a tensor": nested,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", CASES)
def test_four_times_the_writes_take_four_times_the_calls(case, layout):
    few, many = (calls_made_by(CASES[case](LAYOUTS[layout](np.zeros((n, 2))))) for n in (16, 64))
    assert many < 4.2 * few


def write_all(written, read):
    for array in written:
        array[...] = 7
    return 0.0


@pytest.mark.parametrize("traced", [False, True])
def test_overlaps_are_found_exactly_where_numpy_finds_them(traced):
    rng, outcomes = np.random.default_rng(0), set()
    for trial in range(60):
        count = (3, 12)[trial % 2]
        columns = [*rng.permutation(40)[:count], *rng.integers(40, size=3)]
        keys = [(slice(rng.integers(3), None, rng.choice([1, 2, -1])), j) for j in columns]

        def call(table, keys=keys, count=count):
            views = [table[key] for key in keys]
            views[-1] = np.broadcast_to(views[-1], (2, *views[-1].shape))
            return fx.grad(lambda _, *rest: write_all(*rest))(0.0, views[:count], views[count:])

        table = np.zeros((4, 40))
        pairs = itertools.product(keys[:count], keys[count:])
        outcomes.add(shared := any(np.shares_memory(table[a], table[b]) for a, b in pairs))
        run = fx.grad(call) if traced else call
        if shared:
            with pytest.raises(fx.TransformError, match=r"args\[1\]\[\d+\].*with args\[2\]"):
                run(table)
            assert not table.any()
        else:
            run(table)
            assert all((table[key] == 7).all() for key in keys[:count])
    assert outcomes == {False, True}


def test_an_overlap_with_part_of_an_element_is_found():
    def call(z, part):
        return fx.grad(lambda _, *rest: write_all(*rest))(0.0, list(z.imag.T), part(z))

    for run in (call, fx.grad(call)):
        z = np.zeros((2, 12), complex)
        run(z, lambda z: z.real)
        assert (z == 7j).all()
        with pytest.raises(fx.TransformError, match="shares memory"):
            run(z, lambda z: z[1:, 5])
