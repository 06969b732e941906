"""Replacing a file whole or not at all.

The new content goes to a draft beside the file, which then takes the file's name. A save locks its
draft, and the system frees the lock when the process dies. So a draft that is not locked was left
by a killed save, and the next save removes it.
"""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":  # there, a file that is open cannot be removed, which serves as a lock
    import fcntl

_NAME_CHARACTERS = 55  # at 4 bytes each, these and a draft's ending fit in a name of 255 bytes


@contextlib.contextmanager
def replacing(
    path: str | os.PathLike[str], *, new_mode: int = 0o666, sync: bool = True
) -> Iterator[BinaryIO]:
    """An empty file, which takes the place of `path` if the block ends without an error.

    An existing file keeps its permissions, and its owner where the system allows. A new one gets
    `new_mode`, less the umask. A link is followed. With `sync`, the content reaches the disk first,
    so that even a power cut leaves the old file or the new one.
    """
    target = Path(os.path.realpath(path))
    exists = target.exists()
    if exists and not target.is_file():  # a device or a pipe is written to, never replaced
        with target.open("wb") as stream:
            yield stream
        return
    stem = target.name[:_NAME_CHARACTERS]
    _remove_abandoned_drafts(target.parent, stem)
    with _locked_draft(target.parent, stem, 0o600 if exists else new_mode) as (draft, file):
        if exists:
            _copy_permissions(target, draft)
        yield file
        file.flush()
        if sync:
            os.fsync(file.fileno())
        if sys.platform == "win32":
            file.close()
        draft.replace(target)


@contextlib.contextmanager
def _locked_draft(folder: Path, stem: str, mode: int) -> Iterator[tuple[Path, BinaryIO]]:
    while True:
        draft = folder / f"{stem}.{os.urandom(8).hex()}.partial"
        try:
            with open(draft, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if sys.platform != "win32":
                    with contextlib.suppress(OSError):  # some file systems have no locks
                        fcntl.flock(file, fcntl.LOCK_EX)
                if draft.exists():  # another save may have removed it just before it was locked
                    yield draft, file
                    return
        finally:
            draft.unlink(missing_ok=True)


def _copy_permissions(target: Path, draft: Path) -> None:
    if sys.platform != "win32":
        status = target.stat()
        for owner, group in (-1, status.st_gid), (status.st_uid, -1):
            with contextlib.suppress(OSError):  # only root may give a file away
                os.chown(draft, owner, group)
    shutil.copystat(target, draft)  # the mode, and access control lists


def _remove_abandoned_drafts(folder: Path, stem: str) -> None:
    is_draft = re.compile(re.escape(stem) + r"\.[0-9a-f]+\.partial").fullmatch
    try:
        drafts = [folder / name for name in os.listdir(folder) if is_draft(name)]
    except OSError:  # a folder may be writable without being readable
        return
    for draft in drafts:
        with contextlib.suppress(OSError):  # it is locked, gone, or someone else's
            if sys.platform == "win32":
                draft.unlink()
            elif draft.is_file():
                with draft.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    draft.unlink()
