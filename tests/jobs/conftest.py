import pytest

from tests.jobs.rig import Clerk


@pytest.fixture
def clerk(tmp_path):
    return Clerk(tmp_path)
