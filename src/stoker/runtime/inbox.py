"""A worker's outputs for one API request, until its reader takes them."""

import asyncio
from typing import Generic, TypeVar

from stoker.core.errors import StokerError

_Output = TypeVar("_Output")


class Inbox(asyncio.Queue[_Output | StokerError], Generic[_Output]):
    def __init__(self) -> None:
        super().__init__()
        self.admitted = asyncio.Event()
        """Set once the worker has taken the request out of its queue."""
        self._refusal: StokerError | None = None

    def deliver(self, output: _Output | StokerError) -> None:
        if isinstance(output, StokerError) and not self.admitted.is_set():
            self._refusal = output
        self.admitted.set()
        self.put_nowait(output)

    async def until_admitted(self) -> None:
        """Raises if the request fails first."""
        await self.admitted.wait()
        if self._refusal:
            raise self._refusal
