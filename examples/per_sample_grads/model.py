"""A small classifier in plain NumPy. The loss is written for one example; vmap does the rest."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import fxforms as fx
from examples.archives import write_npz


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


per_sample_grads = fx.jit(fx.vmap(fx.grad(loss), in_dims=(None, 0, 0)))


class Scaling(NamedTuple):
    """The centre and the spread of the arcsinh of each feature, which tames any magnitude."""

    centre: np.ndarray
    spread: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        scaled = (np.arcsinh(x, dtype=float) - self.centre) / self.spread
        return np.clip(scaled, -3, 3).astype(np.float32)


class Classifier(NamedTuple):
    """Trained weights, with all else that is needed to use them, and the budget that they spent."""

    params: dict[str, dict[str, np.ndarray]]
    scaling: Scaling
    classes: list[str]
    features: list[str]  # the names of the columns, if they had any
    epsilon: float
    delta: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """The class of each row of features, in the units of the training file."""
        return np.array(self.classes)[logits(self.params, self.scaling(x)).argmax(-1)]

    def save(self, path: Path) -> None:
        arrays = {
            f"{name}.{part}": self.params[name][part] for name in self.params for part in "wb"
        }
        facts = {name: getattr(self, name) for name in ("classes", "features", "epsilon", "delta")}
        write_npz(path, arrays | self.scaling._asdict() | facts)

    @classmethod
    def load(cls, path: str | Path) -> "Classifier":
        with np.load(path) as file:
            params = {name: {p: file[f"{name}.{p}"] for p in "wb"} for name in ("hidden", "out")}
            facts = (file[name].tolist() for name in ("classes", "features", "epsilon", "delta"))
            return cls(params, Scaling(file["centre"], file["spread"]), *facts)
