"""Reading a set of drawings, from a zip file or a folder of `alphabet/character/drawing.png`."""

import io
import os
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from examples.archives import DAMAGE, check_size, files_in, is_hidden, unzipped
from examples.command_line import InputError, needing_packages
from examples.maml.omniglot import QUERIES

if TYPE_CHECKING:
    from PIL.Image import Image

SIZE = 28
LARGEST_FILE = 2**27  # bytes
MOST_PIXELS = 2**26

_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP"]
_READABLE = ".png .jpg .jpeg .jpe .jfif .bmp .gif .tif .tiff .webp".split()
_UNREADABLE = ".heic .heif .avif .jxl .jp2 .svg .psd .tga .pbm .pgm .ppm".split()


def read_set(path: Path) -> dict[tuple[str, str], np.ndarray]:
    """Drawings with ink as 1, by `(alphabet, character)`."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    characters = defaultdict(list)
    try:
        for name, content in _images_in(path):
            # macOS stores an accent apart from its letter, and other systems do not.
            key = tuple(unicodedata.normalize("NFC", part) for part in name.parts[-3:-1])
            characters[key].append(_decoded(f"{path}: {name}", content))
    except (OSError, *DAMAGE) as error:
        raise InputError(
            f"{path}: cannot be read as a whole zip file or folder ({error})"
        ) from None
    if not characters:
        raise InputError(f"{path}: holds no images named alphabet/character/drawing.png")
    for key, drawings in characters.items():
        if len(drawings) <= QUERIES:
            raise InputError(
                f"{path}: {'/'.join(key)} has {len(drawings)} drawings, and a task needs "
                f"{QUERIES + 1}"
            )
    return {key: np.stack(drawings) for key, drawings in characters.items()}


def _images_in(path: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
    def drawings(names: Iterable[PurePosixPath]) -> list[PurePosixPath]:
        # An image that cannot be read is taken too, so that it is reported and not passed over.
        images = (name for name in names if name.suffix.lower() in _READABLE + _UNREADABLE)
        return sorted(name for name in images if len(name.parts) >= 3)

    if path.is_dir():
        for name in drawings(_files_below(path, PurePosixPath(), ())):
            check_size(path / name, (path / name).stat().st_size, LARGEST_FILE)
            yield name, (path / name).read_bytes()
    else:
        with zipfile.ZipFile(path) as archive:
            members = files_in(archive)
            for name in drawings(members):
                yield name, unzipped(archive, members[name], LARGEST_FILE)


def _files_below(
    root: Path, folder: PurePosixPath, above: tuple[Path, ...]
) -> Iterator[PurePosixPath]:
    """Links to folders are followed, unless they lead back to one `above`."""
    if (real := (root / folder).resolve()) not in above:
        for name in (folder / entry for entry in os.listdir(real)):
            if is_hidden(name):
                continue
            if (root / name).is_dir():
                yield from _files_below(root, name, (*above, real))
            else:
                yield name


def _decoded(name: str, content: bytes) -> np.ndarray:
    with needing_packages():
        from PIL import Image, ImageOps

    too_large = InputError(f"{name} has more than {MOST_PIXELS:,} pixels; scale it down")
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise too_large
            if image.mode == "F":
                raise InputError(
                    f"{name} has floating-point pixels of no set range; save it as PNG"
                )
            grey = _on_white_paper(ImageOps.exif_transpose(image))  # a camera notes which way is up
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError):
        raise InputError(f"{name} is not a whole {' or '.join(_FORMATS)} image") from None
    small = Image.fromarray(grey).resize((SIZE, SIZE), Image.Resampling.LANCZOS)
    return 1 - np.asarray(small, np.float32) / 255


def _on_white_paper(image: "Image") -> np.ndarray:
    """The image's brightness from 0 to 255, with paper showing where it is transparent."""
    if image.mode.startswith("I"):  # 16 bits, which Pillow's conversion would clip to white
        values = np.asarray(image)
        clear = values == image.info.get("transparency")
        return np.where(clear, 255, np.rint(values / 257).clip(0, 255)).astype(np.uint8)
    if not image.has_transparency_data:
        return np.asarray(image.convert("L"))
    grey, opacity = np.moveaxis(np.asarray(image.convert("RGBA").convert("LA"), np.float32), 2, 0)
    ink = (255 - grey) * opacity / 255
    if not ink.any() and not opacity.all():  # a white pen on a clear background
        ink = opacity
    return np.rint(255 - ink).astype(np.uint8)
