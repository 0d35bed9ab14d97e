"""Messages with images, as the chat API takes them."""

import base64


def in_base64(data):
    return base64.b64encode(data).decode()


def data_url(data):
    return f"data:image/png;base64,{in_base64(data)}"


def image(source, **fields):
    url = source if isinstance(source, str) else data_url(source)
    return {"type": "image_url", "image_url": {"url": url, **fields}}


def turn(role, *parts, **fields):
    """Each part is a text, an image's bytes, or a part."""
    forms = {str: lambda text: {"type": "text", "text": text}, bytes: image, dict: dict}
    return {"role": role, "content": [forms[type(part)](part) for part in parts], **fields}
