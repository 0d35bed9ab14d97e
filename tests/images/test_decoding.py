"""Image files as cameras, scanners and programs save them, and as clients encode them."""

import base64
import io
import struct
import zlib
from contextlib import suppress
from urllib.parse import quote

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps

from stoker.core.errors import UnreadableImageError
from stoker.formats.data_urls import inline_bytes
from stoker.formats.images import check_image, decode_image, image_size
from tests.images.parts import in_base64
from tests.support.vision import blotches, encoded

# As formats/images.py does outside of pytest.
pytestmark = pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin", "ignore:::PIL.Image")

PNG = blotches(96, 64)
PICTURE = Image.open(io.BytesIO(PNG)).convert("RGB")
GREY = PICTURE.convert("L")
PALETTE = PICTURE.quantize()
OTHER = ImageOps.invert(PICTURE)
KINDS = ("PNG", "JPEG", "WEBP", "GIF")


def difference(data, expected):
    check_image(data)
    decoded = decode_image(data)
    assert (decoded.mode, decoded.size, image_size(data)) == ("RGB", expected.size, expected.size)
    return np.abs(np.asarray(decoded, int) - np.asarray(expected.convert("RGB"), int)).mean()


def chunk(kind, data):
    return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)


def webp_of(width, height):
    """A lossless one of a single colour is the same bytes at any size, but for its header."""
    data = bytearray(encoded(Image.new("RGB", (8, 8)), "WEBP", lossless=True))
    data[21:25] = struct.pack("<I", width - 1 | height - 1 << 14)
    return bytes(data)


def header_of_png(width, height):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return PNG[:8] + header + chunk(b"IDAT", b"")


def exif(orientation):
    tags = Image.Exif()
    tags[0x112] = orientation
    return tags.tobytes()


def animated(kind):
    return encoded(PICTURE, kind, save_all=True, append_images=[OTHER])


