"""The disk cache: bytes stored under a key, in a folder that is private to the user.

It holds machine code, so a folder that someone else could write to is not used. Anything that goes
wrong is a miss.
"""

import contextlib
import functools
import hashlib
import os
import re
import stat
import sys
from pathlib import Path

import numpy as np

from fxforms.compiler.llvm.target import host_target
from fxforms.core import settings

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_OUR_FILE = re.compile(r"[0-9a-f]{64}\.fxforms(\.[0-9a-f]{16})?")
# Entries are grouped by their first hex digit, and each group has an equal part of the limit.
# That way a write looks at only a few of the files.
_GROUPS = 16


@functools.cache
def _environment() -> bytes:
    """A digest of everything, other than the program, that compiled code depends on."""
    import llvmlite

    versions = sys.version, object.__basicsize__, np.__version__, llvmlite.__version__
    digest = hashlib.sha256(repr((versions, host_target())).encode())
    for folder, subfolders, names in os.walk(Path(__file__).parents[2]):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith(".py"):
                with open(os.path.join(folder, name), "rb") as source:
                    digest.update(source.read())
    return digest.digest()


def is_on() -> bool:
    # Without source files, as in a zip or a frozen program, one release looks like another.
    return settings.cache_bytes() > 0 and __file__.endswith(".py") and os.path.isfile(__file__)


def key_for(description: bytes) -> str:
    return hashlib.sha256(_environment() + description).hexdigest()


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _require_private(status: os.stat_result) -> None:
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError


def _path_of(key: str) -> Path:
    folder = settings.cache_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _require_private(folder.stat())
    return folder / f"{key}.fxforms"


# `Path.expanduser` raises RuntimeError for a user with no home.
_UNUSABLE = OSError, RuntimeError


def read(key: str) -> bytes | None:
    if not is_on():
        return None
    try:
        path = _path_of(key)
        with path.open("rb") as file:
            _require_private(os.fstat(file.fileno()))
            checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
    except _UNUSABLE:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used go first
    return payload if checksum == _checksum(key, payload) else None


def write(key: str, payload: bytes) -> None:
    room = settings.cache_bytes() // _GROUPS - _CHECKSUM_BYTES - len(payload)
    if room < 0 or not is_on():
        return
    with contextlib.suppress(*_UNUSABLE):
        path = _path_of(key)
        _shrink_group(path.parent, key[0], room)
        partial = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
        try:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(_checksum(key, payload) + payload)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _shrink_group(folder: Path, digit: str, room: int) -> None:
    entries = []
    for name in os.listdir(folder):
        if name[0] == digit and _OUR_FILE.fullmatch(name):
            with contextlib.suppress(FileNotFoundError):  # another process removed it
                status = (folder / name).stat()
                entries.append((status.st_mtime_ns, status.st_size, name))
    for _, size, name in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            (folder / name).unlink(missing_ok=True)
