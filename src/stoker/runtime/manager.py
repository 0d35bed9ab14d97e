"""Downloads and deletes models while the server runs."""

import asyncio
import threading
from collections.abc import AsyncGenerator
from concurrent.futures import Future
from typing import Protocol

from stoker.core.downloads import FileProgress, ReportProgress
from stoker.core.errors import InvalidRequestError, ShuttingDownError, StokerError
from stoker.runtime.registry import Registry

MOST_DOWNLOADS = 4
_SECONDS_BETWEEN_REPORTS = 0.25


class Storage(Protocol):
    """Where the models are kept. Both calls block, and neither reads a name as a path."""

    def pull(self, name: str, report: ReportProgress) -> None: ...

    def remove(self, name: str) -> None: ...


class TooManyDownloadsError(StokerError):
    status = 429
    code = "too_many_downloads"
    retry_after = 10

    def __init__(self) -> None:
        super().__init__(f"{MOST_DOWNLOADS} downloads are running. Try again when one has ended.")


class Manager:
    def __init__(self, storage: Storage, registry: Registry) -> None:
        self._storage = storage
        self._registry = registry
        self._downloads: set[_Download] = set()

    def require_room(self) -> None:
        if len(self._downloads) >= MOST_DOWNLOADS:
            raise TooManyDownloadsError

    async def pull(self, name: str) -> AsyncGenerator[list[FileProgress]]:
        """Yields what has changed, a few times a second. Closing it stops the download."""
        self.require_room()
        download = _Download(self._storage, name)
        self._downloads.add(download)
        ended = asyncio.wrap_future(download.ended)
        ended.add_done_callback(lambda _: self._downloads.discard(download))
        try:
            while not ended.done():
                await asyncio.wait([ended], timeout=_SECONDS_BETWEEN_REPORTS)
                yield download.take_news()
        finally:
            download.stop()
        if failure := ended.result():
            raise failure
        await self._registry.refresh()

    async def delete(self, name: str) -> None:
        """Requests that the model is answering finish first, as its worker has the weights open."""
        await self._registry.refresh()
        name = self._registry.spelling(name)
        presets = {each.source.id for each in self._registry.models if each.config.is_named_preset}
        if name in presets or name in self._registry.aliases:
            raise InvalidRequestError(
                f"{name} is only another name for a model. Take it out of stoker.toml, or of "
                "--alias.",
                param="model",
            )
        await asyncio.to_thread(self._storage.remove, name)
        await self._registry.refresh()

    def close(self) -> None:
        for download in self._downloads:
            download.stop()


class _Download:
    """In a thread that does not hold up the server's exit."""

    def __init__(self, storage: Storage, name: str) -> None:
        self.ended: Future[Exception | None] = Future()
        self.ended.set_running_or_notify_cancel()
        self._news: dict[str, FileProgress] = {}
        self._lock = threading.Lock()
        self._stopped = False
        threading.Thread(target=self._run, args=(storage, name), daemon=True).start()

    def take_news(self) -> list[FileProgress]:
        with self._lock:
            news, self._news = self._news, {}
        return list(news.values())

    def stop(self) -> None:
        self._stopped = True

    def _run(self, storage: Storage, name: str) -> None:
        try:
            storage.pull(name, self._report)
        except Exception as error:
            self.ended.set_result(error)
        else:
            self.ended.set_result(None)

    def _report(self, progress: FileProgress) -> None:
        if self._stopped:
            raise ShuttingDownError  # Or the client has hung up, and nobody hears of it.
        with self._lock:
            self._news[progress.digest] = progress
