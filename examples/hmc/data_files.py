"""Reading posteriordb's JSON files: data sets, and reference posterior means."""

import inspect
import json
import zipfile
import zlib
from pathlib import Path

import numpy as np

from examples.command_line import InputError
from examples.hmc.models import MODELS

SCALAR_FIELDS = {"sigma1"}
POSITIVE_FIELDS = {"sigma", "sigma1"}


def _file_at(path, usual_name):
    return Path(path) / usual_name if Path(path).is_dir() else path


def read_json(path):
    """The object in a JSON file, which may be zipped, as posteriordb publishes them."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                names = [name for name in archive.namelist() if name.endswith(".json")]
                if not names:
                    raise InputError(f"{path}: the archive holds no .json file")
                content = json.loads(archive.read(names[0]), parse_int=float)
        else:
            content = json.loads(Path(path).read_bytes(), parse_int=float)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: truncated, or not JSON ({error})") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected a JSON object with named fields")
    return content


def numbers(path, content, field):
    if field not in content:
        raise InputError(
            f"{path}: no field named {field!r} (it has {', '.join(content) or 'none'})"
        )
    is_scalar = field in SCALAR_FIELDS
    items = [content[field]] if is_scalar else content[field]
    if not (isinstance(items, list) and items and all(type(x) is float for x in items)):
        raise InputError(
            f"{path}: {field!r} must be {'a number' if is_scalar else 'a list of numbers'}"
        )
    values = np.array(items, float)
    if not np.isfinite(values).all():
        raise InputError(f"{path}: {field!r} holds a value that is not finite")
    if field in POSITIVE_FIELDS and values.min() <= 0:
        raise InputError(f"{path}: {field!r} must be positive")
    return values[0] if is_scalar else values


def require_equal_lengths(path, fields):
    lengths = {name: len(values) for name, values in fields.items() if np.ndim(values)}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise InputError(f"{path}: the lists must be equally long, but {listed}")


def load_fields(name, path=None):
    """The arguments of the model of this name, from a file, or a folder that holds data.json."""
    wanted = inspect.signature(MODELS[name]).parameters
    if path is None:
        if any(field.default is field.empty for field in wanted.values()):
            raise InputError(
                f"{name} needs --data: a JSON file with the fields {', '.join(wanted)}"
            )
        return {field.name: field.default for field in wanted.values()}
    path = _file_at(path, "data.json")
    content = read_json(path)
    fields = {field: numbers(path, content, field) for field in wanted}
    require_equal_lengths(path, fields)
    return fields


def load_reference(path, model):
    """For each name, such as `beta[1]`, a reference mean and its Monte Carlo standard error."""
    path = _file_at(path, "mean_value.json")
    content = read_json(path)
    if not isinstance(names := content.get("names"), list):
        raise InputError(f"{path}: no list named 'names'")
    reported = model.report(model.constrain(model.origin())[0])
    if foreign := [name for name in names if str(name).partition("[")[0] not in reported]:
        raise InputError(f"{path}: names {foreign[0]!r}, but the model has {', '.join(reported)}")
    fields = {field: numbers(path, content, field) for field in ("mean_value", "mcse_mean")}
    require_equal_lengths(path, {"names": list(map(str, names)), **fields})
    return dict(zip(map(str, names), zip(*fields.values(), strict=True), strict=True))
