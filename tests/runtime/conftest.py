import pytest

from tests.runtime.fakes import Rig


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)
