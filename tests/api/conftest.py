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


@pytest.fixture(scope="session", params=["safetensors", *WRITERS])
def each_backend(request, tmp_path_factory):
    """A server for each kind of model. They are tiny, and talk nonsense."""
    if request.param == "safetensors":
        yield request.getfixturevalue("tiny")
        return
    folder = tmp_path_factory.mktemp("backend")
    WRITERS[request.param](folder / request.param)
    backend = ["--backend", "llamacpp"] if request.param == "llamacpp.gguf" else []
    with Server(folder, folder / request.param, "--precision", "full", *backend) as server:
        yield server
