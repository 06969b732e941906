import dataclasses
import re

import numpy as np
import pytest

import fxforms as fx
from tests.samples import all_samples


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    activation: object


class Fixed(Layer):
    pass


class Unregistered(Layer):
    pass


fx.register_dataclass(Layer)
fx.register_dataclass(Fixed, meta_fields=["activation"])
x = np.ones(2)

USES = [
    fx.grad(lambda tree: tree[0].weight.sum()),
    fx.vmap(lambda tree: tree[0].weight),
    lambda tree: fx.jvp(lambda a: tree, (x,), (x,)),
    lambda tree: fx.scan(lambda c, row: (c, None), tree, length=1),
    lambda tree: fx.scan(lambda c, row: (c, None), 0.0, tree),
    fx.ravel_pytree,
]


@pytest.mark.parametrize("use", USES)
def test_a_field_that_is_not_a_number_is_sent_to_meta_fields(use):
    for activation in ("relu", np.tanh, ("relu",)):
        with pytest.raises(fx.TransformError, match=r"\(Layer, meta_fields=\['activation'\]\)"):
            use([Layer(x, activation)])
        use([Fixed(x, activation)])
    with pytest.raises(fx.TransformError, match="Register its class"):
        use([Unregistered(x, "relu")])
    with pytest.raises(fx.TransformError, match="is a str") as caught:
        use(["relu"])
    assert "register" not in str(caught.value).lower()


def test_an_integer_field_is_sent_to_meta_fields_too():
    with pytest.raises(fx.TransformError, match=r"int64.*meta_fields=\['activation'\]"):
        USES[0]([Layer(x, 3)])


BATCH = 17


@pytest.mark.parametrize("inner", [lambda f: f, fx.grad, fx.jit, fx.jacfwd])
@pytest.mark.parametrize("outer", [lambda f: f, fx.jit, fx.vmap])
@pytest.mark.parametrize("f", [np.add, np.matmul, lambda a, b: np.where(a > 0, a, b)])
def test_a_shape_error_under_vmap_shows_one_sample(f, outer, inner):
    stack = (BATCH,) * (1 + (outer is fx.vmap))
    with pytest.raises(ValueError, match=r"\b3\b.*\b4\b|\b4\b.*\b3\b") as caught:
        outer(fx.vmap(inner(f)))(np.ones((*stack, 3)), np.ones((*stack, 4)))
    assert str(BATCH) not in str(caught.value)


def test_no_op_shows_the_batch_when_a_size_is_wrong():
    rng, messages = np.random.default_rng(0), []
    for sample in all_samples().values():
        sizes = {size: 3 for arg in sample.args for size in arg.shape if isinstance(size, str)}
        args = [arg.make(rng, sizes, np.float64) for arg in sample.args]
        if len(args) > 1 and args[-1].ndim and not sample.dynamic:
            args[-1] = np.repeat(args[-1], 2, axis=0)
            try:
                with np.errstate(all="ignore"):
                    fx.vmap(sample.f)(*(np.stack([arg] * BATCH) for arg in args))
            except (ValueError, IndexError, TypeError, fx.TransformError) as error:
                messages.append(str(error))
    assert len(messages) > 50
    assert not [message for message in messages if re.search(rf"\b{BATCH}\b", message)]
