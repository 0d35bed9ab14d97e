"""Decodes image files."""

import io

from PIL import Image, ImageOps


def decode_image(data: bytes) -> Image.Image:
    """Upright, and in 8-bit RGB."""
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
