import os
import signal
import sys
from functools import partial

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# It is no URL, so a test that has no registry of its own reaches none.
os.environ["OLLAMA_REGISTRY_ENDPOINT"] = "none"
os.environ["USE_HUB_KERNELS"] = "NO"
# The threads of PyTorch, llama.cpp and BLAS wait by spinning. Beside another test process, that
# makes a tiny model 30 times slower.
os.environ |= {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}
# Stoker stops OpenVINO's usage reports itself, but a test may import OpenVINO first.
sys.modules["openvino_telemetry"] = None
# A shell ignores Ctrl-C for a background job, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
pytest.register_assert_rewrite("tests.support")

from stoker.core.garbage import lasting_imports  # noqa: E402
from tests.support.hub import Hub  # noqa: E402
from tests.support.models import SMOL, write_tiny_chat_model  # noqa: E402
from tests.support.postgres import new_database, running_postgres  # noqa: E402
from tests.support.registry import Registry  # noqa: E402
from tests.support.server import Server  # noqa: E402

pytest_plugins = ["tests.support.dealing", "tests.support.isolation"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with lasting_imports():
        return (yield)


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """`made_once(name, make)` gives a file that `make(path)` has written, in whichever process."""
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent

    def made_once(name, make):
        with FileLock(shared / f"{name}.lock"):
            if not (path := shared / name).exists():
                make(path)
        return path

    return made_once


@pytest.fixture(scope="session")
def smol(tmp_path_factory):
    """SmolLM2-135M. Its answers depend on neither cache nor batch."""
    with Server(tmp_path_factory.mktemp("smol"), SMOL) as server:
        yield server


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A tiny random Llama called `tiny`, with SmolLM2's tokenizer and a context of 2,048."""
    folder = tmp_path_factory.mktemp("models") / "tiny"
    write_tiny_chat_model(folder)
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, tiny_folder):
    """Serves `tiny_folder`. Far quicker than `smol`, so use it wherever sense is not needed."""
    with Server(tmp_path_factory.mktemp("tiny"), tiny_folder) as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    """Gives the URL of a new, empty database at each call."""
    with running_postgres() as server:
        yield partial(new_database, server)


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
