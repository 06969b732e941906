import numpy as np
import pytest

import fxforms as fx
from fxforms import optim
from fxforms.nn import functional as F
from tests.modes import assert_close, in_every_mode, with_abstract_values

W = np.float32([3, 4])


def step(optimizer):
    return optimizer.update(W, W, optimizer.init(W))[0]


USES = {
    "max_norm": lambda s: optim.clipped_grad_sum(np.dot, s)(W, W[None])[0],
    "SGD: lr": lambda s: step(optim.SGD(s)),
    "SGD: momentum": lambda s: step(optim.SGD(0.1, s)),
    "SGD: weight_decay": lambda s: step(optim.SGD(weight_decay=s)),
    "Adam: lr": lambda s: step(optim.Adam(s)),
    r"Adam: betas\[0\]": lambda s: step(optim.Adam(betas=(s, 0.9))),
    r"Adam: betas\[1\]": lambda s: step(optim.Adam(betas=(0.9, s))),
    "Adam: eps": lambda s: step(optim.Adam(eps=s)),
    "AdamW: weight_decay": lambda s: step(optim.AdamW(weight_decay=s)),
}


@in_every_mode
@pytest.mark.parametrize("name", USES)
def test_a_traced_setting_is_refused_where_a_plain_one_is(mode, name):
    def use(setting):
        return USES[name](setting) ** 2

    for f in (use, fx.jacrev(use), fx.jacfwd(use)):
        run = mode(f)
        assert_close(run(0.5), f(0.5), 1e-5, 1e-8)
        for bad in (-0.5, np.nan):
            with pytest.raises(ValueError, match=f"{name} must"):
                run(bad)


@in_every_mode
def test_the_ends_of_the_ranges(mode):
    for name, bad in [("max_norm", 0.0), (r"Adam: betas\[1\]", 1.0), ("SGD: lr", np.inf)]:
        with pytest.raises(ValueError, match=f"{name} must"):
            mode(USES[name])(bad)
    assert_close(mode(USES["max_norm"])(np.inf), W)


@in_every_mode
def test_an_optimiser_that_was_rebuilt_as_a_pytree_is_checked(mode):
    with pytest.raises(ValueError, match="lr must"):
        mode(step)(fx.tree_map(np.negative, optim.SGD(0.1)))


def test_a_checked_python_float_leaves_the_step_in_float32():
    graph = fx.make_fx(USES["SGD: lr"])(0.5)
    assert "check" in [node.op for node in graph.nodes]
    assert "float32[2]" in str(graph) and "float64[2]" not in str(graph)


@with_abstract_values
@pytest.mark.parametrize(
    "use",
    [
        lambda s: F.dropout(W, s),
        lambda s: F.hardtanh(W, 0.0, s),
        lambda s: F.cross_entropy(W, 0, label_smoothing=s),
    ],
)
def test_settings_of_layers_cannot_be_traced_past_their_checks(mode, use):
    with pytest.raises(fx.TransformError):
        mode(use)(-0.5)
