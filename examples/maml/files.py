"""Reading and fetching Omniglot, and keeping checkpoints. Faults become one-line messages."""

import contextlib
import http.client
import io
import json
import os
import shutil
import sys
import urllib.request
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path, PurePosixPath

import numpy as np

import fxforms as fx
from examples.command_line import InputError
from examples.maml.omniglot import QUERIES, WAYS

SOURCE = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python"
SETS = ("images_background_small1", "images_background_small2")
SIZE = 28

_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


def load_omniglot(paths):
    """The characters of set 1, and those of the alphabets that only set 2 has.

    `paths` is the two sets, one folder that holds both, or nothing, to download them.
    """
    if not paths:
        paths = [download(name) for name in SETS]
    elif len(paths) == 1:
        paths = [_find(paths[0], name) for name in SETS]
    elif len(paths) > 2:
        raise InputError(f"--data takes one folder or the two sets, but got {len(paths)} paths")
    first, second = map(read_set, paths)
    seen = {alphabet for alphabet, _ in first}
    unseen = [drawings for (alphabet, _), drawings in second.items() if alphabet not in seen]
    if len(first) < WAYS:
        raise InputError(f"{paths[0]}: has {len(first)} characters, and a task needs {WAYS}")
    if len(unseen) < WAYS:
        raise InputError(
            f"{paths[1]}: has {len(unseen)} characters outside the alphabets of {paths[0]}, and a "
            f"test needs {WAYS}"
        )
    return list(first.values()), unseen


def _find(folder, name):
    if not folder.exists():
        raise InputError(f"{folder}: no such file or folder")
    if not folder.is_dir():
        raise InputError(f"{folder}: is one file, but --data needs both sets or their folder")
    for path in (folder / f"{name}.zip", folder / name):
        if path.exists():
            return path
    raise InputError(f"{folder}: holds neither {name}.zip nor a folder {name}")


def read_set(path):
    """Drawings with ink as 1, by `(alphabet, character)`, from a zip file or a folder."""
    characters = defaultdict(list)
    for name, content in _images_in(path):
        characters[name.parts[-3:-1]].append(_decoded(f"{path}: {name}", content))
    if not characters:
        raise InputError(f"{path}: holds no images named alphabet/character/drawing.png")
    for key, drawings in characters.items():
        if len(drawings) <= QUERIES:
            raise InputError(
                f"{path}: {'/'.join(key)} has {len(drawings)} drawings, and a task needs "
                f"{QUERIES + 1}"
            )
    return {key: np.stack(drawings) for key, drawings in characters.items()}


def _images_in(path):
    def drawings(names):  # archives made on macOS hold hidden companions of each file
        names = map(PurePosixPath, names)
        return sorted(n for n in names if n.match("*/*/[!.]*.png"))

    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    try:
        if path.is_dir():
            names = drawings(file.relative_to(path).as_posix() for file in path.rglob("*.png"))
            return [(name, (path / name).read_bytes()) for name in names]
        with zipfile.ZipFile(path) as archive:
            return [(name, archive.read(str(name))) for name in drawings(archive.namelist())]
    except _DAMAGE as error:
        raise InputError(
            f"{path}: cannot be read as a whole zip file or folder ({error})"
        ) from None


def _decoded(name, content):
    from PIL import Image

    try:
        with Image.open(io.BytesIO(content), formats=["PNG"]) as image:
            small = image.convert("L").resize((SIZE, SIZE), Image.Resampling.LANCZOS)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise InputError(f"{name} is not a whole PNG image") from None
    return 1 - np.asarray(small, np.float32) / 255


@contextlib.contextmanager
def _replacing(path):
    """A file that takes the place of `path` once it is complete."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with draft.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def download(name):
    """The path of a set in the user's cache, where it is put on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path, url = cache / "omniglot" / f"{name}.zip", f"{SOURCE}/{name}.zip"
    if path.exists():
        return path
    print(f"downloading {url} to {path}", file=sys.stderr)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with urllib.request.urlopen(url, timeout=30) as response, _replacing(path) as file:
            shutil.copyfileobj(response, file)
            if damaged := zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile(f"{damaged} is damaged")
    except (*_DAMAGE, http.client.HTTPException) as error:
        raise InputError(f"cannot download {url} ({error}); pass a copy with --data") from None
    return path


def save_checkpoint(path, progress, settings):
    try:
        with _replacing(path) as file:
            np.savez(file, *fx.tree_leaves(progress), settings=json.dumps(settings))
    except OSError as error:
        raise InputError(f"{path}: cannot save the checkpoint ({error.strerror})") from None


def load_checkpoint(path, like, settings):
    """The progress saved at `path`, which must have the shapes of `like` and these settings."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            saved = dict(json.loads(str(arrays["settings"])))
            leaves = [arrays[f"arr_{i}"][()] for i in range(len(arrays) - 1)]
    except (*_DAMAGE, KeyError, TypeError):
        raise InputError(f"{path}: is not a whole checkpoint; move it away to start over") from None
    for name, value in settings.items():
        if saved.get(name) != value:
            raise InputError(
                f"{path}: was made with {name} {saved.get(name)}, not {value}; use that, or "
                f"another --checkpoint"
            )
    if [(x.shape, x.dtype) for x in leaves] != [(x.shape, x.dtype) for x in fx.tree_leaves(like)]:
        raise InputError(f"{path}: holds a different network; use another --checkpoint")
    remaining = iter(leaves)
    return fx.tree_map(lambda _: next(remaining), like)
