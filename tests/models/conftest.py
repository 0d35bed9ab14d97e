import pytest

from tests.support.encoders import write_tiny_encoder
from tests.support.gguf import write_tiny_gguf
from tests.support.hub import Hub
from tests.support.registry import Registry


@pytest.fixture(scope="package")
def gguf_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "small.gguf"
    write_tiny_gguf(path, vocabulary=2048)
    return path


@pytest.fixture(scope="package")
def bert_folder(tmp_path_factory):
    return write_tiny_encoder(tmp_path_factory.mktemp("encoder") / "bert")


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path) as mock:
        yield mock


@pytest.fixture
def registry():
    with Registry() as mock:
        yield mock


@pytest.fixture
def machine(hub, registry, tmp_path, monkeypatch):
    """Has every store in `tmp_path` and every host a mock, here and in child processes."""
    hub.stand_in(monkeypatch)
    folders = {f"STOKER_{name.upper()}_DIR": str(tmp_path / name) for name in ("cache", "data")}
    environment = hub.environment | registry.environment | folders
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return environment
