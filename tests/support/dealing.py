"""A pytest plugin that says how `--dist loadgroup` deals the tests to its processes.

A process builds for itself each fixture that it needs, and those of a `conftest.py` are mostly
servers. So a folder that has one is dealt whole, and any other folder file by file. The large
parts go first and the small ones last, so that the processes finish together.
"""

from pathlib import Path

import pytest

_TESTS = Path(__file__).parents[1]
_QUICK_FOLDERS = ("chat", "dialects", "server")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("loadgroup", False):
        return
    whole = {path.parent for path in _TESTS.glob("*/conftest.py")}
    for item in items:
        part = item.path.parent if item.path.parent in whole else item.path
        item.add_marker(pytest.mark.xdist_group(part.relative_to(_TESTS).as_posix()))

    def turn(item):
        folder = item.path.parent
        return folder not in whole, folder.name in _QUICK_FOLDERS

    items.sort(key=turn)
