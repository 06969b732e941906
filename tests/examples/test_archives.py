"""Zips as systems make them, and files that are deep or declare a huge size."""

import io
import os
import zipfile

import numpy as np
import pytest

from examples.command_line import InputError
from examples.hmc.data_files import load_fields
from examples.maml.checkpoints import load_checkpoint
from examples.maml.drawings import read_set
from examples.per_sample_grads import data
from tests.examples.test_maml import write_zip

SCHOOLS = '{"y": [1, 2], "sigma": [3, 4]}'


@pytest.mark.parametrize(
    "members",
    [
        {"__MACOSX/._schools.json": b"\0\5\x16\7", "schools.json": SCHOOLS},
        {"s/._schools.json": b"\0\5\x16\7", "s/SCHOOLS.JSON": SCHOOLS.encode("utf-8-sig")},
        {"s\\mean_value.json": "{}", "s\\data.json": SCHOOLS.encode("utf-16")},
    ],
)
def test_the_users_json_is_found_in_a_zip(members, tmp_path):
    write_zip(path := tmp_path / "a.zip", members.items())
    np.testing.assert_equal(load_fields("eight_schools", path), {"y": [1, 2], "sigma": [3, 4]})


def test_a_number_may_be_a_list_of_one_as_r_writes_it(tmp_path):
    (tmp_path / "data.json").write_text('{"y": [1, 2], "sigma1": [0.5]}')
    np.testing.assert_equal(load_fields("garch", tmp_path), {"y": [1, 2], "sigma1": 0.5})


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"a.json": SCHOOLS, "b.json": SCHOOLS}, r"both a\.json and b\.json"),
        ({"a.json": "[" * 10**6}, "nested too deeply"),
        ({"a.json": '{"y": ' + "[" * 500 + "]" * 500 + "}"}, r"list of numbers, but holds \[\["),
        ({"a.json": '{"y": [1], "y": [2]}'}, "'y' twice"),
        ({"a.json": '{"y": [1, "NA"]}'}, "holds 'NA'"),
        ({"a.json": "// schools\n" + SCHOOLS}, "line 1 near '// schools"),
    ],
    ids=range(6),
)
def test_unclear_json_is_named(members, message, tmp_path):
    write_zip(path := tmp_path / "a.zip", members.items())
    with pytest.raises(InputError, match=message):
        load_fields("eight_schools", path)


READERS = {
    "data.json": lambda path: load_fields("eight_schools", path),
    "a/c/0.png": read_set,
    "x.npy": data.load,
    "arr_0.npy": lambda path: load_checkpoint(path, None, {}),
}


@pytest.mark.parametrize("name", READERS)
def test_a_member_that_declares_a_huge_size_is_not_unpacked(name, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, "0")
        archive.getinfo(name).file_size = 10**12
    with pytest.raises(InputError, match="holds 1,000,000,000,000 bytes, and at most"):
        READERS[name](path)


@pytest.mark.parametrize("name", ["x.npy", "arr_0.npy"])
def test_an_array_that_declares_a_huge_shape_is_refused(name, tmp_path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**8)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    write_zip(path := tmp_path / "a.npz", [(name, file.getvalue())])
    with pytest.raises(InputError, match=r"declares more data|not a whole checkpoint"):
        READERS[name](path)


@pytest.mark.parametrize(("name", "reader"), [("a.json", "data.json"), ("a.csv", "x.npy")])
def test_a_huge_file_is_not_read(name, reader, tmp_path):
    (path := tmp_path / name).touch()
    os.truncate(path, 2**36)
    with pytest.raises(InputError, match="and at most"):
        READERS[reader](path)
