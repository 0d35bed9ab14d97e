"""A real worker process, told to leave the cores to another."""

import asyncio

import numpy as np

from stoker.catalog import find_model
from stoker.core.encoder import Text
from stoker.core.models import EngineOptions, LoadOptions
from stoker.runtime.messages import Load
from stoker.runtime.worker import Worker
from tests.support.encoders import write_tiny_encoder

TEXTS = [Text(np.array([101, 1037, 102], np.int32))]


async def grant(_):
    pass


def test_a_paused_worker_computes_nothing_until_resumed_and_can_still_be_stopped(tmp_path):
    source = find_model(str(write_tiny_encoder(tmp_path)))
    load = Load(source, LoadOptions(tmp_path, threads=1, memory=2**32), EngineOptions())

    async def run():
        worker = await Worker.start(load, grant)
        try:
            expected = await worker.router.encode(TEXTS, worker.limits.width)
            await worker.pause()
            encoding = asyncio.create_task(worker.router.encode(TEXTS, worker.limits.width))
            await asyncio.wait([encoding], timeout=0.3)
            assert worker.busy
            worker.resume()
            assert np.array_equal(await encoding, expected)
            await worker.pause()
        finally:
            await worker.stop()
        assert not worker.alive

    asyncio.run(run())
