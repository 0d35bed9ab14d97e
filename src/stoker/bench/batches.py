"""A client of OpenAI's Batch API, which leaves nothing behind on the server."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2

from stoker.bench.errors import BenchError, check
from stoker.core.requests import Json

_ENDPOINT = "/v1/chat/completions"
_ENDED = ("completed", "failed", "expired", "cancelled")
_POLL_SECONDS = 0.25
"""Asking more often would take time from a server on the same cores."""


class Batch:
    def __init__(self, http: httpx2.AsyncClient, state: Json) -> None:
        self._http = http
        self._state = state
        self._path = f"batches/{state['id']}"

    async def advance(self) -> None:
        """Returns once it has finished more lines, and has others still to do."""
        await self._refresh()
        before = self._count("completed")
        await self._until(lambda: self._count("completed") > before or self._is_over())
        self._check_lines()
        if self._has_ended():
            raise BenchError("the batch ended too soon")

    async def replies(self) -> list[Json]:
        """Waits for the end."""
        await self._until(self._is_over)
        self._check_lines()
        if (status := self._state["status"]) != "completed":
            raise BenchError(f"the batch ended as {status}")
        output = await check(await self._http.get(f"files/{self._state['output_file_id']}/content"))
        return [json.loads(line)["response"]["body"] for line in output.content.splitlines()]

    async def discard(self) -> None:
        if not self._has_ended():
            await check(await self._http.post(f"{self._path}/cancel"))
            await self._until(self._has_ended)
        for file in filter(None, map(self._state.get, ("output_file_id", "error_file_id"))):
            await self._http.delete(f"files/{file}")
        await self._http.delete(self._path)  # Not in OpenAI's API, so it may be refused.

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await asyncio.sleep(_POLL_SECONDS)
            await self._refresh()

    async def _refresh(self) -> None:
        self._state = (await check(await self._http.get(self._path))).json()

    def _has_ended(self) -> bool:
        return self._state["status"] in _ENDED

    def _is_over(self) -> bool:
        """There is no use in waiting for a batch that will give no figure."""
        return bool(self._has_ended() or self._count("failed") or self._errors())

    def _check_lines(self) -> None:
        if errors := self._errors():
            raise BenchError(f"the batch stopped: {errors[0]['message'][:300]}")
        if failed := self._count("failed"):
            raise BenchError(f"{failed} of the batch's lines failed")

    def _count(self, kind: str) -> int:
        return int((self._state.get("request_counts") or {}).get(kind, 0))

    def _errors(self) -> list[Json]:
        return (self._state.get("errors") or {}).get("data") or []


class Batches:
    def __init__(self, http: httpx2.AsyncClient) -> None:
        self._http = http

    async def are_served(self) -> bool:
        response = await self._http.get("batches", params={"limit": 1})
        if response.status_code in (404, 405, 501):
            return False
        await check(response)
        return True

    @asynccontextmanager
    async def running(self, requests: Sequence[Json]) -> AsyncIterator[Batch]:
        """On leaving, the batch is cancelled if need be, and deleted with its files."""
        async with AsyncExitStack() as cleaning:
            file = await self._upload(requests)
            cleaning.push_async_callback(self._http.delete, f"files/{file}")
            body = {"input_file_id": file, "endpoint": _ENDPOINT, "completion_window": "24h"}
            created = await check(await self._http.post("batches", json=body))
            batch = Batch(self._http, created.json())
            cleaning.push_async_callback(batch.discard)
            yield batch

    async def _upload(self, requests: Sequence[Json]) -> str:
        lines = (
            json.dumps({"custom_id": str(at), "method": "POST", "url": _ENDPOINT, "body": body})
            for at, body in enumerate(requests)
        )
        files = {"file": ("bench.jsonl", "\n".join(lines).encode())}
        response = await self._http.post("files", data={"purpose": "batch"}, files=files)
        return str((await check(response)).json()["id"])
