import pytest

from tests.support.encoders import E5, MARCO, MINILM, MINILM_ONNX
from tests.support.server import Server


@pytest.fixture(scope="package")
def real(tmp_path_factory, tiny_folder):
    """Real embedding models, a real reranker, and the language model `tiny`."""
    models = (MINILM, MINILM_ONNX, f"{MINILM_ONNX}:quantized", E5, MARCO, tiny_folder)
    with Server(tmp_path_factory.mktemp("encoders"), *models) as server:
        yield server
