"""A real pool over fake workers, on a simulated clock, with no process and no thread."""

import asyncio
import functools
import itertools
import selectors
from unittest import mock

import numpy as np
from safetensors.numpy import save_file

from stoker.catalog.listing import list_folder
from stoker.cli.adapters import Bases
from stoker.core.backend import Limits
from stoker.core.encoder import EncoderLimits, EncoderOutput
from stoker.core.engine import EngineOutput, EngineStats, Outcome
from stoker.core.errors import CrashedInRequestError, ModelError, ShuttingDownError
from stoker.core.events import Timings
from stoker.core.models import LoadOptions
from stoker.core.requests import CompletionRequest, Options
from stoker.runtime.messages import Cancel, Encode, Encoded, Stepped, Submit
from stoker.runtime.pool import Pool, PoolOptions
from stoker.runtime.router import Router
from stoker.runtime.serving_config import ServingConfig
from tests.support.encoders import amend_json
from tests.support.models import write_byte_tokenizer

MEMORY = 2**30
"""What a model takes, unless it is added with other limits."""
LOAD_SECONDS = 1


class SkippingLoop(asyncio.SelectorEventLoop):
    """Where another loop would wait, it moves its clock. Work for a thread runs in place."""

    def __init__(self):
        self.now = 0.0
        selector = selectors.DefaultSelector()
        selector.select = self._skip
        super().__init__(selector)

    def time(self):
        return self.now

    def run_in_executor(self, executor, function, *arguments):
        async def run():
            return function(*arguments)

        return self.create_task(run())

    def _skip(self, seconds):
        assert seconds is not None, "Every task waits for another."
        self.now += seconds
        return []


