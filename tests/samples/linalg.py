import numpy as np
import scipy.linalg
import scipy.special
from numpy import linalg as la

import fxforms as fx
from fxforms import scipy as fs
from fxforms.ops import linalg
from fxforms.tensor.convert import apply, released
from tests.samples import Arg, Sample, complexes, ints, positive, real


def separated(*shape, kind=real):
    """Matrices whose singular values are well apart from zero and from each other."""

    def fill(rng, shape):
        u, s, vh = la.svd(kind().fill(rng, shape), full_matrices=False)
        return u * (1 + np.arange(s.shape[-1]) + rng.uniform(0, 0.3, s.shape))[..., None, :] @ vh

    return Arg(shape, fill)


def dominant(*shape, kind=real):
    """Matrices near diag(2, 4, ...), so that each triangle and each eigenvalue is well behaved."""
    return Arg(
        shape, lambda rng, s: 0.2 * kind().fill(rng, s) + np.diag(2.0 + 2 * np.arange(s[-1]))
    )


def hermitian(a):
    return a + a.conj().mT


def solvers(a, b):
    return la.solve(a, b), la.solve(a, b[..., 0, :, 0]), la.inv(a), la.det(a), la.slogdet(a)


def eigensystems(a):
    a = hermitian(a)
    return la.eigh(a), la.eigh(a, "U"), la.eigvalsh(a), la.cholesky(a), la.cholesky(a, upper=True)


def orthogonal_factors(a):
    thin = la.svd(a, full_matrices=False), la.svd(a.mT, full_matrices=False)
    return thin, la.svdvals(a), la.qr(a), la.qr(a.mT, "r")


def second_derivatives_of_squares(a):
    """The identity is there for its repeated values, which bring in the ops that handle them."""

    def squares(a):
        return np.sum(la.eigvalsh(np.stack([hermitian(a), np.eye(3, dtype=a.dtype)]))[0] ** 2)

    def along_a(f):
        return lambda b: fx.jvp(f, (b,), (a,))[1]

    return along_a(fx.grad(squares))(a), along_a(along_a(squares))(a)


def triangular(module):
    def solve(a, b):
        factor = module.cho_factor(hermitian(a))
        return (
            module.solve_triangular(a, b, lower=True),
            module.solve_triangular(a, b[:, 0], trans="C", unit_diagonal=True),
            module.cho_solve(factor, b),
            module.cho_solve((module.cholesky(hermitian(a), lower=True), True), b),
        )

    return solve


def normalised(module):
    return lambda x, b: (
        module.logsumexp(x),
        module.logsumexp(x, axis=(0, 2), keepdims=True),
        module.logsumexp(x, -1, b),
        module.logsumexp(x, -1, -b, return_sign=True),
        module.softmax(x, 1),
        module.log_softmax(x, axis=-1),
    )


def with_scipy(name, make, module, *args, **options):
    return Sample(name, make(fs), *args, reference=make(module), **options)


