"""Files that version 0.1.0 wrote still load. `released_files/write.py` says how they were made."""

import shutil
from pathlib import Path

import numpy as np

import fxforms as fx
from examples.maml import omniglot
from examples.maml.__main__ import main
from examples.maml.checkpoints import load_checkpoint
from examples.maml.meta import Progress
from fxforms import nn
from tests.modes import assert_close, finite_gradient
from tests.project.released_files.write import (
    CHANNELS,
    MAML,
    Network,
    pooled_and_scanned,
    write_drawings,
)

FOLDER = Path(__file__).with_name("released_files")
SETTINGS = {"--seed": 0, "--inner-steps": 1, "--first-order": False}
WEIGHTS = {
    "scale": np.float16(0.25),
    "mask": np.array([False, True, False]),
    "codes": np.uint8([7, 255]),
    "embedding.weight": np.float32([[1, 2], [3, 4], [5, 6]]),
    "hidden.weight": np.float64([[0.1, 0.2], [0.3, 0.4]]),
    "hidden.bias": np.float64([-1e-300, np.inf]),
    "norm.weight": np.float32([1, 1]),
    "norm.bias": np.float32([0.5, -0.5]),
    "norm.running_mean": np.float32([1, 3]),
    "norm.running_var": np.float32([20.9, 80.9]),
    "norm.num_batches_tracked": np.int64(1),
    "decoder.weight": np.float32([[1, 2], [3, 4], [5, 6]]),
}


def test_weights_keep_their_values_dtypes_and_ties():
    network = Network()
    assert nn.load_weights(network, FOLDER / "weights.safetensors") == ([], [])
    state = network.state_dict()
    assert state.keys() == WEIGHTS.keys()
    for name, expected in WEIGHTS.items():
        np.testing.assert_array_equal(state[name], expected, name, strict=True)
    assert network.decoder.weight is network.embedding.weight


def load(path):
    body = omniglot.Classifier(1, False, CHANNELS).initial_body
    return load_checkpoint(path, Progress.start(body), SETTINGS)


def assert_last_scale(progress, value, exp_avg, exp_avg_sq):
    """Checks the weight of the last batch norm, whose gradient every other layer bears on."""
    assert_close(progress.params[-2], value, rtol=1e-5)
    assert_close(progress.adam.exp_avg[-2], exp_avg, rtol=1e-3)
    assert_close(progress.adam.exp_avg_sq[-2], exp_avg_sq, rtol=1e-3)


def test_a_maml_checkpoint_opens_whole():
    progress, losses = load(FOLDER / "maml.npz")
    assert (progress.step, losses) == (1, [])
    with np.load(FOLDER / "maml.npz") as arrays:
        np.testing.assert_equal(fx.tree_leaves(progress), [arrays[f"arr_{i}"] for i in range(43)])
    assert_last_scale(
        progress,
        [1.003] * 4,
        [-2.03974e-3, -1.69749e-3, -1.14521e-3, -4.29492e-4],
        [4.16054e-7, 2.88148e-7, 1.31151e-7, 1.84463e-8],
    )


def test_a_maml_checkpoint_resumes_as_in_the_version_that_wrote_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(omniglot, "CHANNELS", CHANNELS)
    write_drawings()
    shutil.copyfile(FOLDER / "maml.npz", "maml.npz")
    main([*MAML, "--checkpoint=maml.npz"])
    assert "resuming from step 1 of maml.npz" in capsys.readouterr().out
    progress, losses = load(tmp_path / "maml.npz")
    assert (progress.step, len(losses)) == (2, 1)
    assert_last_scale(
        progress,
        [1.004348, 1.004396, 1.004498, 1.004480],
        [-2.65253e-3, -6.11440e-3, -2.49986e-3, -1.06679e-3],
        [4.82348e-7, 2.39160e-6, 3.46865e-7, 6.47019e-8],
    )


def test_the_printed_source_of_a_graph_runs():
    scope = {}
    exec((FOLDER / "printed_graph.txt").read_text(), scope)
    x = np.random.default_rng(0).normal(size=(2, 4, 4))
    expected = finite_gradient(pooled_and_scanned, x)
    assert_close(scope["grad_pooled_and_scanned"](x), expected, rtol=1e-6, atol=1e-8)
