"""Turns on the cores, with fake workers on a simulated clock."""

import asyncio
import math

import pytest

from stoker.runtime.time_slicer import CpuTimeSlicer
from tests.runtime.fakes import SkippingLoop


class Fake:
    def __init__(self, time_slicer, step_seconds, *, threads=2, weight=1, ordinary_from=0):
        self._ordinary_from = ordinary_from
        self.alive, self.busy, self.steps = True, False, []
        self._time_slicer, self._step_seconds = time_slicer, step_seconds
        self._allowed, self._resting = asyncio.Event(), asyncio.Event()
        self._allowed.set()
        time_slicer.join(self, threads=threads, weight=weight)

    @property
    def has_ordinary_work(self):
        return self.busy and asyncio.get_running_loop().time() >= self._ordinary_from

    async def pause(self):
        self._allowed.clear()
        await self._resting.wait()

    def resume(self):
        self._allowed.set()

    async def work(self, start, end):
        clock = asyncio.get_running_loop().time
        await asyncio.sleep(start)
        self.busy = True
        self._time_slicer.reconsider()
        while clock() < end:
            self._resting.set()
            await self._allowed.wait()
            self._resting.clear()
            self.steps.append((clock(), clock() + self._step_seconds))
            await asyncio.sleep(self._step_seconds)
        self._resting.set()
        self.busy = False
        self._time_slicer.reconsider()

    def share(self, start, end):
        spans = (min(stop, end) - max(began, start) for began, stop in self.steps)
        return sum(max(span, 0) for span in spans) / (end - start)


def simulate(cores, *plans):
    """Each plan is a worker's settings, and when its work starts and ends."""

    async def run():
        time_slicer = CpuTimeSlicer(cores)
        workers = [Fake(time_slicer, **settings) for settings, _ in plans]
        deciding = asyncio.create_task(time_slicer.run())
        await asyncio.gather(*(w.work(*span) for w, (_, span) in zip(workers, plans, strict=True)))
        deciding.cancel()
        return workers

    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        return runner.run(run())


@pytest.mark.parametrize(("chat_step", "bulk_step"), [(0.02, 0.08), (0.3, 0.05), (0.02, 1.2)])
def test_a_chat_keeps_its_share_whatever_the_steps_and_nobody_overlaps(chat_step, bulk_step):
    chat, bulk = simulate(
        2,
        ({"step_seconds": chat_step, "weight": 1.5}, (10, 70)),
        ({"step_seconds": bulk_step}, (0, 80)),
    )
    assert chat.share(15, 70) == pytest.approx(0.6, abs=0.03)
    assert chat.share(15, 70) + bulk.share(15, 70) == pytest.approx(1)
    assert bulk.share(0, 10) == pytest.approx(1)
    assert bulk.share(73, 80) == pytest.approx(1)


def test_workers_whose_threads_fit_the_cores_never_wait():
    workers = simulate(4, *[({"step_seconds": 0.05}, (0, 10))] * 2)
    assert [worker.share(0, 10) for worker in workers] == pytest.approx([1, 1])


def test_a_latecomer_starts_at_once_but_gets_no_more_than_its_share():
    plan = {"step_seconds": 0.03}
    *_, late = simulate(2, (plan, (0, 40)), (plan, (0, 40)), (plan, (30, 40)))
    assert late.steps[0][0] == pytest.approx(30)
    assert late.share(30, 40) == pytest.approx(1 / 3, abs=0.03)


@pytest.mark.parametrize("cores", [2, 4])
def test_low_priority_work_has_the_cores_only_while_there_is_no_other(cores):
    chat, job = simulate(
        cores,
        ({"step_seconds": 0.02}, (10, 20)),
        ({"step_seconds": 0.25, "ordinary_from": math.inf}, (0, 30)),
    )
    assert (chat.share(10, 20), job.share(10.25, 20)) == pytest.approx((1, 0))
    assert (job.share(0, 10), job.share(20.1, 30)) == pytest.approx((1, 1))


def test_a_worker_earns_no_credit_while_it_is_paused_for_its_low_priority():
    plan = {"step_seconds": 0.03}
    chat, _ = simulate(2, (plan, (0, 30)), (plan | {"ordinary_from": 20}, (0, 30)))
    assert chat.share(20, 30) == pytest.approx(0.5, abs=0.03)


def test_a_worker_that_is_stuck_in_a_step_holds_up_nobody_for_long():
    _, other = simulate(2, ({"step_seconds": 100}, (0, 1)), ({"step_seconds": 0.05}, (1, 60)))
    assert other.share(1, 60) > 0.4
