"""Native products and pooling equal NumPy's on every kind of CPU, and keep to their buffers."""

import numpy as np
import pytest

from fxforms import ops
from fxforms.compiler.kernels.products import blocking
from fxforms.compiler.kernels.products.packing import Move
from fxforms.compiler.llvm.target import host_target
from fxforms.compiler.runtime.engine import object_code
from fxforms.ops import pooling
from fxforms.ops.convolution import convolve, convolve_to_image, convolve_to_kernel
from fxforms.ops.windows import image_shape, kernel_shape, make_window, response_shape
from tests.compiler.guarded import TARGETS, lower, run, small_integers
from tests.compiler.machine_code import AARCH64

each_target = pytest.mark.parametrize("target", TARGETS)

# Subscripts, and the sizes of their labels in alphabetical order.
CONTRACTIONS = [
    ("mk,kn->mn", (5, 9, 131)),
    ("mk,nk->mn", (67, 41, 70)),
    ("mk,nk->mn", (21, 203, 3)),
    ("km,kn->mn", (700, 203, 130)),
    ("mk,kn->mn", (100_000, 3, 5)),
    ("m,n->mn", (1030, 1024)),
    ("mjzk,nkzj->nzm", (3, 5, 7, 9, 2)),
    ("ka,bkc->cab", (33, 50, 47, 4)),
    ("akb,kn->nba", (17, 50, 70, 2)),
]

# Labels, their sizes in alphabetical order, then image, kernel, stride, padding and dilation.
CONVOLUTIONS = [
    (("nc", "oc", "no"), (9, 2, 35), ((7, 6), (3, 3), (1, 1), (1, 1), (1, 1))),
    (("nc", "oc", "no"), (1, 3, 7), ((30, 35), (3, 2), (1, 1), (0, 4), (1, 3))),
    (("zc", "zoc", "zo"), (17, 20, 2), ((5, 4), (3, 3), (2, 2), (1, 1), (1, 1))),
    (("ngc", "goc", "ngo"), (2, 3, 2, 1), ((41,), (4,), (6,), ((0, 3),), (2,))),
    (("nc", "zoc", "zno"), (3, 2, 5, 2), ((2, 9, 8), (1, 4, 4), (1, 4, 4), (1, 0, 0), (1, 1, 1))),
]

# Image, kernel, stride, padding, dilation and ceil_mode.
POOLS = [
    ((4, 70), (2, 2), (2, 2), (0, 0), (1, 1), False),
    ((7, 8), (3, 3), (2, 2), (1, 1), (1, 1), True),
    ((9, 23), (4, 5), (1, 3), (2, 1), (1, 2), False),
    ((40,), (3,), (11,), (1,), (1,), False),
]


def contraction_case(subscripts, sizes, dtype):
    rng = np.random.default_rng(0)
    *terms, _ = ops.parse_subscripts(subscripts)
    size = dict(zip(sorted(set("".join(terms))), sizes, strict=True))
    return [small_integers(rng, [size[label] for label in term], dtype) for term in terms]


def convolution_cases(labels, sizes, geometry, dtype):
    rng = np.random.default_rng(0)
    window = make_window("test", *geometry)
    size = dict(zip(sorted(set("".join(labels))), sizes, strict=True))
    x, w, y = (
        small_integers(rng, (*(size[label] for label in term), *spatial(window)), dtype)
        for term, spatial in zip(labels, (image_shape, kernel_shape, response_shape), strict=True)
    )
    calls = (convolve, [x, w]), (convolve_to_image, [w, y]), (convolve_to_kernel, [x, y])
    return [(*call, {"labels": labels, "window": window}) for call in calls]


def pooling_cases(geometry, dtype):
    """With ties everywhere, and NaN and infinities in some planes."""
    rng = np.random.default_rng(0)
    window = make_window("test", *geometry)
    x, t = small_integers(rng, (2, 5, *image_shape(window)), dtype)
    g = small_integers(rng, (5, *response_shape(window)), dtype)
    x[0], x[1].flat[::5], t[2].flat[::7], g[3].flat[::3] = -np.inf, np.nan, np.inf, np.inf
    peak = pooling.window_max(x, window=window)
    calls = [
        (pooling.window_max, [x]),
        (pooling.mean_at_maxima, [t, x, peak]),
        (pooling.share_among_maxima, [g, x, peak]),
        (pooling.window_sum, [t]),
        (pooling.window_spread, [g]),
    ]
    return [(*call, {"window": window}) for call in calls]


def check_contraction(subscripts, arrays, target):
    found = run(ops.contract, arrays, target, subscripts=subscripts)
    assert np.array_equal(found, np.einsum(subscripts, *arrays, optimize=True))


def alternating_dtypes(rows):
    return [(row, (np.float32, np.float64)[i % 2]) for i, row in enumerate(rows)]


