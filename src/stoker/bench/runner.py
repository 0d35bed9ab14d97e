"""Servers take turns within each round, so that a slow minute of the machine hits them all."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack

import httpx2

from stoker.bench.errors import BenchError
from stoker.bench.prose import Prose
from stoker.bench.results import Figure, Row, rounded
from stoker.bench.target import Target
from stoker.bench.trial import Ruler, Trial
from stoker.bench.workloads import Workload

_NO_CHAT = Ruler(frame_tokens=0, tokens_a_word=1)


class Runner:
    def __init__(self, targets: Sequence[Target], rounds: int, say: Callable[[str], None]) -> None:
        self._targets = targets
        self._rounds = rounds
        self._say = say
        self._rulers: dict[Target, Ruler] = {}

    async def run(self, workloads: Sequence[Workload]) -> list[Row]:
        async with AsyncExitStack() as running:
            for target in self._targets:
                running.push_async_callback(target.close)
                self._say(f"Waiting for {target.label}")
                await target.start()
            return [*[await self._compare(workload) for workload in workloads], self._memory()]

    async def _compare(self, workload: Workload) -> Row:
        figures = [Figure(target.label) for target in self._targets]
        for _ in range(self._rounds):
            seed = secrets.token_hex()
            for target, figure in zip(self._targets, figures, strict=True):
                if not figure.failure:
                    await self._sample(workload, target, Prose(seed), figure)
        return Row(workload.name, workload.title, workload.unit, workload.higher_is_better, figures)

    async def _sample(
        self, workload: Workload, target: Target, prose: Prose, figure: Figure
    ) -> None:
        notes: list[str] = []
        try:
            trial = Trial(target, prose, await self._warm(target, chats=workload.chats), notes)
            figure.samples.append(await workload.run(trial))
        except BenchError as error:
            figure.failure = str(error)
        except httpx2.TransportError as error:
            figure.failure = f"the connection failed ({type(error).__name__})"
        target.peak_memory()
        outcome = figure.failure or f"{rounded(figure.samples[-1])} {workload.unit}"
        details = "".join(f" ({note})" for note in notes)
        self._say(f"{workload.name}, {target.label}: {outcome}{details}")

    async def _warm(self, target: Target, *, chats: bool) -> Ruler:
        if not chats:
            await target.client.embed(Prose(secrets.token_hex()).mixed(16))
            return _NO_CHAT
        if target not in self._rulers:
            self._rulers[target] = await Ruler.measure(target.client)
        return self._rulers[target]

    def _memory(self) -> Row:
        figures = [
            Figure(target.label, [peak / 2**20] if (peak := target.peak_memory()) else [])
            for target in self._targets
        ]
        return Row("memory", "Peak resident memory, all processes", "MiB", False, figures)
