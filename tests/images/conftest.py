from functools import cache

import pytest

from tests.images.host import ImageHost
from tests.support.vision import write_tiny_vision_model


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """Gives a family's tiny model, which has the family's name."""

    @cache
    def folder_of(family):
        folder = tmp_path_factory.mktemp("vision") / family
        write_tiny_vision_model(folder, family)
        return folder

    return folder_of


@pytest.fixture(scope="session")
def host():
    with ImageHost() as mock:
        yield mock
