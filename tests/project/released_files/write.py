"""How the files in this folder were made. They stand for files that users hold: keep them.

This script was run in an empty folder, with `PYTHONPATH` set to a checkout of commit 8f81c5a
(version 0.1.0), on NumPy 2.4. It prints the values that a resumed run of that version ends with.
"""

import shutil
from pathlib import Path

import numpy as np

import fxforms as fx
from examples.maml import files, omniglot
from examples.maml.__main__ import main
from fxforms import nn
from tests.examples.test_maml import drawings, write_zip

CHANNELS = (2, 2, 2, 4)
MAML = ["omniglot", "--data=.", "--steps=2", "--inner-steps=1", "--test-tasks=2"]


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(3, 2)
        self.hidden = nn.Linear(2, 2, dtype=np.float64)
        self.norm = nn.BatchNorm1d(2)
        self.decoder = nn.Linear(2, 3, bias=False)
        self.decoder.weight = self.embedding.weight
        self.scale = nn.Parameter(np.ones((), np.float16))
        self.register_buffer("mask", np.zeros(3, bool))
        self.register_buffer("codes", np.zeros(2, np.uint8))


def pooled_and_scanned(x):
    total = fx.scan(lambda c, row: (c + row[1:].sum(), c), 0.0, fx.jit(np.sin)(x)[0])[0]
    return nn.functional.max_pool2d(x[1:], 2).sum() + total


def write_graph():
    graph = fx.make_fx(fx.grad(pooled_and_scanned))(np.ones((2, 4, 4)))
    Path("printed_graph.txt").write_text(str(graph))


def write_drawings():
    for name, alphabets in zip(files.SETS, ("AB", "BC"), strict=True):
        write_zip(Path(f"{name}.zip"), drawings(alphabets))


def write_weights():
    network = Network()
    network.embedding.weight[:] = [[1, 2], [3, 4], [5, 6]]
    network.hidden.weight[:] = [[0.1, 0.2], [0.3, 0.4]]
    network.hidden.bias[:] = [-1e-300, np.inf]
    network.norm.bias[:] = [0.5, -0.5]
    network.norm(np.array([[0, 10], [20, 50]], np.float32))  # moves the running statistics
    network.scale[...] = 0.25
    network.mask[1] = True
    network.codes[:] = [7, 255]
    nn.save_weights(network, "weights.safetensors", {"note": "three tokens"})


def write_checkpoint():
    omniglot.CHANNELS = CHANNELS
    write_drawings()
    main([*MAML, "--checkpoint=maml.npz", "--minutes=1e-9"])  # stops after one step of the two
    shutil.copy("maml.npz", "resumed.npz")
    main([*MAML, "--checkpoint=resumed.npz"])
    with np.load("resumed.npz") as arrays:
        print({name: arrays[name].tolist() for name in ("arr_12", "arr_14", "arr_27", "arr_41")})


if __name__ == "__main__":
    write_weights()
    write_graph()
    write_checkpoint()
