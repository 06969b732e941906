"""Reading zip and .npz files, as any system makes them, without unpacking more than is wanted."""

import lzma
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from examples.command_line import InputError, saving

# What reading raises for an archive that is cut short, damaged or encrypted.
DAMAGE = (EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def is_hidden(name: PurePosixPath) -> bool:
    """Whether a system or a tool put this file there, as macOS adds `__MACOSX/._name` to a zip."""
    return any(part.startswith(".") or part == "__MACOSX" for part in name.parts)


def files_in(archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """The files that the user zipped. Some Windows programs part their folders with backslashes."""
    names = {PurePosixPath(info.filename.replace("\\", "/")): info for info in archive.infolist()}
    return {name: info for name, info in names.items() if not (info.is_dir() or is_hidden(name))}


def check_size(what: object, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{what}: holds {size:,} bytes, and at most {limit:,} are read")


def unzipped(archive: zipfile.ZipFile, info: zipfile.ZipInfo, limit: int) -> bytes:
    check_size(f"{archive.filename}: {info.filename}", info.file_size, limit)
    with archive.open(info) as file:
        return file.read(info.file_size)  # with no count, a false size would not bound the work


def read_npz(path: Path, limit: int, names: set[str] | None = None) -> dict[str, np.ndarray | None]:
    """Each array by its name, or None for one that is not among `names` and so is not read."""
    with zipfile.ZipFile(path) as archive:
        members = {name.name.removesuffix(".npy"): info for name, info in files_in(archive).items()}
        wanted = {name: info for name, info in members.items() if names is None or name in names}
        check_size(path, sum(info.file_size for info in wanted.values()), limit)
        arrays = dict.fromkeys(members)
        for name, info in wanted.items():
            with archive.open(info) as file:
                try:
                    arrays[name] = np.lib.format.read_array(file)
                except (MemoryError, OverflowError):
                    raise ValueError(f"{name} declares more data than fits in memory") from None
        return arrays


def write_npz(path: Path, arrays: Mapping[str, object]) -> None:
    with saving(path) as file:
        np.savez(file, **arrays)
