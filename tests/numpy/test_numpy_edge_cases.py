"""Composite functions equal NumPy on awkward arrays, down to the type of what they raise.

Every call is tried on every array, whether or not it makes sense there.
"""

import warnings

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fxforms as fx
import fxforms.numpy as fxnp
from fxforms.core.errors import ConcretizationError
from fxforms.testing import _assert_same
from tests.test_three_laws import check_aliasing

nan, inf = np.nan, np.inf
ARRAYS = {
    "vector": np.array([0.5, -1.25, 3.0, 3.0, 0.0, 2.5]),
    "not finite": np.array([1.0, nan, -inf, 2.0, inf, nan, -0.0]),
    "float32": np.array([[1.5, -2, 0.25], [4, 0, 4]], np.float32),
    "NaN row": np.array([[nan, nan, nan], [2, nan, -1], [7, 3, 5]]),
    "Fortran": np.asfortranarray(np.sin(np.arange(24.0)).reshape(2, 4, 3)),
    "int8": np.array([3, -7, 0, 3, 100], np.int8),
    "uint8": np.array([[1, 0, 2], [2, 1, 1]], np.uint8),
    "bool": np.array([True, False, True]),
    "complex": np.array([1 + 2j, -1j, 1 - 2j, 0]),
    "single": np.array([2.5]),
    "empty": np.zeros(0),
    "no rows": np.zeros((0, 3)),
    "0-d": np.array(1.5),
}


def writing(function, *args):
    def call(x):
        function(x, *(arg(x) if callable(arg) else arg for arg in args))
        return x

    call.__name__ = f"{getattr(function, '__self__', function).__name__} with {args}"
    return call


def finite(x):
    return np.nan_to_num(x, posinf=0, neginf=0)


def ramp(x):
    return np.arange(x.size).reshape(x.shape)


def needs(version, *calls):
    return calls if np.lib.NumpyVersion(np.__version__) >= version else ()


PAD_MODES = "constant edge wrap reflect symmetric maximum minimum mean median linear_ramp".split()
FOLDS = (np.add, np.multiply, np.maximum, np.fmin, np.hypot, np.logaddexp, np.subtract)
LOGICAL_FOLDS = (np.logical_or, np.logical_xor, np.bitwise_and, np.gcd, np.equal)
METHODS = (
    "linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation "
    "interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased"
).split()
NAN_FUNCTIONS = (
    *(np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin),
    *(np.nanargmax, np.nanargmin, np.nancumsum, np.nancumprod),
)

