import numpy as np
import pytest

import fxforms as fx
from tests.modes import assert_close


@pytest.mark.parametrize("chunk_size", [None, 3])
def test_jacfwd_gives_aux_once_when_a_rule_computes_value_and_tangent_together(chunk_size):
    def rule(primals, tangents):
        (a,), (da,) = primals, tangents
        joint = np.block([[a, da], [np.zeros_like(a), a]])
        joint = joint @ joint
        return joint[:2, :2], joint[:2, 2:]

    square = fx.custom_jvp(lambda a: a @ a)
    square.defjvp(rule)
    a = np.array([[1.0, 2.0], [3.0, 4.0]])
    jacobian, aux = fx.jacfwd(lambda a: (square(a),) * 2, has_aux=True, chunk_size=chunk_size)(a)
    assert_close(aux, a @ a)
    assert_close(jacobian, fx.jacrev(lambda a: a @ a)(a))
