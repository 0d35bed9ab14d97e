"""Requests, timed as a user would see them."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import httpx2

from stoker.bench.batches import Batches
from stoker.bench.errors import BenchError, check
from stoker.core.requests import Json

_TEMPERATURE = 0.8
"""Greedy small models fall into loops, which drafting would finish at an unearned speed."""
_ONE_USE = {"connection": "close"}
"""llama-server closes a connection after a stream, which could cross the next request."""


@dataclass(slots=True)
class Exchange:
    sent: float = field(default_factory=time.perf_counter)
    arrivals: list[float] = field(default_factory=list)
    """When each piece of text came."""
    ended: float = 0.0
    text: str = ""
    usage: Json = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return self.ended - self.sent

    @property
    def first_token_seconds(self) -> float:
        return (self.arrivals[0] if self.arrivals else self.ended) - self.sent

    @property
    def tokens_a_second(self) -> float:
        """Of the reply alone, after its first token."""
        return (self.reply_tokens - 1) / (self.seconds - self.first_token_seconds)

    @property
    def prompt_tokens(self) -> int:
        return int(self.usage["prompt_tokens"])

    @property
    def reply_tokens(self) -> int:
        return int(self.usage["completion_tokens"])

    @property
    def reused_tokens(self) -> int:
        return int((self.usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)

    def longest_gap(self, until: float) -> float:
        times = [*(time for time in self.arrivals if time < until), until]
        return max(later - earlier for earlier, later in pairwise(times))


class Client:
    def __init__(self, http: httpx2.AsyncClient, model: str) -> None:
        self._http = http
        self.model = model
        self.batches = Batches(http)

    async def chat(
        self,
        messages: Sequence[Json],
        tokens: int,
        *,
        into: Exchange | None = None,
        on_text: Callable[[], None] = lambda: None,
        **fields: Any,
    ) -> Exchange:
        """Asks for exactly `tokens` tokens, unless `ignore_eos` is turned off."""
        body = {
            "model": self.model,
            "messages": messages,
            "max_tokens": tokens,
            "ignore_eos": True,
            "temperature": _TEMPERATURE,
            "stream": True,
            "stream_options": {"include_usage": True},
        } | fields
        exchange = into or Exchange()
        async with self._http.stream(
            "POST", "chat/completions", json=body, headers=_ONE_USE
        ) as response:
            await check(response)
            async for line in response.aiter_lines():
                if line.startswith("data: {") and _note(exchange, json.loads(line[6:])):
                    on_text()
        exchange.ended = time.perf_counter()
        if not exchange.usage:
            raise BenchError("it sends no usage, so its tokens cannot be counted")
        if body["ignore_eos"] and exchange.reply_tokens != tokens:
            raise BenchError(f"it wrote {exchange.reply_tokens} tokens where {tokens} were asked")
        return exchange

    async def whole(self, body: Json) -> Json:
        """Not streamed, so that reading it takes no time from a server on the same cores."""
        response = await self._http.post("chat/completions", json=body, headers=_ONE_USE)
        return dict((await check(response)).json())

    async def embed(self, texts: Sequence[str]) -> None:
        body = {"model": self.model, "input": texts, "encoding_format": "base64"}
        response = await self._http.post("embeddings", json=body)
        await check(response)
        if (count := len(response.json()["data"])) != len(texts):
            raise BenchError(f"it sent {count} vectors for {len(texts)} texts")


async def first_model(http: httpx2.AsyncClient) -> str:
    response = await http.get("models")
    await check(response)
    try:
        return str(response.json()["data"][0]["id"])
    except (ValueError, LookupError, TypeError):
        raise BenchError("it lists no model") from None


def _note(exchange: Exchange, chunk: Json) -> bool:
    """Returns whether the chunk carried text."""
    if "error" in chunk:
        raise BenchError(f"it failed in mid-stream: {json.dumps(chunk['error'])[:300]}")
    exchange.usage = chunk.get("usage") or exchange.usage
    delta = (chunk.get("choices") or [{}])[0].get("delta") or {}
    text = delta.get("content") or delta.get("reasoning_content")
    if text:
        exchange.arrivals.append(time.perf_counter())
        exchange.text += text
    return bool(text)
