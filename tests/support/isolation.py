"""A pytest plugin that keeps the state of the process from passing between tests.

Which tests share a process, and in what order, differs from run to run.
"""

import logging
import os
import signal
import sys
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _isolated():
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # Loading a model sets it.
        torch.default_generator.manual_seed(0)
    with _same_log_levels(), _same_environment(), _same_signal_handlers(), chdir(Path.cwd()):
        yield


@contextmanager
def _same_log_levels():
    levels = {logger: logger.level for logger in _loggers()}
    yield
    for logger in _loggers():
        if logger.level != (level := levels.get(logger, logging.NOTSET)):
            logger.setLevel(level)


def _loggers():
    """The root and Stoker's. Other libraries set their levels once, as they are imported."""
    names = [name for name in [*logging.root.manager.loggerDict] if name.startswith("stoker")]
    return [logging.root, *map(logging.getLogger, names)]


@contextmanager
def _same_environment():
    """`mock.patch.dict` would empty it for a moment, under the threads of mock hosts."""
    before = os.environ.copy()
    yield
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before.items() - os.environ.items())


@contextmanager
def _same_signal_handlers():
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)