def simulated(test):
    """Runs an async test on a `SkippingLoop`, whose clock `time.monotonic` reads too."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        with (
            asyncio.Runner(loop_factory=SkippingLoop) as runner,
            mock.patch("time.monotonic", runner.get_loop().time),
        ):
            runner.run(test(*arguments, **fixtures))

    return run


async def settle():
    """Returns once all that needs no time has happened."""
    await asyncio.sleep(0.001)


class FakeWorker:
    """Has a real router. It admits requests in order, and ends one only when told to."""

    backend = "fake"
    stuck = False

    def __init__(self, load, limits, pid):
        self.load, self.limits, self.pid = load, limits, pid
        self.alive, self.paused = True, False
        self.router = Router(self._receive)
        self.on_lost = lambda _: None
        self.kv_growth = 0
        self.on_growth_wanted = lambda _: None
        self.requests = {}
        """Its open `EngineRequest` or `Encode` by id, oldest first."""
        self.adapters = []
        """The keys of those that are loaded. Each is a name and a count of loads."""
        self.refusal = None
        """What loading an adapter raises."""
        self._adapter_loads = itertools.count(1)

    @property
    def busy(self):
        return self.router.busy

    @property
    def has_ordinary_work(self):
        return self.router.has_ordinary_work

    async def pause(self):
        self.paused = True

    def resume(self):
        self.paused = False

    def grow(self, tokens):
        self.kv_growth += tokens

    async def shrink(self, tokens):
        await asyncio.sleep(0.1)
        self.kv_growth -= tokens

    async def load_adapter(self, source):
        if self.refusal:
            raise self.refusal
        self.adapters.append(f"{source.id} {next(self._adapter_loads)}")
        return self.adapters[-1]

    def unload_adapter(self, key):
        assert all(request.adapter != key for request in self.requests.values())
        self.adapters.remove(key)

    async def stop(self):
        self.alive = False
        self.router.fail_all(ShuttingDownError)

    def crash(self):
        self.alive = False
        self.router.fail_all(lambda: CrashedInRequestError("It crashed."))
        self.on_lost("It crashed.")

    def finish_oldest(self):
        request_id = next(iter(self.requests))
        request = self.requests.pop(request_id)
        if isinstance(request, Encode):
            indices = list(range(len(request.texts)))
            vectors = np.ones((len(indices), self.limits.width), np.float32)
            output = EncoderOutput(request_id, indices, vectors, last=True)
            self.router.route(Encoded([output], EngineStats()))
        else:
            self._step(EngineOutput(request_id, outcome=Outcome("stop", None, 1, 0, Timings())))

    def _receive(self, command):
        assert self.alive
        match command:
            case Submit(requests):
                self.requests |= {request.id: request for request in requests}
            case Encode(request_id):
                self.requests[request_id] = command
            case Cancel(request_ids):
                for request_id in request_ids:
                    del self.requests[request_id]
        if isinstance(self.limits, Limits):
            asyncio.get_running_loop().call_soon(self._step)

    def _step(self, *outputs):
        ordinary = [key for key, request in self.requests.items() if not request.low_priority]
        most = self.limits.max_sequences
        stats = EngineStats(running=len(ordinary[:most]), waiting=len(ordinary[most:]))
        self.router.route(Stepped(list(outputs), stats, [*(ordinary or self.requests)][:most]))


class Rig:
    """A folder of models that have a tokenizer and next to no weights, and a pool over it."""

    def __init__(self, folder):
        self.folder = folder
        self.limits = {}
        """By model. A worker claims `memory` of its model's."""
        self.failures = {}
        """By model, what its loads raise."""
        self.loads = []
        """The model of each attempt, in order."""
        self.workers = []
        self._requests = []

    def add(self, *names, embedding=False, **limits):
        for name in names:
            _write_model(self.folder / name, "BertModel" if embedding else "LlamaForCausalLM")
            self.limits[name] = (
                EncoderLimits(**_ENCODER_LIMITS | limits)
                if embedding
                else Limits(**_LIMITS | limits)
            )

    def revise(self, name):
        path = self.folder / name / "config.json"
        path.write_text(path.read_text() + " ")

    async def start(self, *, memory=8 * MEMORY, max_queue=8, queue_seconds=60, **options):
        options = PoolOptions(memory, max_queue, queue_seconds, stall_seconds=60, **options)
        self.pool = Pool(self._discover, options, self._start_worker)
        await self.pool.start()
        return self.pool

    @property
    def loaded(self):
        return [worker.load.source.id for worker in self.workers if worker.alive]

    async def load(self, name):
        return await self.pool.pipeline.load(await self.pool.registry.find(name))

    async def ask(self, name, owner="", **options):
        """Sends a request. Its task gives the last event, and cancelling that is hanging up."""

        async def generate():
            request = CompletionRequest(name, ("a",), Options(**options))
            async with self.pool.pipeline.generate(request, owner, 1) as generation:
                while not generation.ended:
                    events = await generation.receive()
                return events[-1]

        self._requests.append(asyncio.create_task(generate()))
        await settle()
        return self._requests[-1]

    def _discover(self):
        options = LoadOptions(self.folder, threads=1, memory=0)
        return {
            name: found if isinstance(found, ModelError) else ServingConfig(found, options)
            for name, found in Bases(None).add_to(list_folder(self.folder)).items()
        }

    async def _start_worker(self, load, make_room, on_spawn):
        name = load.source.id
        self.loads.append(name)
        if name in self.failures:
            raise self.failures[name]
        await make_room(self.limits[name].memory)
        await asyncio.sleep(LOAD_SECONDS)
        self.workers.append(FakeWorker(load, self.limits[name], pid=len(self.workers)))
        return self.workers[-1]


_LIMITS = {
    "context": 64,
    "vocabulary": 256,
    "capacity": 64,
    "max_handles": 4,  # So two sequences run at once.
    "batch_tokens": 64,
    "memory": MEMORY,
}
_ENCODER_LIMITS = {
    "context": 64,
    "width": 4,
    "batch_tokens": 64,
    "batch_texts": 4,
    "memory": MEMORY,
}


def _write_model(folder, architecture):
    folder.mkdir()
    model_type = "bert" if architecture == "BertModel" else "llama"
    amend_json(
        folder / "config.json", architectures=[architecture], model_type=model_type, eos_token_id=0
    )
    save_file({"weight": np.zeros(1, np.float32)}, folder / "model.safetensors")
    write_byte_tokenizer(folder)
