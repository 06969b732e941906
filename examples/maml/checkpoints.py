"""Saving a run, and resuming it only with the settings and the data that it began with."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

import fxforms as fx
from examples.archives import DAMAGE, read_npz, write_npz
from examples.command_line import InputError
from examples.maml.meta import Progress

LARGEST_CHECKPOINT = 2**28  # bytes


def fingerprint(*sets: list[np.ndarray]) -> str:
    """A hash of which drawings make up each set's characters, whatever their names and order."""

    def unordered(parts: Iterable[bytes]) -> bytes:
        digests = sorted(hashlib.sha256(part).digest() for part in parts)
        return hashlib.sha256(b"".join(digests)).digest()

    def of_character(drawings: np.ndarray) -> bytes:
        return unordered(drawing.astype("<f4").tobytes() for drawing in drawings)

    return "-".join(unordered(map(of_character, characters)).hex() for characters in sets)


def save_checkpoint(
    path: Path, progress: Progress, settings: Mapping[str, object], losses: list[float]
) -> None:
    leaves = {f"arr_{i}": leaf for i, leaf in enumerate(fx.tree_leaves(progress))}
    write_npz(path, leaves | {"settings": json.dumps(settings), "losses": np.array(losses, float)})


def load_checkpoint(
    path: Path, like: Progress, settings: Mapping[str, object]
) -> tuple[Progress, list[float]]:
    """The saved progress, which must have the shapes of `like`, and the losses on record."""
    try:
        arrays = read_npz(path, LARGEST_CHECKPOINT)
        saved = dict(json.loads(str(arrays.pop("settings"))))
        losses = [*map(float, arrays.pop("losses", ()))]
        leaves = [arrays[f"arr_{i}"][()] for i in range(len(arrays))]
    except (OSError, *DAMAGE, KeyError, TypeError):
        raise InputError(f"{path}: is not a whole checkpoint; move it away to start over") from None
    for name, value in settings.items():
        if name == "--data":
            if saved.get(name, value) != value:
                raise InputError(
                    f"{path}: was made with other drawings than this --data holds; use those, or "
                    f"another --checkpoint"
                )
        elif saved.get(name) != value:
            raise InputError(
                f"{path}: was made with {name} {saved.get(name)}, not {value}; use that, or "
                f"another --checkpoint"
            )
    if [(x.shape, x.dtype) for x in leaves] != [(x.shape, x.dtype) for x in fx.tree_leaves(like)]:
        raise InputError(f"{path}: holds a different network; use another --checkpoint")
    remaining = iter(leaves)
    return fx.tree_map(lambda _: next(remaining), like), losses
