"""A small classifier in plain NumPy. The loss is written for one example; vmap does the rest."""

import numpy as np

import fxforms as fx


def init(key, features, classes, hidden):
    def layer(key, inputs, outputs):
        weights = fx.random.normal(key, (inputs, outputs), np.float32) * inputs**-0.5
        return {"w": weights, "b": np.zeros(outputs, np.float32)}

    first, second = fx.random.split(key)
    return {"hidden": layer(first, features, hidden), "out": layer(second, hidden, classes)}


def logits(params, x):
    hidden = np.tanh(x @ params["hidden"]["w"] + params["hidden"]["b"])
    return hidden @ params["out"]["w"] + params["out"]["b"]


def loss(params, x, label):
    """The cross-entropy of one example."""
    scores = logits(params, x)
    scores = scores - fx.stop_gradient(scores.max())
    return np.log(np.exp(scores).sum()) - scores[label]


def accuracy(params, data):
    return float(np.mean(logits(params, data.x).argmax(axis=1) == data.y))


per_sample_grads = fx.jit(fx.vmap(fx.grad(loss), in_dims=(None, 0, 0)))
