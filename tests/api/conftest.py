from contextlib import ExitStack
from functools import cache

import pytest

from tests.support.exported import write_tiny_exported
from tests.support.gguf import write_tiny_gguf
from tests.support.server import Server
from tests.support.torch_models import write_tiny_gpt2

WRITERS = {
    "tiny.gguf": write_tiny_gguf,
    "llamacpp.gguf": write_tiny_gguf,
    "exported": write_tiny_exported,
    "gpt2": write_tiny_gpt2,
}


@pytest.fixture(scope="session")
def server_of(tmp_path_factory):
    """Keeps each server, where a fixture with parameters would start it anew for every file."""
    with ExitStack() as running:

        @cache
        def start(name):
            folder = tmp_path_factory.mktemp("backend")
            WRITERS[name](folder / name)
            backend = ["--backend", "llamacpp"] if name == "llamacpp.gguf" else []
            server = Server(folder, folder / name, "--precision", "full", *backend)
            return running.enter_context(server)

        yield start


@pytest.fixture(params=["safetensors", *WRITERS])
def each_backend(request, tiny, server_of):
    """A server for each kind of model. They are tiny, and talk nonsense."""
    return tiny if request.param == "safetensors" else server_of(request.param)
