import itertools

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

import fxforms as fx
from fxforms import nn
from fxforms.nn import functional as F
from fxforms.testing import check_grads, check_vmap
from tests.modes import assert_close, in_every_mode


def convolved(x, weight, bias, stride, dilation, groups):
    """One padded sample, position by position."""
    span = [(taps - 1) * dilation + 1 for taps in weight.shape[2:]]
    positions = [(size - n) // stride + 1 for size, n in zip(x.shape[1:], span, strict=True)]
    out = np.empty((len(weight), *positions))
    for channel, *place in np.ndindex(out.shape):
        inputs = np.split(x, groups)[channel * groups // len(weight)]
        window = [
            slice(p * stride, p * stride + n, dilation) for p, n in zip(place, span, strict=True)
        ]
        out[channel, *place] = np.sum(inputs[:, *window] * weight[channel]) + bias[channel]
    return out


MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@pytest.mark.parametrize("mode", MODES)
def test_conv2d_with_each_padding_mode(rng, mode):
    layer = nn.Conv2d(4, 6, (3, 2), 2, (2, 1), 2, 2, padding_mode=mode, dtype=float)
    x = rng.normal(size=(2, 4, 5, 6))
    padded = np.pad(x[1], [(0, 0), (2, 2), (1, 1)], MODES[mode])
    expected = convolved(padded, layer.weight, layer.bias, 2, 2, 2)
    assert_close(layer(x)[1], expected)
    assert_close(layer(x[1]), expected)
    check_grads(layer, (x,), order=1)


def test_same_padding_puts_the_odd_zero_last(rng):
    layer, x = nn.Conv1d(2, 3, 4, padding="same", dtype=float), rng.normal(size=(2, 5))
    assert_close(
        layer(x), convolved(np.pad(x, [(0, 0), (1, 2)]), layer.weight, layer.bias, 1, 1, 1)
    )


def test_transposed_convolution_is_the_adjoint(rng):
    layer = nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2, dilation=2, dtype=float)
    y = rng.normal(size=(2, 4, 3, 3))
    out = layer(y) - layer.bias[:, None, None]
    x = rng.normal(size=out.shape)
    assert out.shape == (2, 6, 8, 8)
    assert_close(
        np.vdot(out, x), np.vdot(y, F.conv2d(x, layer.weight, None, 2, 1, 2, 2)[..., :3, :3])
    )


def test_pad_crops_and_fills():
    x = np.arange(6).reshape(2, 3)
    assert F.pad(x, (-1, 1, 1, 0), value=9).tolist() == [[9, 9, 9], [1, 2, 9], [4, 5, 9]]
    assert not np.shares_memory(F.pad(x, (0, 0)), x)


@pytest.mark.parametrize(("size", "counts"), [(1, (1, 1)), ((2, None), (2, 6)), ((3, 7), (3, 7))])
def test_adaptive_pooling(rng, size, counts):
    x = rng.normal(size=(2, 4, 6))
    expected = np.empty((2, *counts))
    for i, j in np.ndindex(counts):
        rows = slice(int(np.floor(i * 4 / counts[0])), int(np.ceil((i + 1) * 4 / counts[0])))
        columns = slice(int(np.floor(j * 6 / counts[1])), int(np.ceil((j + 1) * 6 / counts[1])))
        expected[:, i, j] = x[:, rows, columns].mean((1, 2))
    assert_close(nn.AdaptiveAvgPool2d(size)(x), expected)


def test_pools_step_by_their_size(rng):
    x = rng.normal(size=(3, 4, 6))
    blocks = x.reshape(3, 2, 2, 3, 2)
    assert_close(nn.MaxPool2d(2)(x), blocks.max((2, 4)))
    assert_close(nn.AvgPool2d(2)(x), blocks.mean((2, 4)))
    assert_close(nn.MaxPool1d(4, ceil_mode=True)(x)[..., 1], x[..., 4:].max(-1))
    assert_close(nn.AvgPool1d(3)(x), nn.AdaptiveAvgPool1d(2)(x))


def test_recurrent_cells(rng):
    x, h, c = rng.normal(size=(2, 3)), rng.normal(size=(2, 4)), rng.normal(size=(2, 4))
    lstm, gru = nn.LSTMCell(3, 4, dtype=float), nn.GRUCell(3, 4, dtype=float)

    def halves(cell):
        return x @ cell.weight_ih.T + cell.bias_ih, h @ cell.weight_hh.T + cell.bias_hh

    i, f, g, o = np.split(sum(halves(lstm)), 4, 1)
    memory = expit(f) * c + expit(i) * np.tanh(g)
    assert_close(lstm(x, (h, c)), (expit(o) * np.tanh(memory), memory))
    assert_close(lstm(x[0]), np.stack(lstm(x, (0 * h, 0 * c)))[:, 0])
    (xr, xz, xn), (hr, hz, hn) = (np.split(half, 3, 1) for half in halves(gru))
    z = expit(xz + hz)
    assert_close(gru(x, h), (1 - z) * np.tanh(xn + expit(xr + hr) * hn) + z * h)
    check_grads(lstm, (x, (h, c)))
    check_vmap(gru, (x, h))


@pytest.mark.parametrize(("batch_first", "kdim"), [(False, 6), (True, 5)])
def test_multihead_attention(rng, batch_first, kdim):
    layer = nn.MultiheadAttention(6, 2, kdim=kdim, batch_first=batch_first, dtype=float)
    layer.in_proj_bias = rng.normal(size=18)
    inputs = [rng.normal(size=(2, n, width)) for n, width in ((3, 6), (4, kdim), (4, 6))]
    padding, added = np.array([[0, 1, 0, 0], [0, 0, 0, 1]], bool), rng.normal(size=(4, 3, 4))
    separate = layer.q_proj_weight, layer.k_proj_weight, layer.v_proj_weight
    weights = np.split(layer.in_proj_weight, 3) if kdim == 6 else separate
    parts = zip(inputs, weights, np.split(layer.in_proj_bias, 3), strict=True)
    q, k, v = (x @ w.T + b for x, w, b in parts)
    mixed, shares = np.empty((2, 3, 6)), np.empty((2, 2, 3, 4))
    for n, head in itertools.product(range(2), range(2)):
        own = slice(3 * head, 3 * head + 3)
        scores = q[n, :, own] @ k[n, :, own].T / np.sqrt(3) + added[2 * n + head]
        shares[n, head] = softmax(np.where(padding[n], -np.inf, scores), 1)
        mixed[n, :, own] = shares[n, head] @ v[n, :, own]

    def laid_out(x):
        return x if batch_first else x.swapaxes(0, 1)

    out, averaged = layer(*map(laid_out, inputs), key_padding_mask=padding, attn_mask=added)
    assert_close(laid_out(out), layer.out_proj(mixed))
    assert_close(averaged, shares.mean(1))
    alone = layer(*(x[1] for x in inputs), padding[1], attn_mask=added[2:], need_weights=False)
    assert_close(alone[0], laid_out(out)[1])
    assert alone[1] is None


def test_causal_attention_hides_later_keys(rng):
    x = rng.normal(size=(3, 4))
    assert_close(F.scaled_dot_product_attention(x, x, x, is_causal=True)[0], x[0])
    _, shares = nn.MultiheadAttention(4, 2)(x, x, x, is_causal=True)
    assert ((shares > 0) == np.tri(3, dtype=bool)).all()


@in_every_mode
def test_cross_entropy_with_weights_smoothing_and_ignored_targets(rng, mode):
    logits, target = rng.normal(size=(2, 3, 2)), np.array([[0, -100], [2, 1]])
    weight, losses, total = np.array([1.0, 2, 5]), np.zeros((2, 2)), 0
    for n, place in zip(*np.nonzero(target >= 0), strict=True):
        shares = 0.8 * np.eye(3)[target[n, place]] + 0.2 / 3
        losses[n, place] = -(shares * weight) @ log_softmax(logits[n, :, place])
        total += weight[target[n, place]]
    for reduction, expected in {"none": losses, "mean": losses.sum() / total}.items():
        loss = nn.CrossEntropyLoss(weight, reduction=reduction, label_smoothing=0.2)
        assert_close(mode(loss)(logits, target), expected)


def test_the_other_losses(rng):
    x, y = rng.normal(size=(4, 3)), rng.random((4, 3))
    assert_close(nn.MSELoss()(x, y), np.mean((x - y) ** 2))
    assert_close(nn.L1Loss(reduction="sum")(x, y), np.abs(x - y).sum())
    assert_close(nn.NLLLoss()(x[0], 2), -x[0, 2])
    assert_close(F.cross_entropy(x, y), -(y * log_softmax(x, 1)).sum() / 4)
    expected = -2 * np.mean([1, 2, 3] * y * np.log(expit(x)) + (1 - y) * np.log(expit(-x)))
    assert_close(nn.BCEWithLogitsLoss(np.array(2.0), pos_weight=[1, 2, 3])(x, y), expected)


@in_every_mode
def test_the_padding_row_gets_no_gradient(mode):
    gradient = fx.grad(lambda table, ids: F.embedding(ids, table, padding_idx=-1).sum())
    assert mode(gradient)(np.ones((3, 1)), np.array([2, 0, 0, 2])).tolist() == [[2], [0], [0]]
    assert not nn.Embedding(3, 2, padding_idx=1).weight[1].any()


def test_float32_stays_float32(rng):
    x = rng.normal(size=(2, 4, 6, 6)).astype(np.float32)
    layers = [nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.LayerNorm(6)]
    layers += [nn.GELU(), nn.GELU("tanh"), nn.SELU(), nn.ReLU6(), nn.Softplus(np.float64(2))]
    layers += [nn.Dropout2d(), nn.AvgPool2d(2), nn.Flatten(), nn.GLU(), nn.LogSoftmax(1)]
    out = nn.Sequential(*layers)(x)
    assert (type(out), out.dtype, out.shape) == (np.ndarray, np.float32, (2, 18))
    assert type(F.binary_cross_entropy_with_logits(out, np.ones(out.shape, int))) is np.float32


def test_inplace_writes_to_the_input():
    x = np.array([-1.0, 2])
    assert F.relu(x, inplace=True) is x
    assert x.tolist() == [0, 2]
    assert fx.grad(lambda x: nn.ReLU(inplace=True)(3 * x).sum())(x).tolist() == [0, 3]


@pytest.mark.parametrize(
    ("make", "std"),
    [
        (lambda: nn.Linear(100, 200).weight, 300**-0.5),
        (lambda: nn.Conv2d(50, 100, 2, groups=2).weight, 300**-0.5),
        (lambda: nn.ConvTranspose2d(100, 25, 2).weight, 300**-0.5),
        (lambda: nn.GRUCell(30, 100).weight_ih, 300**-0.5),
        (lambda: nn.Embedding(100, 100).weight, 1),
        (lambda: nn.MultiheadAttention(50, 2).in_proj_weight, 0.1),
        (lambda: nn.init.kaiming_normal_(np.empty((50, 40, 4), "f"), mode="fan_out"), 0.1),
        (lambda: nn.init.kaiming_uniform_(np.empty((50, 100), "f"), nonlinearity="tanh"), 1 / 6),
        (lambda: nn.init.xavier_normal_(np.empty((50, 150), "f"), gain=2), 0.2),
    ],
)
def test_initial_weights_have_their_spread_and_follow_the_seed(make, std):
    weight = make()
    assert weight.dtype == np.float32
    assert weight.std() == pytest.approx(std, rel=0.04)
    assert not np.array_equal(make(), weight)
    fx.random.seed(0)
    assert np.array_equal(make(), weight)


def test_dropout_keeps_the_mean_and_obeys_the_transforms():
    x, layer = np.ones(4000), nn.Dropout(0.25)
    out = layer(x)
    assert set(out) == {0, 4 / 3}
    assert out.mean() == pytest.approx(1, abs=0.04)
    compiled = fx.jit(layer)
    assert not np.array_equal(compiled(x), compiled(x))
    xs = np.stack([x, x])
    assert np.array_equal(*fx.vmap(layer, randomness="same")(xs))
    assert not np.array_equal(*fx.vmap(layer, randomness="different")(xs))
    with pytest.raises(fx.TransformError, match="randomness"):
        fx.vmap(layer)(xs)
    gradient, out = fx.grad(lambda x: ((y := layer(x)).sum(), y), has_aux=True)(x)
    assert np.array_equal(gradient, out)
    key = fx.random.key(1)
    assert np.array_equal(F.dropout(x, key=key), fx.jit(F.dropout)(x, key=key))
    assert not F.dropout(x, 1).any()
    layer.eval()
    assert np.array_equal(compiled(x), x)


X = np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Linear(4, 2)(X), ValueError, r"linear.*\(2, 3\) and \(2, 4\)"),
        (lambda: F.linear(X, X, np.ones(1)), ValueError, r"bias must have shape \(2,\)"),
        (lambda: F.mse_loss(X[:, :1], X[:, 0]), ValueError, r"target must have shape \(2, 1\)"),
        (lambda: F.mse_loss(X, X, reduction="avg"), ValueError, "reduction must be"),
        (lambda: F.cross_entropy(X, np.ones(2)), TypeError, "must hold integers"),
        (lambda: F.cross_entropy(X, [[0], [1]]), ValueError, r"target of shape \(2,\)"),
        (lambda: F.cross_entropy(X, [0, 3]), IndexError, r"range\(3\), but it holds 3"),
        (lambda: F.embedding([-1], X), IndexError, r"range\(2\), but it holds -1"),
        (lambda: F.one_hot([2], 2), IndexError, r"range\(2\)"),
        (lambda: F.relu(1j * X), TypeError, "real numbers"),
        (lambda: F.softmax(X, 2), np.exceptions.AxisError, "softmax"),
        (lambda: F.pad(X, (3, 0), "reflect"), ValueError, "too short"),
        (lambda: F.layer_norm(X, 2), ValueError, "must end in"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ValueError, "groups must divide"),
        (lambda: nn.Conv2d(3, 4, (1, 2, 3)), ValueError, "kernel_size must be an int or 2"),
        (lambda: nn.Conv1d(3, 4, 3, 2, "same"), ValueError, "stride of 1"),
        (lambda: nn.GroupNorm(2, 3), ValueError, "3 channels do not divide"),
        (lambda: nn.GroupNorm(1, 2)(np.ones((2, 4, 4))), ValueError, r"x\[None\]"),
        (lambda: nn.BatchNorm2d(3)(X), ValueError, r"\(N, C, H, W\)"),
        (lambda: nn.BatchNorm1d(3)(X[:1]), ValueError, "more than one value"),
        (lambda: nn.Dropout(1.5), ValueError, "probability"),
        (lambda: nn.GRUCell(3, 2)(X, np.ones(2)), ValueError, r"hx must have shape \(2, 2\)"),
        (lambda: nn.MultiheadAttention(3, 1)(X, X, X, np.ones(2, int)), TypeError, "boolean or"),
        (lambda: nn.Sequential([nn.ReLU()]), TypeError, "Spread a list"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@in_every_mode
@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_raises_even_for_the_gradient_alone(mode, label):
    with pytest.raises(IndexError):
        mode(fx.grad(F.cross_entropy))(X, np.array([0, label]))
