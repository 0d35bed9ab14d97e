import subprocess
import sys

import pytest

from stoker.backends.openvino import load_safetensors
from stoker.core.errors import ModelError
from tests.support.contract import BackendContract, load_options
from tests.support.models import write_tiny_model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    write_tiny_model(folder, "llama")
    return folder


class TestFullPrecision(BackendContract):
    @pytest.fixture(scope="class")
    @classmethod
    def load(cls, folder):
        return lambda **more: load_safetensors(
            folder, load_options(folder / "cache", precision="full", **more)
        )


class TestInt8(BackendContract):
    tolerance = 2e-3

    @pytest.fixture(scope="class")
    @classmethod
    def load(cls, folder):
        return lambda **more: load_safetensors(folder, load_options(folder / "cache", **more))


def test_the_context_shrinks_to_fit_memory_unless_it_was_asked_for(folder):
    roomy = load_safetensors(folder, load_options(folder / "cache")).limits
    assert roomy.context == 2048
    token_bytes = 2 * 2 * 2 * 16  # layers, key and value, heads, channels; scales come on top
    tight = roomy.memory - (roomy.capacity - 1024) * token_bytes * 11 // 8
    limits = load_safetensors(folder, load_options(folder / "cache", memory=tight)).limits
    assert 512 <= limits.context < 2048
    with pytest.raises(ModelError, match="--context"):
        load_safetensors(folder, load_options(folder / "cache", memory=tight, context=2048))


def test_importing_openvino_starts_no_telemetry():
    code = "import sys, stoker.backends.openvino; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "openvino._pyopenvino" in modules
    assert "openvino_telemetry." not in modules
