"""llama.cpp's sources, which hold its converter and its test vocabularies."""

import os
from pathlib import Path

import pytest

_FOLDER = os.environ.get("STOKER_LLAMA_CPP_DIR")


def llama_cpp_sources():
    if not _FOLDER:
        assert not os.environ.get("CI"), "STOKER_LLAMA_CPP_DIR is not set"
        pytest.skip("STOKER_LLAMA_CPP_DIR is not set")
    return Path(_FOLDER)
