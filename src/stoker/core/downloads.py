"""How far a download has got."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class FileProgress:
    """Of one file. Its first report has the bytes that an earlier attempt left."""

    label: str
    """For people: the file's name, or the start of its digest."""
    digest: str
    """Tells it from the download's other files, as in `sha256:…`."""
    total: int
    completed: int


ReportProgress: TypeAlias = Callable[[FileProgress], None]
"""Called from the thread that downloads. To raise is to stop the download, which can be resumed."""


@dataclass(frozen=True, slots=True)
class ModelProgress:
    """Of the files that are being fetched together: a model's descriptions, or its weights."""

    model: str
    total: int
    completed: int


Watcher: TypeAlias = Callable[[ModelProgress | None], None]
"""Called from any thread, and with None when those files are done. It changes no download."""

download_watcher: ContextVar[Watcher] = ContextVar("download_watcher", default=lambda _: None)


@contextmanager
def watching_downloads(watcher: Watcher) -> Iterator[None]:
    """Covers whatever this thread fetches from the hub: models, their bases and their drafts."""
    token = download_watcher.set(watcher)
    try:
        yield
    finally:
        download_watcher.reset(token)