CALLS = {
    "stacking": [
        *(lambda x, f=f: f([x, x]) for f in (np.hstack, np.vstack, np.dstack, np.column_stack)),
        lambda x: np.hstack([x, 1.0]),
        lambda x: np.vstack([x, x], dtype=np.float32),
        lambda x: np.hstack(x),
        lambda x: np.block([[x, x], [x, x]]),
        lambda x: np.block([x, [x]]),
        lambda x: np.block([(x, x)]),
        lambda x: np.block(x),
        lambda x: np.append(x, [1, 2]),
        lambda x: np.append(x, x, -1),
    ],
    "repeating": [
        *(lambda x, reps=reps: np.tile(x, reps) for reps in (2, (), (2, 1, 0), (1, 2), -1)),
        *(lambda x, n=n: np.repeat(x, n) for n in (2, 0, -1, [3])),
        lambda x: x.repeat([1, 0, 2], -1),
        *(lambda x, shape=shape: np.resize(x, shape) for shape in (9, (2, 2), (), 0, -1)),
        *(lambda x, by=by: np.roll(x, by) for by in (0, 2, -9, (1, 1))),
        lambda x: np.roll(x, (1, -1), (0, -1)),
        lambda x: np.roll(x, np.argmax(x) + 1, 0),
    ],
    "splicing": [
        *(lambda x, at=at: np.delete(x, at) for at in (0, [1, -1], slice(0, None, 2), 9, [])),
        lambda x: np.delete(x, [True, False, True], -1),
        *(lambda x, at=at: np.insert(x, at, 7) for at in (0, [1, 1, -1], slice(2), 30, [])),
        *(lambda x, at=at: np.insert(x, at, [4, 5], -1) for at in (1, [1], [2, 0])),
        lambda x: np.insert(x, 1, x, 0),
    ],
    "padding": [
        *(lambda x, m=m, w=w: np.pad(x, w, m) for m in PAD_MODES for w in (1, (0, 9))),
        *(lambda x, m=m: np.pad(x, (8, 2), m, reflect_type="odd") for m in PAD_MODES[2:5]),
        lambda x: np.pad(x, (1, 2), constant_values=(4, 5.5)),
        lambda x: np.pad(x, 2, "mean", stat_length=(1, 2)),
        lambda x: np.pad(x, 2, "linear_ramp", end_values=(1, 5)),
        lambda x: np.pad(x, ((1, 0), (0, 2))),
        *(lambda x, w=w: np.pad(x, w) for w in (0, -1, 1.5)),
        lambda x: np.pad(x, 1, "nearest"),
        *needs("2.4.0", lambda x: np.pad(x, {-1: (1, 2)})),
    ],
    "views": [
        *(np.atleast_1d, np.atleast_2d, np.atleast_3d, np.flipud, np.fliplr, np.diag, np.ix_),
        lambda x: np.atleast_2d(x, x.sum()),
        *(lambda x, f=f: f(x, [1]) for f in (np.hsplit, np.vsplit, np.dsplit)),
        *(lambda x, k=k: np.rot90(x, k, (-1, 0)) for k in range(4)),
        *(lambda x, a=a: np.rollaxis(x, *a) for a in ((-1,), (0, 2), (0, -1), (1, 5))),
        lambda x: [y.copy() for y in np.broadcast_arrays(x, np.ones((2, 1)))],
        lambda x: np.meshgrid(x, [1, 2], x),
        lambda x: np.meshgrid(x, x, sparse=True, indexing="ij", copy=False),
        lambda x: sliding_window_view(x, 2, -1),
        lambda x: sliding_window_view(x, (2, 2)),
        lambda x: sliding_window_view(np.tile(x, 4), 9, -1)[..., ::2, :].copy(),
        *needs("2.1.0", lambda x: np.unstack(x, axis=-1)),
    ],
    "sorting": [
        *(np.sort, np.argsort, np.sort_complex),
        lambda x: np.sort(x, None),
        lambda x: np.argsort(x, 0, stable=True),
        lambda x: np.sort(x, kind="best"),
        *(lambda x, k=k: np.partition(x, k) for k in (1, [0, -1], 9)),
        lambda x: np.argpartition(x, 1, None),
        lambda x: np.lexsort((x, x == 3)),
        lambda x: np.lexsort(x),
        lambda x: np.searchsorted(np.sort(x), x, "right"),
        lambda x: np.searchsorted(x, 2, sorter=np.argsort(x)),
        lambda x: np.searchsorted([0, 1, 3], x),
        *(lambda x, b=b: np.digitize(x, b, True) for b in ([0, 1, 3], [3, 1, 0], [0, 3, 1])),
        lambda x: np.digitize([0, 2.5], np.sort(x)[::-1]),
        lambda x: np.isin(x, [3, 1, nan]),
        lambda x: np.isin(x, np.arange(40), invert=True),
        lambda x: np.isin([0, 2.5], x),
    ],
    "matrices": [
        *(np.tril, np.triu, np.trace, np.vander, np.diagflat),
        *(lambda x, f=f, k=k: f(x, k) for f in (np.diag, np.tril, np.triu) for k in (-1, 2)),
        lambda x: x.trace(1, -1, 0, np.complex128),
        *(lambda x, n=n: np.vander(x, n, True) for n in (0, 3)),
        *(lambda x, y=y: np.kron(x, y) for y in (2.0, [1, 2], [[1], [2]])),
        lambda x: np.cross(x, [1, 2, 3]),
        lambda x: np.cross(x, x[::-1], axisc=0),
        lambda x: np.cross([1, 2], x),
        lambda x: np.cross(x, [1, 2], axis=0),
        lambda x: np.vdot(x, x),
        lambda x: np.vecdot(x, x),
        lambda x: np.vecdot(x, x, axis=0, keepdims=True),
        lambda x: np.vecdot(x, [1]),
        *needs("2.2.0", lambda x: np.matvec(x, [1, 2, 3]), lambda x: np.vecmat(x, x[..., None])),
    ],
    "queries": [
        *(np.iscomplexobj, np.isrealobj, np.iscomplex, np.isreal, np.isposinf, np.isneginf),
        *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from, np.count_nonzero),
        lambda x: np.ones(1, np.result_type(x, 1.0)),
        lambda x: np.ones(1, np.common_type(x)),
        lambda x: np.ones(1, np.min_scalar_type(x)),
        lambda x: np.can_cast(x, np.float32),
        lambda x: np.count_nonzero(x, -1, keepdims=True),
        lambda x: (np.shares_memory(x, x[::2]), np.shares_memory(x[1::2], x[::2])),
        lambda x: np.may_share_memory(x, x.copy()),
        lambda x: np.isclose(x, x + 1e-7, equal_nan=True),
        lambda x: np.isclose(2, x, atol=1),
        lambda x: (np.allclose(x, x), np.array_equal(x, x), np.array_equal(x, x, True)),
        lambda x: (np.array_equiv(x, [x, x]), np.array_equiv(x, [1, 2]), np.array_equal(x, None)),
    ],
    "pointwise": [
        *(np.deg2rad, np.degrees, np.modf, np.frexp, np.spacing, np.bitwise_count, np.fix),
        *(np.angle, np.sinc, np.i0, np.nan_to_num, np.real_if_close, np.packbits, np.unpackbits),
        *(
            lambda x, f=f: (f(x, 2), f(x, x[::-1]))
            for f in (np.fmax, np.fmin, np.heaviside, np.float_power, np.logaddexp2, np.gcd, np.lcm)
        ),
        lambda x: np.ldexp(x, 3),
        *(lambda x, d=d: np.round(x * 7, d).copy() for d in (0, 1, -1)),
        lambda x: np.angle(x, deg=True),
        lambda x: np.nan_to_num(x, False, 1, 2, 3),
        lambda x: np.real_if_close(x + 1e-20j),
        lambda x: np.packbits(x, 0, "little"),
        *(lambda x, n=n: np.unpackbits(x, -1, n, "little") for n in (3, -3, 30, -30)),
    ],
    "writes": [
        writing(np.copyto, 2),
        writing(np.copyto, 2.5),
        writing(np.copyto, lambda x: x[::-1], "no", lambda x: x > 0),
        writing(np.copyto, np.float64(2.5), "unsafe"),
        *(writing(np.put, [0, 7, -1], [5, 6], mode) for mode in ("raise", "wrap", "clip")),
        writing(np.put_along_axis, lambda x: np.argmax(x, 0, keepdims=True), 9, 0),
        writing(np.putmask, lambda x: x != 0, [5, 6]),
        writing(np.putmask, lambda x: x != 0, np.array([0.5])),
        writing(np.place, lambda x: x != 0, [5, 6]),
        writing(np.place, [True], [5]),
        writing(np.fill_diagonal, 9),
        writing(np.fill_diagonal, [8, 9]),
        lambda x: writing(np.fill_diagonal, [8, 9], True)(np.tile(x, (4, 1))),
        lambda x: x.sort(0),
    ],
    "ufunc methods": [
        *(lambda x, f=f: f.reduce(x) for f in FOLDS + LOGICAL_FOLDS),
        *(lambda x, f=f: f.reduce(x, None, keepdims=True) for f in FOLDS),
        *(lambda x, f=f: f.reduce(x, -1, initial=1, where=x != 0) for f in FOLDS),
        *(lambda x, f=f: f.accumulate(x, -1) for f in FOLDS + LOGICAL_FOLDS),
        *(lambda x, f=f: f.reduceat(x, [0, 2, 1, 1], -1) for f in FOLDS),
        *(lambda x, f=f: f.outer(x, [1, 2]) for f in FOLDS[:2]),
        *(writing(f.at, [0, 1, 0, 0], 2) for f in FOLDS),
        writing(np.maximum.at, lambda x: np.argsort(x.real.ravel()) % 2, lambda x: x.ravel()),
        writing(np.negative.at, [0, 1, 0]),
        writing(np.add.at, [0, 0], -0.5),
    ],
    "calculus": [
        *(np.diff, np.ediff1d, np.gradient, np.trapezoid, np.unwrap),
        *(lambda x, n=n: np.diff(x, n, 0) for n in (0, 2, -1)),
        lambda x: np.diff(x, prepend=0, append=x),
        lambda x: np.ediff1d(x, [1, 2], x),
        lambda x: np.gradient(x, 0.5, edge_order=2),
        *(lambda x, n=n: np.gradient(x, [0, 1, 4], axis=-1, edge_order=n) for n in (1, 2)),
        lambda x: np.trapezoid(x, x, axis=0),
        lambda x: np.trapezoid(x, [0, 1, 4]),
        *(lambda x, p=p: np.unwrap(x, period=p, axis=0) for p in (4, 3, 2.5)),
        lambda x: np.interp(x, [0, 1, 1, 3], [1, 2, 5, -1], left=9),
        lambda x: np.interp([-1, 0, 0.5, 1.5, 2, 2.5, 3.5, 6, 9, nan], np.arange(x.size), x),
        lambda x: np.interp(x, [0.5, 3, 1], [1, 2j, 3], period=-2),
        *(
            lambda x, f=f, m=m, v=v: (f(x, v, m), f(v, x, m))
            for f in (np.convolve, np.correlate)
            for m, v in (("full", [1, 2j]), ("same", [1, 2]), ("same", [1] * 9), ("valid", [3, 1]))
        ),
        lambda x: np.convolve(x, x),
        lambda x: np.convolve(np.tile(x, 9), np.tile(x, 6), "same"),
        *needs(
            "2.1.0",
            lambda x: np.cumulative_sum(x, include_initial=True),
            lambda x: np.cumulative_prod(x, axis=-1, include_initial=True),
        ),
    ],
    "statistics": [
        *(np.ptp, np.average, np.cov, np.corrcoef, np.median, np.nanmedian),
        lambda x: np.ptp(x, -1, keepdims=True),
        lambda x: np.average(x, -1, returned=True),
        lambda x: np.average(x, -1, [1, 2, 5], True, keepdims=True),
        lambda x: np.average(x, (-1, 0), np.ones((3, 2))),
        lambda x: np.average(x, weights=x - x),
        lambda x: np.average(x, weights=abs(x)),
        lambda x: np.cov(x, x * x, False, ddof=0),
        lambda x: np.cov(x, fweights=[1, 3, 2], aweights=[0.5, 1, 2], dtype=np.complex64),
        lambda x: np.cov(x, fweights=[1, 0.5, 2]),
        lambda x: np.corrcoef(x, x * x),
        *(lambda x, f=f: f(x, (0, -1), keepdims=True) for f in (np.median, np.nanmedian)),
        *(lambda x, f=f: f(x, -1) for f in (np.median, np.nanmedian)),
    ],
    "quantiles": [
        *(lambda x, m=m: np.quantile(x, [0, 0.25, 0.5, 0.7, 1], -1, method=m) for m in METHODS),
        *(lambda x, m=m: np.nanpercentile(x, [10, 50, 75], -1, method=m) for m in METHODS),
        *(
            lambda x, f=f, q=q: f(np.atleast_1d(x), q, keepdims=True)
            for f in (np.quantile, np.percentile, np.nanquantile)
            for q in (0.3, 1.0, [[0.5]], 101)
        ),
        *(
            lambda x, f=f: f(x, [0, 0.4, 1], -1, method="inverted_cdf", weights=ramp(x) + 1)
            for f in (np.quantile, np.nanquantile)
        ),
        lambda x: np.quantile([4, 1, 2.0], abs(x) / 3),
        lambda x: np.quantile(x, 0.5, method="mode"),
        lambda x: np.nanquantile(np.resize(x, 10), np.float32([0.3, 0.6]), method="inverted_cdf"),
        *needs(
            "2.4.0",
            lambda x: np.nanquantile(x, 1),
            lambda x: np.quantile(x, [0, 0.4], -1, method="inverted_cdf", weights=ramp(x)),
        ),
    ],
    "skipping NaN": [
        *NAN_FUNCTIONS,
        *(lambda x, f=f: f(x, -1) for f in NAN_FUNCTIONS),
        *(lambda x, f=f: f(x, 0, keepdims=True, where=x != 2) for f in NAN_FUNCTIONS[:7]),
        lambda x: np.nanmax(x, -1, initial=2.5, where=x != 3),
        lambda x: np.nanstd(x, -1, ddof=2),
        lambda x: np.nanvar(x, correction=1, mean=1.0),
        lambda x: np.nanmean(x, dtype=int),
    ],
    "histograms": [
        lambda x: np.bincount(x),
        lambda x: np.bincount(x.ravel(), x.ravel(), 4),
        lambda x: np.bincount([2, 0, 2], x),
        *(lambda x, b=b: np.histogram(x.real, b) for b in (3, [0, 1, 3], "sturges", 0, [1, 0])),
        lambda x: np.histogram(x.real, 4, (-1, 3), True, np.ones(x.shape, np.float32)),
        lambda x: np.histogram([0, 1, 1.5], 2, weights=x),
        lambda x: np.histogram_bin_edges(x.real, 2),
        lambda x: np.histogram2d(x.real, x.real[::-1] * 2, (2, [-1, 0, 4]), density=True),
        lambda x: np.histogramdd(x.real, 2),
    ],
    "shapes that depend on data": [
        *(np.nonzero, np.flatnonzero, np.argwhere, np.unique, np.unique_values),
        *(lambda x, f=f: f(np.atleast_1d(x)) for f in (np.unique_all, np.unique_inverse)),
        *(np.unique_counts, np.trim_zeros, np.emath.sqrt, np.emath.arccos),
        lambda x: np.unique(x, True, True, True, 0),
        lambda x: np.unique(x, return_counts=True, equal_nan=False),
        *(lambda x, f=f: f(x, [3, 0, 8]) for f in (np.union1d, np.setdiff1d, np.setxor1d)),
        lambda x: np.intersect1d(ar2=x, ar1=[3, 0, 8], return_indices=True),
        lambda x: x.compress([False, True], -1),
        lambda x: np.compress([0, 0, 0, 0, 0, 1], x),
        lambda x: np.extract(x != 0, x),
        lambda x: np.trim_zeros(np.pad(x, (1, 2)), "f"),
        lambda x: np.trim_zeros(np.pad(x, (1, 2))),
    ],
    "choosing": [
        lambda x: np.select([x == 3, x != 0], [7, x], 0.5),
        lambda x: np.select([x], [x]),
        *(lambda x, m=m: np.choose(x, [1, 2.5, [3]], mode=m) for m in ("raise", "wrap", "clip")),
        lambda x: np.choose(x == 0, [x, 9]),
        lambda x: np.piecewise(x, [x == 3, x == 0], [np.square, 5, lambda v: v * 2]),
        lambda x: np.piecewise(x, x != 0, [lambda v: v - v.mean()]),
        lambda x: np.piecewise(x, [x != 0], [1, 2, 3]),
        lambda x: np.apply_along_axis(lambda v, k: np.outer(v, k), 0, x, [1, 2]),
        lambda x: np.apply_along_axis(np.sum, -1, x),
        lambda x: np.apply_over_axes(np.sum, x, (0, -1)),
        *(lambda x, o=o: np.unravel_index(x, (2, 3), o) for o in "CF"),
        *(lambda x, m=m: np.ravel_multi_index((x, 1), (3, 4), m) for m in ("raise", "wrap")),
    ],
    "polynomials": [
        np.poly,
        lambda x: np.sort_complex(np.round(np.roots(x), 6)),
        lambda x: (np.polyval(x, [2]), np.polyval([1, 2, 3], x)),
        *(lambda x, f=f: f(x, [1, 2]) for f in (np.polyadd, np.polysub, np.polymul, np.polydiv)),
        lambda x: np.polymul(np.pad(x, (1, 0)), x),
        *(
            lambda x, m=m: (np.polyder(x.ravel(), m), np.polyint(x.ravel(), m, 3))
            for m in (0, 1, 2, -1)
        ),
        lambda x: np.polyfit(np.arange(len(x)) + 1, finite(x), 1),
        lambda x: np.polyfit([0, 1, 3.0], finite(x), 1, w=[1, 2, 3], cov=True),
        lambda x: np.polyfit(finite(x).real[:3] + 5, [0, 1, 3.0], 1, full=True),
    ],
    "ranges": [
        *(lambda x, n=n: np.linspace(x, 4, n, retstep=True) for n in (0, 1, 3, -1)),
        lambda x: np.linspace(0, x, 4, False, axis=-1, dtype=np.int16),
        lambda x: np.logspace(x, 1, 3, base=2),
        lambda x: np.logspace(0, 1, 3, base=x, axis=-1),
        lambda x: np.geomspace(x + 9, 2, 4),
        lambda x: np.geomspace(-1, x, 3, False),
        lambda x: fxnp.require(x, complex, "CW"),
        lambda x: (np.ones(2, like=x), np.eye(2, like=x), np.arange(3, like=x)),
    ],
}


