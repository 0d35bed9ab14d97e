"""Decodes image files. The kind of a file is told by its content, whatever it was sent as."""

import io
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import (
    ExifTags,
    GifImagePlugin,
    Image,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    WebPImagePlugin,
)

from stoker.core.bounds import MOST_PIXELS, MOST_PIXELS_A_SIDE, MOST_WEBP_PIXELS
from stoker.core.errors import UnreadableImageError

# `Image.open` would try every format that Pillow has. An MPO file begins with a whole JPEG.
_READERS: dict[bytes, type[ImageFile.ImageFile]] = {
    rb"\x89PNG": PngImagePlugin.PngImageFile,
    rb"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    rb"RIFF....WEBP": WebPImagePlugin.WebPImageFile,
    rb"GIF8[79]a": GifImagePlugin.GifImageFile,
}
_OTHER_KINDS = {
    rb"....ftypavi[fs]": "an AVIF image",
    rb"....ftyp(hei|hev|mif1|msf1)": "a HEIC image",
    rb"....ftyp|\x1aE\xdf\xa3": "a video",
    rb"%PDF": "a PDF file",
    rb".{0,1000}<svg": "an SVG drawing",
    rb"(?i).{0,1000}<(!doctype )?html": "a web page",
    rb"II[*+]\0|MM\0[*+]": "a TIFF image",
    rb"BM": "a BMP image",
    rb"\xff\x0a|....JXL ": "a JPEG XL image",
    rb"....jP  |\xffO\xffQ": "a JPEG 2000 image",
    rb"\0\0\x01\0": "an icon file",
    rb"8BPS": "a Photoshop file",
}
_KINDS = "PNG, JPEG, WebP or GIF"
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_FIRST_SIDEWAYS = 5

# Pillow warns of each flaw in a file's metadata, and a client must not fill the log.
warnings.filterwarnings("ignore", module=r"PIL\.")


def is_image_file(data: bytes) -> bool:
    return any(_begins(data, sign) for sign in _READERS)


def image_size(data: bytes) -> tuple[int, int]:
    """The width and height of what `decode_image` gives, from the headers alone."""
    with _opened(data) as (image, orientation):
        return image.size[::-1] if orientation >= _FIRST_SIDEWAYS else image.size


def check_image(data: bytes) -> None:
    """Raises if `decode_image` would. A JPEG is read whole, but to an eighth of its size."""
    with _opened(data) as (image, _):
        image.draft(None, (1, 1))
        _as_rgb(image)


def decode_image(data: bytes) -> Image.Image:
    """Upright, in 8-bit RGB, and on white where it is transparent. Of several frames, the first."""
    with _opened(data) as (image, orientation):
        rgb = _as_rgb(image)
        return rgb.transpose(_TO_UPRIGHT[orientation]) if orientation in _TO_UPRIGHT else rgb


@contextmanager
def _opened(data: bytes) -> Iterator[tuple[Image.Image, int]]:
    reader = next((each for sign, each in _READERS.items() if _begins(data, sign)), None)
    if not reader:
        raise UnreadableImageError(_what_else(data))
    try:
        image = reader(io.BytesIO(data))
        _check_size(*image.size, MOST_WEBP_PIXELS if image.format == "WEBP" else MOST_PIXELS)
        yield image, _orientation(image, data)
    except UnreadableImageError:
        raise
    except Exception:  # Pillow's readers fail in many ways.
        raise UnreadableImageError(
            f"is a {reader.format} file that is damaged or cut short. Send the whole file"
        ) from None


def _begins(data: bytes, sign: bytes) -> bool:
    return bool(re.match(sign, data, re.DOTALL))


def _what_else(data: bytes) -> str:
    if kind := next((each for sign, each in _OTHER_KINDS.items() if _begins(data, sign)), None):
        return f"is {kind}, which Stoker does not read. Convert it to {_KINDS}"
    return f"is not an image. Send the bytes of a {_KINDS} file"


def _check_size(width: int, height: int, most: int) -> None:
    if width * height > most or max(width, height) > MOST_PIXELS_A_SIDE:
        raise UnreadableImageError(
            f"is {width:,} by {height:,} pixels, and such a file may have {most:,} in all and "
            f"{MOST_PIXELS_A_SIDE:,} a side. Scale it down"
        )


def _orientation(image: Image.Image, data: bytes) -> int:
    """EXIF's number for it. An image whose EXIF is broken is taken as it is stored."""
    with suppress(Exception):
        if image.format == "PNG" and (exif := _last_exif_chunk(data)):
            image.info["exif"] = exif
        # A PNG's own `getexif` would decode it.
        if (orientation := Image.Image.getexif(image)[ExifTags.Base.Orientation]) in _TO_UPRIGHT:
            return int(orientation)
    return 1


def _last_exif_chunk(png: bytes) -> bytes:
    """Some programs write it after the pixels. Its checksum tells it from them."""
    if (start := png.rfind(b"eXIf")) < 0:
        return b""
    end = start + 4 + int.from_bytes(png[start - 4 : start])
    is_chunk = zlib.crc32(png[start:end]).to_bytes(4) == png[end : end + 4]
    return png[start + 4 : end] if is_chunk else b""


def _as_rgb(image: Image.Image) -> Image.Image:
    image.load()
    if image.mode == "I;16":
        image = _as_8_bits(image)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image)
    return white


def _as_8_bits(grey: Image.Image) -> Image.Image:
    """Pillow's own conversion clips, which makes nearly all of it white."""
    levels = np.asarray(grey)
    scaled = (levels >> 8).astype(np.uint8)
    if (transparent := grey.info.get("transparency")) is not None:
        scaled[levels == transparent] = 255
    return Image.fromarray(scaled)