SAVED = {
    **{kind: (encoded(PICTURE, kind), PICTURE) for kind in KINDS[:3]},
    **{f"animated {kind}": (animated(kind), PICTURE) for kind in ("WEBP", "PNG", "MPO")},
    "GIF": (encoded(PALETTE, "GIF"), PALETTE),
    "animated GIF": (encoded(PALETTE, "GIF", save_all=True, append_images=[OTHER]), PALETTE),
    "progressive": (encoded(PICTURE, "JPEG", progressive=True), PICTURE),
    "with a trailer": (encoded(PICTURE, "JPEG") + b"\0\0\0\x18ftypmp42", PICTURE),
    "CMYK": (encoded(PICTURE.convert("CMYK"), "JPEG"), PICTURE),
    "grey": (encoded(GREY, "JPEG"), GREY),
    "1 bit": (encoded(PICTURE.convert("1")), PICTURE.convert("1")),
    "16 bits": (encoded(Image.fromarray(np.asarray(GREY, np.uint16) * 257)), GREY),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_way_of_saving_gives_the_picture(name):
    assert difference(*SAVED[name]) < 8


@pytest.mark.parametrize(
    ("mode", "clear", "kind", "options"),
    [
        ("RGBA", (0, 0, 0, 0), "PNG", {}),
        ("RGBA", (0, 0, 0, 0), "WEBP", {"lossless": True}),
        ("LA", (0, 0), "PNG", {}),
        ("P", 1, "PNG", {"transparency": 1}),
        ("P", 1, "GIF", {"transparency": 1}),
        ("RGB", (1, 2, 3), "PNG", {"transparency": (1, 2, 3)}),
        ("L", 7, "PNG", {"transparency": 7}),
        ("I;16", 700, "PNG", {"transparency": 700}),
    ],
)
def test_what_is_transparent_is_white(mode, clear, kind, options):
    image = Image.new(mode, (2, 1), (0,) * (len(mode) - 1) + (255,) if "A" in mode else 0)
    if mode == "P":
        image.putpalette([0, 0, 0, 9, 9, 9])
    image.putpixel((1, 0), clear)
    assert decode_image(encoded(image, kind, **options)).tobytes() == bytes(3) + b"\xff" * 3


def test_what_is_half_transparent_is_blended():
    half = encoded(Image.new("RGBA", (1, 1), (255, 0, 0, 128)))
    assert decode_image(half).getpixel((0, 0)) == (255, 127, 127)


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("orientation", range(10))
def test_a_photo_is_turned_upright(kind, orientation):
    data = encoded(PICTURE, kind, exif=exif(orientation))
    assert difference(data, ImageOps.exif_transpose(Image.open(io.BytesIO(data)))) == 0


def test_a_png_may_have_its_exif_after_its_pixels():
    data = PNG[:-12] + chunk(b"eXIf", exif(6).removeprefix(b"Exif\0\0")) + PNG[-12:]
    assert difference(data, PICTURE.rotate(-90, expand=True)) == 0


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize(
    "broken", [b"Exif\0\0nonsense", exif(6)[:18], b"Exif\0\0MM\0*\xff\xff\xff\xff"]
)
def test_broken_exif_does_not_spoil_a_photo(kind, broken):
    assert difference(encoded(PICTURE, kind, exif=broken), PICTURE) < 8


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0", "HEIC.*Convert it to PNG"),
        (b"%PDF-1.7\n", "PDF"),
        (b'\xef\xbb\xbf<?xml version="1.0"?>\n<svg/>', "SVG"),
        (b"<!DOCTYPE html><html>", "web page"),
        (encoded(PICTURE, "TIFF"), "TIFF"),
        (encoded(PICTURE, "BMP"), "BMP"),
        (b"", "not an image"),
        (header_of_png(10_000, 8001), "10,000 by 8,001 pixels.*80,000,000"),
        (webp_of(5001, 5000), "5,001 by 5,000 pixels.*25,000,000"),
        (header_of_png(100_000, 1), "65,535 a side"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_header_is_enough_to_refuse_a_file_by_name(data, words):
    with pytest.raises(UnreadableImageError, match=words):
        image_size(data)


@pytest.mark.parametrize("kind", KINDS)
def test_a_size_is_read_with_no_decoding(kind, monkeypatch):
    data, loads = encoded(PICTURE, kind), []
    monkeypatch.setattr(ImageFile.ImageFile, "load", loads.append)
    assert (image_size(data), loads) == (PICTURE.size, [])


def test_a_phones_48_megapixels_pass():
    assert image_size(header_of_png(8064, 6048)) == (8064, 6048)


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_is_cut_short_is_refused(kind):
    data = encoded(PICTURE, kind)
    with pytest.raises(UnreadableImageError, match="cut short"):
        check_image(data[: len(data) * 3 // 4])


@given(
    st.sampled_from(sorted(SAVED)),
    st.lists(st.tuples(st.integers(0, 900), st.integers(0, 255)), max_size=3),
    st.integers(0, 40),
)
def test_a_damaged_file_that_passes_the_check_decodes_to_its_size(name, changes, lost):
    data = bytearray(SAVED[name][0])
    for at, value in changes:
        data[at % len(data)] = value
    data, size = bytes(data[: len(data) - lost]), None
    with suppress(UnreadableImageError):
        check_image(data)
        size = image_size(data)
    assert size is None or decode_image(data).size == size


WRITTEN = [
    in_base64,
    lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="),
    lambda data: base64.encodebytes(data).decode().replace("\n", "\r\n"),
    lambda data: quote(in_base64(data), safe=""),
    lambda data: str(base64.b64encode(data)),
]
HEADERS = ["", "data:image/jpeg;base64,", " DATA:;charset=utf-8;BASE64, ", "data:a/b;base64," * 2]


@given(st.binary(), st.sampled_from(WRITTEN), st.sampled_from(HEADERS))
def test_base64_is_read_as_people_send_it(data, write, header):
    assert inline_bytes(header + write(data)) == data
    assert inline_bytes(f"data:image/png,{quote(data)}") == data


def test_a_path_is_never_read(tmp_path):
    (path := tmp_path / "cat.png").write_bytes(PNG)
    for source in (str(path), path.as_uri(), "C:\\cat", "cat.jpeg"):
        with pytest.raises(UnreadableImageError, match="is a path"):
            inline_bytes(source)


@pytest.mark.parametrize(
    ("source", "words"),
    [("blob:1234", "URL of a kind"), ("AAAAA", "base64"), ("data:;base64,AA…AA", "base64")],
)
def test_other_sources_are_refused(source, words):
    with pytest.raises(UnreadableImageError, match=words):
        inline_bytes(source)