@each_target
@pytest.mark.parametrize(("row", "dtype"), alternating_dtypes(CONTRACTIONS))
def test_contractions(row, dtype, target):
    check_contraction(row[0], contraction_case(*row, dtype), target)


@each_target
@pytest.mark.parametrize("vectors", [1, 2, 3, 4])
def test_sizes_either_side_of_a_tile(vectors, target):
    dtype = np.dtype(np.float32 if vectors % 2 else np.float64)
    width = vectors * target.vector_bytes // dtype.itemsize
    for rows, columns in [(4 + vectors, width - 1), (24, width), (25, width + 1)]:
        arrays = contraction_case("mk,kn->mn", (20, rows, columns), dtype)
        check_contraction("mk,kn->mn", arrays, target)


@each_target
def test_reversed_sparse_and_repeated_operands(target):
    x, y = contraction_case("zmk,zkn->zmn", (26, 19, 66, 2), np.float32)
    check_contraction("zmk,zkn->zmn", [x[:, ::-1, ::2], y[::-1, ::-2, ::-3]], target)
    repeated = np.broadcast_to(x[:, :, :1], x.shape), np.broadcast_to(y[:1, :, :1], y.shape)
    check_contraction("zmk,zkn->zmn", repeated, target)


@each_target
@pytest.mark.parametrize(("row", "dtype"), alternating_dtypes(CONVOLUTIONS))
def test_convolutions(row, dtype, target):
    for primitive, arrays, params in convolution_cases(*row, dtype):
        found = run(primitive, arrays, target, **params)
        np.testing.assert_array_equal(found, primitive(*arrays, **params), primitive.name)


@each_target
@pytest.mark.parametrize(("row", "dtype"), alternating_dtypes(POOLS))
def test_pooling(row, dtype, target):
    for primitive, arrays, params in pooling_cases(row, dtype):
        found = run(primitive, arrays, target, **params)
        np.testing.assert_allclose(found, primitive(*arrays, **params), 0, 1e-6, True, primitive)


@each_target
@pytest.mark.parametrize("move", Move)
def test_every_move_is_right_on_every_layout(move, target, monkeypatch):
    """Whichever is cheapest, and with blocks that begin and end in the middle of runs."""
    plan_product = blocking.plan_product

    def forced(*args):
        plan = plan_product(*args)
        rows, columns = plan.rows._replace(size=11), plan.columns._replace(size=plan.width)
        depth = plan.depth._replace(size=13)
        return plan._replace(rows=rows, columns=columns, depth=depth, pack=move, unpack=move)

    monkeypatch.setattr(blocking, "plan_product", forced)
    for subscripts, dtype in [("aik,bkj->abij", np.float32), ("kia,jbk->jbai", np.float64)]:
        check_contraction(
            subscripts, contraction_case(subscripts, (3, 4, 21, 19, 30), dtype), target
        )


def product_cases():
    for (subscripts, sizes), dtype in alternating_dtypes(CONTRACTIONS):
        yield ops.contract, contraction_case(subscripts, sizes, dtype), {"subscripts": subscripts}
    for row, dtype in alternating_dtypes(CONVOLUTIONS):
        yield from convolution_cases(*row, dtype)


@each_target
def test_the_cases_reach_every_kind_of_plan(target, monkeypatch):
    plans, plan_product = [], blocking.plan_product
    monkeypatch.setattr(
        blocking, "plan_product", lambda *args: plans.append(plan_product(*args)) or plans[-1]
    )
    for primitive, arrays, params in product_cases():
        lower(primitive, arrays, target, **params)
    assert {bool(plan.pack) for plan in plans} == {bool(plan.unpack) for plan in plans} == {0, 1}
    assert any(plan.strip for plan in plans)
    widest = max(plan.width * plan.itemsize for plan in plans)
    assert any(plan.streams for plan in plans) == (widest >= 64)
    assert any(plan.parts > 1 for plan in plans)


def test_code_is_generated_for_aarch64():
    for primitive, arrays, params in [*product_cases(), *pooling_cases(POOLS[1], np.float32)]:
        code = object_code(lower(primitive, arrays, AARCH64, **params)[1])
        assert int.from_bytes(code[18:20], "little") == 183  # ELF's number for the architecture


def test_long_sums_stay_accurate():
    x = np.broadcast_to(np.float32(0.1), (2, 5_000_000))
    found = run(ops.contract, [x, x], host_target(), subscripts="mk,nk->mn")
    np.testing.assert_allclose(found, 5_000_000 * float(x[0, 0]) ** 2, rtol=1e-5)


def test_nan_and_infinity_reach_only_their_rows_and_columns():
    x, y = contraction_case("mk,kn->mn", (9, 11, 21), np.float32)
    x[10, 3], y[4, 20] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        expected = (x[:, :, None] * y).sum(1)
    found = run(ops.contract, [x, y], host_target(), subscripts="mk,kn->mn")
    np.testing.assert_array_equal(found, expected)
