import mpmath
import numpy as np
import pytest
from numpy._core import _rational_tests
from scipy import special

import fxforms as fx
from fxforms.testing import check_grads
from tests.modes import assert_close, finite_gradient, in_every_mode

UFUNCS = [special.log1p, special.expm1, special.exp2, special.exp10, special.cbrt, special.round]
x = np.array([-0.25, 1e-20, 0.75, 2.25])


@in_every_mode
@pytest.mark.parametrize("ufunc", UFUNCS)
def test_scipys_versions_of_numpys_ufuncs_work(mode, ufunc):
    for a in (x, x.astype(np.float32), np.arange(3, dtype=np.int8)):
        np.testing.assert_allclose(
            mode(ufunc)(a), ufunc(a), 4 * np.finfo(ufunc(a).dtype).eps, strict=True
        )
    point = x[[0, 2, 3]]
    expected = finite_gradient(lambda a: ufunc(a).sum(), point)
    for derivative in (fx.grad, fx.jacfwd):
        assert_close(mode(derivative(lambda a: ufunc(a).sum()))(point), expected, 1e-7)


@in_every_mode
def test_scipys_complex_log1p_keeps_its_accuracy(mode):
    z = np.array([1e-18 + 1e-18j, 0.3 - 0.2j, -3 + 1j, 1e200j])
    with mpmath.workdps(50):
        expected = np.array([complex(mpmath.log(1 + mpmath.mpc(value))) for value in z])
    found = mode(special.log1p)(z)
    assert_close([found.real, found.imag], [expected.real, expected.imag], 1e-14, 0)
    check_grads(special.log1p, (z[:3],))


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (lambda a: _rational_tests.gcd(a, a), r"the ufunc gcd \(not numpy.gcd\)"),
        (_rational_tests.lcm.reduce, r"the ufunc lcm \(not numpy.lcm\).reduce"),
        (special.cosm1, "the ufunc cosm1 is"),
    ],
)
def test_another_librarys_ufunc_does_not_get_the_rule_of_its_namesake(f, name):
    with pytest.raises(fx.TransformError, match=name):
        fx.jit(f)(np.arange(3))
