import pytest

from tests.support.gguf import write_tiny_gguf


@pytest.fixture(scope="package")
def weights(tmp_path_factory):
    """A tiny GGUF model with SmolLM2's template."""
    write_tiny_gguf(path := tmp_path_factory.mktemp("gguf") / "small.gguf", vocabulary=2048)
    return path
