"""What `stoker list` would say of a model."""

from pathlib import Path

from stoker.backends import backend_for
from stoker.core.errors import ModelError
from stoker.core.models import LoadOptions


def preferred_backend(source):
    try:
        return backend_for(source, LoadOptions(Path(), threads=1, memory=2**32))
    except ModelError:
        return "none"
