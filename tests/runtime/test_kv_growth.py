"""KV caches borrow the memory that no model has claimed."""

import asyncio
from types import SimpleNamespace

import pytest

from stoker.runtime import kv_growth
from tests.runtime.fakes import MEMORY, settle, simulated

TOKENS = 2**14
"""So many take as much memory as a model does."""


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    machine = SimpleNamespace(total=100 * MEMORY, available=100 * MEMORY)
    monkeypatch.setattr(kv_growth.psutil, "virtual_memory", lambda: machine)
    return machine


async def start(rig, models):
    rig.add(*"abc", max_growth=100 * TOKENS, token_bytes=MEMORY // TOKENS)
    await rig.start(memory=models * MEMORY)
    return await rig.load("a")


@simulated
async def test_caches_together_grow_no_further_than_the_budget(rig):
    one, other = await start(rig, models=5), await rig.load("b")
    one.on_growth_wanted(2 * TOKENS)
    other.on_growth_wanted(2 * TOKENS)
    assert (one.kv_growth, other.kv_growth) == (2 * TOKENS, TOKENS)


@simulated
async def test_a_cache_leaves_a_fifth_of_the_machine_to_other_programs(rig, machine):
    worker = await start(rig, models=50)
    machine.available = 22 * MEMORY
    for _ in range(3):
        worker.on_growth_wanted(10 * TOKENS)
    assert worker.kv_growth + worker.limits.capacity == 2 * TOKENS


@simulated
async def test_a_load_takes_back_what_it_needs_from_a_busy_model_and_unloads_none(rig):
    worker = await start(rig, models=4)
    await rig.ask("a")
    worker.on_growth_wanted(3 * TOKENS)
    other = await rig.load("b")
    assert (rig.loaded, worker.kv_growth) == (["a", "b"], 2 * TOKENS)
    assert other.load.options.memory == 3 * MEMORY


@simulated
async def test_nothing_is_lent_while_a_model_loads(rig):
    worker = await start(rig, models=2)
    loading = asyncio.create_task(rig.load("b"))
    await settle()
    worker.on_growth_wanted(TOKENS)
    await loading
    assert worker.kv_growth == 0
