"""Drawings, as people's programs save them, read as the same ink."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from examples.command_line import InputError
from examples.maml import drawings
from tests.examples.test_maml import write_zip

GREY = np.full((28, 28), 255, np.uint8)
GREY[4:24, 8:11], GREY[4:7, 8:20] = 0, 102
INK = 1 - GREY / 255
BLACK, WHITE = np.zeros_like(GREY), np.full_like(GREY, 255)


def encoded(pixels, format="PNG", mode=None, **options):
    image = Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def turned_by_a_camera():
    (exif := Image.Exif())[0x0112] = 6
    return encoded(np.rot90(GREY).copy(), "JPEG", quality=100, exif=exif)


def written(folder, suffix, content):
    (character := folder / "alphabet" / "character").mkdir(parents=True)
    for number in range(6):
        (character / f"{number}{suffix}").write_bytes(content)
    return folder


CLEAR_IS_ONE = np.where(GREY == 255, 1, GREY)
FORMS = {
    "capitals.PNG": encoded(GREY),
    "colour.png": encoded(GREY, mode="RGB"),
    "opaque.png": encoded(GREY, mode="RGBA"),
    "clear.png": encoded(np.dstack([BLACK, BLACK, BLACK, 255 - GREY])),
    "clear grey.png": encoded(np.dstack([BLACK, 255 - GREY])),
    "white pen.png": encoded(np.dstack([WHITE, 255 - GREY])),
    "clear in a palette.png": encoded(CLEAR_IS_ONE, mode="P", transparency=1),
    "16 bits.png": encoded(GREY.astype(np.uint16) * 257),
    "16 bits and clear.png": encoded(CLEAR_IS_ONE.astype(np.uint16) * 257, transparency=257),
    "16 bits.tif": encoded(GREY.astype(np.uint16) * 257, "TIFF"),
    "photo.jpg": encoded(GREY, "JPEG", quality=100),
    "print.jpeg": encoded(GREY, "JPEG", "CMYK", quality=100),
    "turned.JPG": turned_by_a_camera(),
    "paint.bmp": encoded(GREY, "BMP"),
    "web.gif": encoded(GREY, "GIF"),
    "web.webp": encoded(GREY, "WEBP", lossless=True),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_ink(name, tmp_path):
    [found] = drawings.read_set(written(tmp_path, name, FORMS[name])).values()
    step = 1 / 255  # JPEG rounds by about one level
    np.testing.assert_allclose(found, [INK] * 6, atol=2 * step if ".jp" in name.lower() else 1e-6)


def test_what_systems_add_to_zips_and_folders_is_passed_over(tmp_path):
    names = [f"set\\Gre\u0301c\\c\\{number}.PNG" for number in range(6)]
    extras = [
        "__MACOSX/set/a/c/0.png",
        "set/a/c/._0.png",
        "set/a/.cache/0.png",
        "set/a/c/Thumbs.db",
    ]
    members = [(name, encoded(GREY)) for name in names] + [(name, b"?") for name in extras]
    write_zip(tmp_path / "set.zip", members)
    assert [*drawings.read_set(tmp_path / "set.zip")] == [("Gr\xe9c", "c")]

    folder = written(tmp_path / "set", ".png", encoded(GREY))
    (folder / "alphabet" / "character" / "._0.png").touch()
    (folder / "linked").symlink_to(written(tmp_path / "other", ".png", encoded(GREY)) / "alphabet")
    (folder / "alphabet" / "loop").symlink_to(folder)
    assert [*drawings.read_set(folder)] == [("alphabet", "character"), ("linked", "character")]


def declaring(side):
    png, header = encoded(GREY), b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        (".heic", b"?", r"0\.heic is not a whole PNG or JPEG"),
        (".tif", encoded(INK.astype(np.float32), "TIFF"), "floating-point"),
        (".png", declaring(9000), "more than 67,108,864 pixels"),
        (".png", declaring(10**6), "more than 67,108,864 pixels"),
    ],
    ids=range(4),
)
def test_an_image_that_cannot_be_read_is_named(suffix, content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        drawings.read_set(written(tmp_path, suffix, content))
