import numpy as np
import pytest

import fxforms as fx
from fxforms.ir.simplify import simplify
from tests.compiler.rewrites.checking import op_names, random, rewritten

SPECIAL = np.array([0.0, -0.0, 1.5, -2.0, np.inf, -np.inf, np.nan, 5e-324, 1e-160, 1e160, 1e308])
SPECIAL = np.stack([SPECIAL, SPECIAL[::-1]])


def filled_by_rows(x):
    out = np.zeros_like(x)
    out[1] = -x[0]
    out[0] = np.abs(x[1])
    return out


@pytest.mark.parametrize(
    ("f", "remaining"),
    [
        (lambda x: (1 * x / 1 - 0.0 + -0.0) ** 1, []),
        (lambda x: x * np.ones_like(x), []),
        (lambda x: x + 0.0, ["add"]),
        (lambda x: x - -0.0, ["subtract"]),
        (lambda x: x * 0, ["multiply"]),
        (lambda x: x.astype(complex) * 1, ["cast", "multiply"]),
        (lambda x: np.negative(-x), []),
        (lambda x: x * x, ["square"]),
        (lambda x: x / 8, ["multiply"]),
        (lambda x: x / 3, ["divide"]),
        (lambda x: x / 2.0**-1074, ["divide"]),
        (lambda x: x.astype(np.float32).astype(float).astype(np.float32), ["cast"]),
        (lambda x: x.astype(np.float32).astype(float), ["cast", "cast"]),
        (lambda x: x.T.T.reshape(-1).reshape(2, 11), []),
        (lambda x: x[:, ::-1][1, 2:9][::3], ["take_slice"]),
        (lambda x: np.stack([x[0], x[1]]), []),
        (lambda x: np.concatenate([-x, x, -x])[2:4], []),
        (lambda x: np.where(~(x > 0), x, 2), ["greater", "where"]),
        (lambda x: np.where((x > 0) | True, x, 2), []),
        (lambda x: np.abs(np.broadcast_to(x, (9, 2, 11)))[3], ["absolute"]),
        (lambda x: np.where((x == 2) & np.isinf(x), 0, x), []),
        (lambda x: (x == np.inf) & np.isinf(x), ["equal", "isinf", "bitwise_and"]),
        (lambda x: np.broadcast_to(x, (9, 2, 11)).max(1)[0], ["reshape", "reduce_max", "reshape"]),
        (fx.stop_gradient, ["stop_gradient"]),
    ],
)
def test_identities_keep_every_bit(f, remaining):
    assert op_names(rewritten(f, SPECIAL, run=simplify, rtol=0)) == remaining


def test_a_sum_of_sums_is_not_merged():
    def f(x):
        return x.sum(0).sum()

    cancelling = np.array([[1e308, 1e308], [-1e308, -1e308]])
    assert op_names(rewritten(f, cancelling, run=simplify, rtol=0)) == ["reduce_sum"] * 2
    assert op_names(rewritten(f, random(2, 2))) == ["reduce_sum"] * 2


def test_writes_that_cover_an_array_become_one_join():
    def gates(x):
        return np.sum(np.sin(x[:, 4:] * x[:, :2] + x[:, 2:4]))

    for f, x in ((filled_by_rows, SPECIAL), (fx.grad(gates), random(3, 6))):
        names = op_names(rewritten(f, x, run=simplify))
        assert "concatenate" in names and "update_slice" not in names


@pytest.mark.parametrize(
    "step",
    [lambda x: np.roll(x, 1), lambda x: np.concatenate([x[1:], -x[:1]])],
    ids=["roll", "queue"],
)
def test_an_element_may_pass_through_hundreds_of_joins(step):
    def f(x):
        for _ in range(300):
            x = step(x)
        return x[3]

    rewritten(f, random(400), run=simplify, rtol=0)


def test_a_write_to_an_empty_array_is_dropped():
    def f(x):
        y = -x
        y[1, ::-1] = x[2]
        return y

    assert op_names(rewritten(f, random(3, 0), run=simplify)) == ["negative"]


def test_a_repeated_operand_is_multiplied_once():
    def f(x, w):
        return np.broadcast_to(x.T, (7, 3, 4)) @ w

    program = rewritten(f, random(4, 3), random(4, 5), run=simplify)
    assert [node.outputs[0].shape for node in program.nodes if node.op == "contract"] == [(3, 5)]
    assert "transpose" not in op_names(program)


@pytest.mark.parametrize("exponent", [0, 3, 4, 6, -1, -2, -3, 1.5, 2.5, -0.5, -1.5])
def test_constant_powers_are_expanded_without_changing_special_values(exponent):
    program = rewritten(lambda x: np.power(x, exponent), random(50), rtol=1e-15)
    assert "power" not in op_names(program)
    with np.errstate(all="ignore"):
        expected = np.power(SPECIAL, np.full_like(SPECIAL, exponent))
    got = fx.jit(lambda x: np.power(x, exponent))(SPECIAL)
    np.testing.assert_allclose(got, expected, rtol=1e-15, atol=1e-322)
    assert (np.signbit(got) == np.signbit(expected))[~np.isnan(expected)].all()


def _random_index(rng, shape):
    def part(size):
        if size and rng.random() < 0.2:
            return int(rng.integers(-size, size))
        start, stop = (int(rng.integers(size + 1)) if rng.random() < 0.4 else None for _ in "ab")
        return slice(start, stop, int(rng.choice([1, 1, 1, 2, -1])))

    return tuple(part(size) if rng.random() < 0.6 else slice(None) for size in shape)


def random_rearrangement(rng, x):
    axis = int(rng.integers(x.ndim)) if x.ndim else None
    match int(rng.integers(11)) if x.ndim else 0:
        case 0 if x.ndim < 4:
            new = int(rng.integers(x.ndim + 1))
            shape = (*x.shape[:new], int(rng.integers(1, 4)), *x.shape[new:])
            return np.broadcast_to(np.expand_dims(x, new), shape)
        case 1:
            return x.transpose(rng.permutation(x.ndim))
        case 2:
            return x.reshape(rng.permutation(x.shape))
        case 3:
            return np.concatenate([-x, x, x * 3][: rng.integers(1, 4)], axis)
        case 4 if x.shape[axis]:
            order = np.arange(x.shape[axis]) if rng.random() < 0.7 else [-1, 0]
            parts = [x[(slice(None),) * axis + (int(i),)] for i in order]
            return np.stack(parts, axis if rng.random() < 0.7 else 0)
        case 5:
            parts = np.array_split(x, 2, axis)
            return np.concatenate(parts[:: rng.choice([1, -1])], axis)
        case 6:
            y, key = x.copy(), _random_index(rng, x.shape)
            y[key] = -x[key]
            return y[key] if rng.random() < 0.3 else y
        case 7:
            return x * np.broadcast_to(np.arange(1.0, x.shape[-1] + 1), x.shape)
        case 8:
            return x.sum(axis, keepdims=rng.random() < 0.5)
        case 9:
            return np.tensordot(x, random(x.shape[axis], 2), (axis, 0))
    return x[_random_index(rng, x.shape)]


@pytest.mark.parametrize("block", range(4))
def test_random_rearrangements_and_their_gradients_are_kept(block):
    for seed in range(60 * block, 60 * block + 60):

        def f(x, seed=seed):
            rng = np.random.default_rng(seed)
            for _ in range(6):
                x = random_rearrangement(rng, x)
            return np.sum(np.sin(x)), x

        rewritten(fx.grad(f, has_aux=True), random(3, 4), run=simplify)
