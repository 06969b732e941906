import numpy as np
import pytest

import fxforms as fx

x = np.arange(4.0)


def test_slices_and_sets_count_by_value():
    take = fx.jit(lambda x, part: x[part])
    assert [take(x, slice(start, 3)).tolist() for start in (1, 2)] == [[1, 2], [2]]
    chosen, total = {1}, fx.jit(lambda x, chosen: sum(x[i] for i in chosen))
    assert [total(x, chosen), total(x, chosen)] == [1, 1]
    chosen.add(3)
    assert total(x, chosen) == 4


def test_a_numpy_integer_may_name_a_static_argument():
    assert fx.jit(lambda x, n: x[: int(n)], static_argnums=np.int64(1))(x, 2.0).tolist() == [0, 1]


def test_a_misspelt_static_name_is_refused():
    with pytest.raises(fx.TransformError, match="'stpes'"):
        fx.jit(lambda x, steps: x, static_argnames="stpes")
