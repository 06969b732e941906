"""Finding or fetching Omniglot's two sets, and splitting them by alphabet."""

import os
import sys
import zipfile
from pathlib import Path

from examples.archives import DAMAGE
from examples.command_line import InputError, needing_packages
from examples.maml.drawings import read_set
from examples.maml.omniglot import WAYS

SOURCE = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python"
SETS = ("images_background_small1", "images_background_small2")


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
    seen = {alphabet.casefold() for alphabet, _ in first}
    unseen = [
        drawings for (alphabet, _), drawings in second.items() if alphabet.casefold() not in seen
    ]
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


def download(name):
    """The path of a set in the user's cache, where it is put on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path, url = cache / "omniglot" / f"{name}.zip", f"{SOURCE}/{name}.zip"
    if path.exists():
        return path
    print(f"downloading {url} to {path}", file=sys.stderr)
    with needing_packages():
        import pooch

    def fetch_and_check(url, draft, registry):  # pooch keeps the draft only if this returns
        pooch.HTTPDownloader(timeout=30)(url, draft, registry)
        with zipfile.ZipFile(draft) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} is damaged")

    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, None, path.name, path.parent, downloader=fetch_and_check)
    except (OSError, *DAMAGE) as error:
        raise InputError(f"cannot download {url} ({error}); pass a copy with --data") from None
    return path
