"""Reading posteriordb's JSON files: data sets, and reference posterior means."""

import inspect
import json
import zipfile
from pathlib import Path

import numpy as np

from examples.hmc.models import MODELS

SCALAR_FIELDS = {"sigma1"}
POSITIVE_FIELDS = {"sigma", "sigma1"}


class DataError(Exception):
    """A file that cannot be used. The message is one line, and names the cause."""


def read_json(path):
    """The object in a JSON file, which may be zipped, as posteriordb publishes them."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                names = [name for name in archive.namelist() if name.endswith(".json")]
                if not names:
                    raise DataError(f"{path}: the archive holds no .json file")
                content = json.loads(archive.read(names[0]))
        else:
            content = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from None
    except (ValueError, zipfile.BadZipFile) as error:
        raise DataError(f"{path}: truncated, or not JSON ({error})") from None
    if not isinstance(content, dict):
        raise DataError(f"{path}: expected a JSON object with named fields")
    return content


def numbers(path, content, field):
    if field not in content:
        raise DataError(f"{path}: no field named {field!r} (it has {', '.join(content) or 'none'})")
    is_scalar = field in SCALAR_FIELDS
    items = [content[field]] if is_scalar else content[field]
    if not (isinstance(items, list) and items and all(type(x) in (int, float) for x in items)):
        raise DataError(
            f"{path}: {field!r} must be {'a number' if is_scalar else 'a list of numbers'}"
        )
    values = np.array(items, float)
    if not np.isfinite(values).all():
        raise DataError(f"{path}: {field!r} holds a value that is not finite")
    if field in POSITIVE_FIELDS and values.min() <= 0:
        raise DataError(f"{path}: {field!r} must be positive")
    return values[0] if is_scalar else values


def require_equal_lengths(path, fields):
    lengths = {name: len(values) for name, values in fields.items() if np.ndim(values)}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise DataError(f"{path}: the lists must be equally long, but {listed}")


def load_fields(name, path=None):
    """The arguments of the model of this name, from a file, or a folder that holds data.json."""
    wanted = inspect.signature(MODELS[name]).parameters
    if path is None:
        if any(field.default is field.empty for field in wanted.values()):
            raise DataError(f"{name} needs --data: a JSON file with the fields {', '.join(wanted)}")
        return {field.name: field.default for field in wanted.values()}
    path = Path(path) / "data.json" if Path(path).is_dir() else path
    content = read_json(path)
    fields = {field: numbers(path, content, field) for field in wanted}
    require_equal_lengths(path, fields)
    return fields


def load_reference(path):
    """For each name, such as `beta[1]`, a reference mean and its Monte Carlo standard error."""
    content = read_json(path)
    if not isinstance(names := content.get("names"), list):
        raise DataError(f"{path}: no list named 'names'")
    fields = {field: numbers(path, content, field) for field in ("mean_value", "mcse_mean")}
    require_equal_lengths(path, {"names": list(map(str, names)), **fields})
    return dict(zip(map(str, names), zip(*fields.values(), strict=True), strict=True))
