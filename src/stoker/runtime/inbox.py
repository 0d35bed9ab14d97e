"""What a worker has said about one request, and its reader has not yet taken."""

import asyncio
from typing import Generic, TypeVar

from stoker.core.errors import StokerError

_News = TypeVar("_News")


class Inbox(asyncio.Queue[_News | StokerError], Generic[_News]):
    def __init__(self) -> None:
        super().__init__()
        self.begun = asyncio.Event()
        """Set once the worker has taken the request out of its queue."""
        self._refusal: StokerError | None = None

    def tell(self, news: _News | StokerError) -> None:
        if isinstance(news, StokerError) and not self.begun.is_set():
            self._refusal = news
        self.begun.set()
        self.put_nowait(news)

    async def until_begun(self) -> None:
        """Raises if the request fails first."""
        await self.begun.wait()
        if self._refusal:
            raise self._refusal
