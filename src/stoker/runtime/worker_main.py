"""The worker process: it loads one model and runs the engine loop until told to stop."""

import logging
import os

from stoker.backends import load_backend
from stoker.core.errors import ModelError, StokerError
from stoker.core.models import PREFIXES_FOLDER
from stoker.engine.disk_cache import DiskCache
from stoker.engine.engine import Engine
from stoker.runtime.child import Pipe
from stoker.runtime.messages import Cancel, GaveUp, Load, Ready, Stepped, Stop, Submit
from stoker.tokenizer import load_tokenizer

log = logging.getLogger("stoker.worker")


def main() -> None:
    pipe = Pipe()
    load = next(pipe.commands(wait=True))
    assert isinstance(load, Load)
    try:
        _serve(pipe, _start(pipe, load))
    except StokerError as error:
        pipe.send(GaveUp(error))
    except Exception as error:
        log.debug("The worker failed.", exc_info=True)
        reason = str(error).strip().rpartition("\n")[2]
        pipe.send(
            GaveUp(ModelError(f"{type(error).__name__}: {reason} (--log-level debug shows more.)"))
        )
    os._exit(0)  # Tearing down gigabytes in order would only take time.


def _start(pipe: Pipe, load: Load) -> Engine:
    tokenizer, _ = load_tokenizer(load.source)
    backend = load_backend(load.source, load.options)
    disk = None
    if load.engine.disk_cache_bytes and backend.fingerprint:
        disk = DiskCache(
            backend, load.options.cache_dir / PREFIXES_FOLDER, load.engine.disk_cache_bytes
        )
    engine = Engine(backend, tokenizer, load.engine, disk)
    pipe.send(Ready(backend.limits))
    return engine


def _serve(pipe: Pipe, engine: Engine) -> None:
    while True:
        for command in pipe.commands(wait=engine.idle):
            match command:
                case Submit(jobs):
                    for job in jobs:
                        engine.submit(job)
                case Cancel(ids):
                    for job_id in ids:
                        engine.cancel(job_id)
                case Stop():
                    engine.close()
                    return
        pipe.send(Stepped(engine.step(), engine.stats))


if __name__ == "__main__":
    main()
