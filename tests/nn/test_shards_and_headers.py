"""Sharded checkpoints, and what `load_weights` finds out before it reads any data."""

import json
import math
import os

import numpy as np
import pytest
from safetensors.numpy import save_file

from fxforms import nn
from tests.nn.test_weight_files import network, snapshot


@pytest.fixture
def reads(monkeypatch):
    """The number of elements in each read of data."""
    counts, fromfile = [], np.fromfile

    def counted(file, dtype, count):
        counts.append(count)
        return fromfile(file, dtype, count)

    monkeypatch.setattr(np, "fromfile", counted)
    return counts


def write_shards(folder, state):
    weight_map = {name: f"part-{name[0]}.safetensors" for name in state}
    for shard in set(weight_map.values()):
        save_file({k: v for k, v in state.items() if weight_map[k] == shard}, folder / shard)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": weight_map}))
    return index


def write_sparse(path, shapes, whole=True):
    """A file of float32 zeros, which takes no room on the disk."""
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    if whole:
        os.truncate(path, 8 + len(text) + end)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_load_as_one_file_does(encoding, tmp_path):
    saved, loaded = network(), network()
    saved(np.eye(2))
    index = write_shards(tmp_path, saved.state_dict())
    index.write_text(index.read_text(), encoding)
    (tmp_path / "part-0.safetensors").rename(tmp_path / "blob")
    (tmp_path / "part-0.safetensors").symlink_to("blob")
    assert nn.load_weights(loaded, index) == ([], [])
    assert snapshot(loaded) == snapshot(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("1.running_var"), r"missing keys '1\.running_var'"),
        (lambda state: state.update(extra=np.ones(1)), "unexpected keys 'extra'"),
        (lambda state: state.update({"1.bias": np.ones(1)}), r"'1\.bias' has shape \(1,\).*\(3,\)"),
        (lambda state: state.update({"1.num_batches_tracked": np.ones(())}), "has dtype float64"),
    ],
)
def test_a_fault_in_the_last_shard_is_found_before_any_data_is_read(
    change, message, tmp_path, reads
):
    model, state = network(), network().state_dict()
    before = snapshot(model)
    change(state)
    with pytest.raises(RuntimeError, match=message):
        nn.load_weights(model, write_shards(tmp_path, state))
    assert snapshot(model) == before and not reads


def test_a_huge_array_is_never_read(tmp_path, reads):
    layer, path = nn.Linear(2, 1), tmp_path / "w"
    write_sparse(path, {"weight": [2**17, 2**17], "bias": [1]})
    with pytest.raises(RuntimeError, match=r"'weight' has shape \(131072, 131072\)"):
        nn.load_weights(layer, path)
    write_sparse(path, {"weight": [2**30, 2**30]}, whole=False)
    with pytest.raises(ValueError, match="not a whole safetensors file"):
        nn.load_weights(layer, path)
    write_sparse(path, {"other": [2**34], "bias": [1]})
    assert nn.load_weights(layer, path, strict=False) == (["weight"], ["other"])
    assert reads == [1] and layer.bias == 0


DEEP = b'{"a":' * 900 + b"1" + b"}" * 900


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff" * 8 + b"{}", len(DEEP).to_bytes(8, "little") + DEEP],
    ids=["empty", "a huge header", "a deep header"],
)
def test_a_bad_header_is_refused(content, tmp_path):
    (tmp_path / "w").write_bytes(content)
    with pytest.raises(ValueError, match="w is not a whole safetensors file"):
        nn.load_weights(network(), tmp_path / "w")


BAD_INDEXES = {
    "not whole JSON": '{"weight_map": {',
    "nested too deeply": "[" * 10**6,
    "no 'weight_map'": '{"weight_map": {"0.bias": 1}}',
    "outside its own folder": '{"weight_map": {"0.bias": "../part-0.safetensors"}}',
    "'/part', outside": '{"weight_map": {"0.bias": "/part"}}',
    "'gone', which is not in its folder": '{"weight_map": {"0.bias": "gone"}}',
    "does not hold it": '{"weight_map": {"0.bias": "part-1.safetensors"}}',
}


@pytest.mark.parametrize("message", BAD_INDEXES)
def test_a_bad_index_is_named(message, tmp_path):
    index = write_shards(tmp_path, network().state_dict())
    index.write_text(BAD_INDEXES[message])
    with pytest.raises((ValueError, FileNotFoundError), match=rf"index\.json.*{message}"):
        nn.load_weights(network(), index)


def test_a_huge_index_is_refused_by_its_size(tmp_path):
    os.truncate(index := write_shards(tmp_path, {}), 2**36)
    with pytest.raises(ValueError, match="an index may have 100,000,000"):
        nn.load_weights(network(), index)


def test_a_save_keeps_permissions_and_clears_abandoned_drafts(tmp_path):
    (path := tmp_path / "w").touch(0o600)
    (tmp_path / "w.0123456789abcdef.partial").touch()
    nn.save_weights(network(), path)
    assert os.listdir(tmp_path) == ["w"] and path.stat().st_mode & 0o777 == 0o600
