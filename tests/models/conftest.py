import pytest

from tests.support.encoders import write_tiny_encoder
from tests.support.gguf import write_tiny_gguf


@pytest.fixture(scope="package")
def gguf_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "small.gguf"
    write_tiny_gguf(path, vocabulary=2048)
    return path


@pytest.fixture(scope="package")
def bert_folder(tmp_path_factory):
    return write_tiny_encoder(tmp_path_factory.mktemp("encoder") / "bert")