SAMPLES = [
    Sample("solve", solvers, separated(2, "n", "n"), real(1, "n", "k")),
    Sample("solve-complex", solvers, separated("n", "n", kind=complexes), real(2, "n", "k")),
    Sample("solve-empty", lambda a: (la.solve(a, a), la.det(a), la.inv(a)), real(2, 0, 0)),
    Sample("solve-int", lambda a: la.solve(a + 9 * np.eye(2, dtype=int), a), ints(-3, 3, 2, 2)),
    Sample("det", lambda a: (la.det(a), la.det(a[:2, :2])), real(4, 4), order=3),
    Sample(
        "lu",
        lambda a: released(apply(linalg.lu, a)[0]),
        separated("n", "n", kind=complexes),
        reference=lambda a: scipy.linalg.lu_factor(a)[0],
    ),
    Sample(
        "tensorsolve",
        lambda a, b: (la.tensorsolve(a.reshape(2, 2, 4), b), la.tensorinv(a.reshape(4, 2, 2), 1)),
        separated(4, 4),
        real(2, 2),
    ),
    Sample("hermitian", eigensystems, dominant(2, "n", "n")),
    Sample("hermitian-complex", eigensystems, dominant("n", "n", kind=complexes), single=False),
    Sample(
        "hermitian-curvature",
        second_derivatives_of_squares,
        dominant(3, 3),
        order=1,
        reference=lambda a: (4 * hermitian(a), 2 * np.sum(hermitian(a) ** 2)),
    ),
    Sample("eig", lambda a: (la.eig(a), la.eigvals(a)), dominant("n", "n", kind=complexes)),
    Sample("eig-real", lambda a: la.eig(a + np.array([[2, -4], [4, 0]], a.dtype)), dominant(2, 2)),
    Sample("svd-qr", orthogonal_factors, separated("n", "m")),
    Sample("svd-qr-complex", orthogonal_factors, separated(2, 4, 2, kind=complexes), single=False),
    Sample(
        "svd-qr-complete",
        lambda a: (la.svd(a[:3].T), la.qr(a[:3], "complete"), la.svd(a).U[:, :2]),
        separated(5, 2),
        single=False,
    ),
    Sample(
        "svd-hermitian",
        lambda a: (la.svd(-hermitian(a), hermitian=True), la.pinv(a, hermitian=True)),
        dominant("n", "n"),
    ),
    Sample(
        "least-squares",
        lambda a, b: (la.pinv(a), la.pinv(a.T, rtol=0.45), la.lstsq(a, b), la.matrix_rank(a)),
        separated(4, 3, kind=complexes),
        real(4),
    ),
    Sample("least-squares-wide", la.lstsq, separated(2, "n"), real(2, "k")),
    Sample(
        "matrix_power",
        lambda a: [la.matrix_power(a, n) for n in (0, 1, 5, -2)],
        separated(2, "n", "n"),
    ),
    Sample(
        "vector-norms",
        lambda x: (
            [la.norm(x, order, 1) for order in (None, 0, 1, 3, -1.5, np.inf, -np.inf)],
            la.norm(x, keepdims=True),
            la.vector_norm(x, axis=(0, 2), ord=1, keepdims=True),
        ),
        complexes("n", "m", 2),
    ),
    Sample(
        "matrix-norms",
        lambda x: (
            [la.matrix_norm(x, ord=order) for order in ("fro", "nuc", 1, -1, 2, -2, np.inf)],
            la.norm(x, -np.inf, (2, 1), keepdims=True),
            [la.cond(x, p) for p in (None, -2, 1)],
        ),
        separated(2, "n", "n"),
    ),
    Sample(
        "array-api",
        lambda a, x: (
            (la.matmul(a, x), la.vecdot(a, x), la.tensordot(a, x, axes=1), la.outer(x, a[0])),
            (la.cross(a, x), la.trace(a, offset=1), la.diagonal(a), la.matrix_transpose(a)),
            (la.multi_dot([x, a.T, a, a.T]), la.multi_dot([a, a.T, a, x]), la.multi_dot([x, x])),
        ),
        real("n", 3),
        real(3),
    ),
    Sample(
        "einsum",
        lambda a, b, x: (
            np.einsum("...ij,jk", a, b),
            np.einsum("bij,jk,k,bl...->lb", a, b, x, a[:, 0], optimize=True),
            np.einsum(a, [0, ..., 2], b, [2, 3], [3, ...]),
            np.einsum("i,i,->", x, x[:1], 2.0),
            np.einsum_path("ij,j", b, x)[0][1],
        ),
        real(2, "n", "m"),
        complexes("m", "k"),
        real("k"),
    ),
    Sample(
        "einsum-one-operand",
        lambda a: [np.einsum(s, a) for s in ("iji->ij", "i...i", "kji", "ijk->j", "iji->")],
        real("n", "m", "n"),
        empty=True,
    ),
    with_scipy("triangular", triangular, scipy.linalg, dominant("n", "n"), real("n", "k")),
    with_scipy(
        "triangular-complex", triangular, scipy.linalg, dominant(3, 3, kind=complexes), real(3, 2)
    ),
    with_scipy("expm", lambda module: module.expm, scipy.linalg, complexes(2, "n", "n")),
    with_scipy("logsumexp", normalised, scipy.special, real(2, "n", "m"), positive("m")),
]
