"""Pictures that no cache holds."""

import base64
import io
import secrets
import textwrap

from PIL import Image, ImageDraw, ImageFont

from stoker.core.requests import Json

_SIZE = 1280, 960


def screenshot(text: str) -> Json:
    """A part of a message: a PNG of the text, on a background of a random colour."""
    image = Image.new("RGB", _SIZE, tuple(192 + value // 4 for value in secrets.token_bytes(3)))
    lines = f"{secrets.randbelow(10**9):09}\n{textwrap.fill(text, 72)}"
    ImageDraw.Draw(image).multiline_text((40, 40), lines, "black", ImageFont.load_default(32))
    image.save(file := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
