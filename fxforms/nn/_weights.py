"""Weights in safetensors files."""

import importlib
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fxforms.nn._module import Module, check_module
from fxforms.nn._state import IncompatibleKeys


def _safetensors(part: str) -> Any:
    try:
        return importlib.import_module(f"safetensors{part}")
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "weight files need the safetensors package: pip install 'fxforms[safetensors]'"
        ) from None


def save_weights(
    module: Module, path: str | os.PathLike[str], metadata: Mapping[str, str] | None = None
) -> None:
    """Write the module's `state_dict`. An existing file is replaced whole or not at all."""
    check_module("save_weights", module)
    # The library reads an array's memory as it lies, whatever its strides.
    arrays = {name: np.asarray(array, order="C") for name, array in module.state_dict().items()}
    content = _safetensors(".numpy").save(arrays, None if metadata is None else dict(metadata))
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"save_weights: cannot write {path}, as its folder does not exist")
    if target.is_dir():
        raise IsADirectoryError(f"save_weights: {path} is a folder. Name a file inside it.")
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load_weights(
    module: Module, path: str | os.PathLike[str], strict: bool = True
) -> IncompatibleKeys:
    """`load_state_dict` from a safetensors file. If anything is amiss, nothing is loaded."""
    check_module("load_weights", module)
    library = _safetensors("")
    try:
        entries = library.deserialize(Path(path).read_bytes())
    except library.SafetensorError as error:
        raise ValueError(f"load_weights: {path} is not a whole safetensors file: {error}") from None
    state = {name: _decoded(f"{name!r} in {path}", **entry) for name, entry in entries}
    return module.load_state_dict(state, strict)


_DTYPES = {"BOOL": "?", "C64": "<c8", "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)
}


def _decoded(what: str, dtype: str, shape: list[int], data: bytes) -> Any:
    if dtype == "BF16":  # the upper half of a float32, which NumPy has no dtype for
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    if dtype not in _DTYPES:
        raise ValueError(f"load_weights: {what} has the type {dtype}, which NumPy lacks")
    return np.frombuffer(data, _DTYPES[dtype]).reshape(shape)