def inside_a_transform(call, array, check):
    """The result under `vmap`, or under `grad` if the call needs actual values."""

    def observed(x):
        result = call(x)
        check(result, x)
        return result, x

    order = "F" if np.isfortran(array) else "C"
    try:
        batched = fx.vmap(lambda x: observed(np.copy(x, order)))(np.array([array]))
        return fx.tree_map(lambda y: y[0], batched)
    except ConcretizationError:
        if array.dtype.kind not in "fc":
            return fx.grad(lambda _: (0.0, observed(fxnp.array(array))), has_aux=True)(0.0)[1]
        return fx.grad(lambda x: (0.0, observed(x)), has_aux=True)(array.copy("K"))[1]


def disagreement(call, array):
    plain = array.copy("K")
    try:
        expected = call(plain)
    except Exception as error:
        kind = next(k for k in type(error).__mro__ if k.__module__ == "builtins")
        try:
            inside_a_transform(call, array, lambda *_: None)
        except kind:
            return None
        except Exception as ours:
            return f"raises {ours!r}, but NumPy raises {error!r}"
        return f"does not raise {error!r}"

    def check(result, x):
        for out, wanted in zip(fx.tree_leaves(result), fx.tree_leaves(expected), strict=True):
            if isinstance(out, fx.Tensor):
                check_aliasing(out, [x], wanted, [plain])

    try:
        _assert_same(inside_a_transform(call, array, check), (expected, plain), "against NumPy")
    except Exception as error:
        return repr(error)
    return None


