import pytest

from tests.gateway.rig import Fleet


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, postgres):
    with Fleet(tmp_path_factory.mktemp("fleet"), postgres()).running() as fleet:
        yield fleet
