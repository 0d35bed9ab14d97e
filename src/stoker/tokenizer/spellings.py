"""The bytes that a token stands for, from the way in which its vocabulary spells it."""

import re

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_VISIBLE_BYTES = [*range(ord("!"), ord("~") + 1), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN_BYTES = sorted(set(range(0x100)) - set(_VISIBLE_BYTES))
_BYTE_OF_CHARACTER = {chr(byte): byte for byte in _VISIBLE_BYTES} | {
    chr(0x100 + index): byte for index, byte in enumerate(_HIDDEN_BYTES)
}
"""Byte-level vocabularies spell each byte as one printable character."""


def from_byte_level(spelling: str) -> bytes:
    try:
        return bytes(_BYTE_OF_CHARACTER[character] for character in spelling)
    except KeyError:
        return spelling.encode()


def from_sentencepiece(spelling: str) -> bytes:
    if byte := _BYTE_TOKEN.fullmatch(spelling):
        return bytes.fromhex(byte[1])
    return spelling.replace("\u2581", " ").encode()