@pytest.mark.parametrize("topic", CALLS)
def test_calls_equal_numpy(topic):
    problems = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for call in CALLS[topic]:
            for name, array in ARRAYS.items():
                if problem := disagreement(call, array):
                    problems.append(f"{described(call)} on {name}: {problem[:330]}")
    assert not problems, "\n".join(problems)


def described(call):
    if call.__name__ == "<lambda>":
        return f"line {call.__code__.co_firstlineno} {call.__defaults__ or ''}"
    return call.__name__


def test_a_histogram_of_complex_numbers_is_refused():
    with pytest.raises(fx.TransformError, match="histogram2d"):
        fx.jit(np.histogram)(np.array([1 + 2j, 3 - 1j]))


def filled_with_nothing(x):
    x = x.copy()
    x.flat[:] = []
    return x


HALVES = np.tile(np.float16([0.5, -0.25]), 33000)
EXTREMES = np.array([np.inf + 1j, complex(1, -np.inf), complex(np.inf, np.inf), 5e-324, 0, 3 + 4j])


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (np.var, HALVES),
        (np.std, HALVES),
        (lambda x: x.mean(dtype=np.float16), HALVES),
        (np.sign, EXTREMES),
        (lambda x: np.signbit(np.max(x, 1, initial=-0.0)), np.zeros((2, 0))),
        (lambda x: x == "a", np.ones(2)),
        (filled_with_nothing, np.ones(2)),
    ],
)
def test_rare_operands_give_what_numpy_gives(f, x):
    np.testing.assert_array_equal(fx.vmap(f)(x[None])[0], f(x), strict=True)


def test_a_float_is_not_compared_with_an_int_that_no_float_holds():
    with pytest.raises(OverflowError):
        fx.vmap(lambda x: x < 10**400)(np.array([np.inf]))


def test_the_decomposed_sigmoid_rises_and_keeps_its_slope_in_the_upper_tail():
    x = np.linspace(10, 20, 2001, dtype=np.float32)
    graph = fx.make_fx(fx.nn.functional.sigmoid, fx.graph.decomposition_table)(x)
    assert (np.diff(graph(x)) >= 0).all()
    slope = np.exp(-x) / (1 + np.exp(-x)) ** 2
    np.testing.assert_allclose(fx.grad(lambda x: graph(x).sum())(x), slope, rtol=1e-5)
