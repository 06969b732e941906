import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fxforms as fx
from fxforms.ops import contract


@st.composite
def expressions(draw):
    """Subscripts with repeats and ellipses, and shapes in which some axes broadcast."""
    sizes = {label: draw(st.sampled_from([2, 3, 1, 0])) for label in "aBcd"}
    terms, shapes = [], []
    for _ in range(draw(st.integers(1, 6))):
        labels = draw(st.lists(st.sampled_from([*sizes]), max_size=3))
        own = {label: draw(st.sampled_from([size, size, 1])) for label, size in sizes.items()}
        shape = [own[label] for label in labels]
        if draw(st.booleans()):
            at = draw(st.integers(0, len(labels)))
            labels.insert(at, "...")
            shape[at:at] = draw(st.sampled_from([(), (2,), (3, 1), (3, 2)]))
        terms.append("".join(labels))
        shapes.append(shape)
    subscripts = ",".join(terms)
    if draw(st.booleans()):
        used = draw(st.permutations([label for label in sizes if label in subscripts]))
        kept = used[: draw(st.integers(0, len(used)))]
        kept.insert(draw(st.integers(0, len(kept))), "...")
        subscripts += " -> " + "".join(kept)
    return subscripts, shapes


@settings(max_examples=150)
@given(expressions(), st.sampled_from([np.int64, np.int8, bool]))
def test_any_expression(expression, dtype):
    subscripts, shapes = expression
    rng = np.random.default_rng(0)
    operands = [rng.integers(-3, 4, (1, *shape)).astype(dtype) for shape in shapes]
    found = fx.vmap(lambda *xs: np.einsum(subscripts, *xs))(*operands)[0]
    assert_array_equal(found, np.einsum(subscripts, *(x[0] for x in operands)), strict=True)


def test_gradients_where_labels_broadcast_or_repeat(run):
    assert_allclose(run(fx.grad(lambda x: np.einsum("i,i", x, [4.0])))(np.ones(3)), [4, 4, 4])
    gradient = run(fx.grad(lambda m: np.einsum("ii,i", m, [2, 7])))(np.ones((2, 2)))
    assert_allclose(gradient, [[2, 0], [0, 7]])


def test_a_write_to_a_diagonal_reaches_the_operand(run):
    def f(a):
        a = a.copy()
        np.einsum("ii->i", a)[:] *= 3
        return np.einsum("ij,ij", a, a, out=np.zeros_like(a, shape=()))

    assert_allclose(run(fx.grad(f))(np.ones((2, 2))), [[18, 2], [2, 18]])


def test_products_are_taken_in_a_cheap_order(monkeypatch):
    sizes = []

    def noting_size(*types, infer=contract.infer, **params):
        sizes.append(math.prod((result := infer(*types, **params)).shape))
        return result

    def chains(a, x):
        np.einsum("ij,jk,kl,l", a, a, a, x)
        np.einsum("ij,jk,kl,lm,mn,no,o", *[a] * 6, x)
        np.linalg.multi_dot([a, a, a, x])

    monkeypatch.setattr(contract, "infer", noting_size)
    fx.jit(chains)(np.ones((9, 9)), np.ones(9))
    assert set(sizes) == {9}
