"""One workload's turn on one server, with prompts of known length that no cache holds."""

import secrets
from dataclasses import dataclass, field
from typing import Self

from stoker.bench.client import Client, Exchange
from stoker.bench.errors import BenchError
from stoker.bench.prose import Prose
from stoker.bench.target import Target
from stoker.core.requests import Json

_SAMPLE_WORDS = 150


@dataclass(frozen=True, slots=True)
class Ruler:
    """How a server's tokenizer and template count, learnt from two requests that also warm it."""

    frame_tokens: int
    """Of a prompt with no text. Any two prompts may share as many."""
    tokens_a_word: float

    @classmethod
    async def measure(cls, client: Client) -> Self:
        frame = await client.chat(_conversation("", ""), 8)
        sample = await client.chat(_conversation("", Prose("ruler").words(_SAMPLE_WORDS)), 8)
        added = sample.prompt_tokens - frame.prompt_tokens
        return cls(frame.prompt_tokens, added / _SAMPLE_WORDS)


@dataclass(frozen=True, slots=True)
class Trial:
    target: Target
    prose: Prose
    ruler: Ruler
    notes: list[str] = field(default_factory=list)
    """What lies behind the figure, to be shown with it."""

    @property
    def client(self) -> Client:
        return self.target.client

    def text(self, tokens: int) -> str:
        return self.prose.words(round(tokens / self.ruler.tokens_a_word))

    def fresh(self, question: str, *, tokens: int = 0) -> list[Json]:
        """A conversation that differs from all others at its first word, filled to `tokens`."""
        asked = round(len(question.split()) * self.ruler.tokens_a_word)
        filling = tokens - asked - self.ruler.frame_tokens
        return _conversation(self.text(filling) if filling > 0 else "", question)

    def cold(self, exchange: Exchange) -> Exchange:
        if exchange.reused_tokens > self.ruler.frame_tokens:
            raise BenchError(f"it reused {exchange.reused_tokens} tokens of a cold prompt")
        return exchange


def _conversation(system: str, user: str) -> list[Json]:
    return [
        {"role": "system", "content": f"{secrets.randbelow(10**9):09}. {system}"},
        {"role": "user", "content": user},
    ]
