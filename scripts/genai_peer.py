"""OpenVINO GenAI's continuous batching behind just enough of OpenAI's API for `stoker bench`.

It is the peer that Stoker is measured against on an exported folder, so it has the fastest
settings known to us and as little Python as possible around each step. It listens on loopback.

    python -m venv PEER && PEER/bin/pip install 'openvino-genai==2026.4.*' 'tokenizers<0.24'
    PEER/bin/python scripts/genai_peer.py FOLDER --port 8001
"""

import argparse
import itertools
import json
import os
import queue
import random
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

# Importing OpenVINO reports usage to Google Analytics. Without this module it uses a silent stub.
sys.modules["openvino_telemetry"] = None

import numpy as np  # noqa: E402
import openvino as ov  # noqa: E402
import openvino_genai as genai  # noqa: E402
import tokenizers  # noqa: E402
from openvino_genai.py_openvino_genai import GenerationHandle  # noqa: E402

Json = dict[str, Any]

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
FIELDS = {"model", "messages", "prompt", "stream", "stream_options", "response_format"}
FIELDS |= {"max_tokens", "temperature", "top_p", "top_k", "seed", "ignore_eos"}
DRAFT_TOKENS, DRAFT_NGRAM = 8, 3


@dataclass
class EngineRequest:
    prompt: list[int]
    config: genai.GenerationConfig
    steps: queue.SimpleQueue[list[int] | None] = field(default_factory=queue.SimpleQueue)
    """The tokens of each step, and then None."""
    written: int = 0
    abandoned: bool = False

    @property
    def finish_reason(self) -> str:
        return "length" if self.written >= self.config.max_new_tokens else "stop"

    @property
    def usage(self) -> Json:
        return {
            "prompt_tokens": len(self.prompt),
            "completion_tokens": self.written,
            "total_tokens": len(self.prompt) + self.written,
        }


class Peer:
    def __init__(self, arguments: argparse.Namespace) -> None:
        folder = arguments.folder
        config = json.loads((folder / "config.json").read_bytes())
        scheduler = genai.SchedulerConfig()
        scheduler.cache_size = arguments.cache_gigabytes
        scheduler.max_num_batched_tokens = arguments.batch_tokens
        scheduler.enable_prefix_caching = True
        properties = {} if arguments.default_arithmetic else fast_arithmetic(config["hidden_size"])
        properties["INFERENCE_NUM_THREADS"] = arguments.threads
        if arguments.prompt_lookup:
            properties["prompt_lookup"] = True
        self.name = folder.resolve().name
        self._drafts = arguments.prompt_lookup
        self._context = config["max_position_embeddings"]
        self._pipeline = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", properties)
        # GenAI's own text streamer holds tokens back, which would count against its latency.
        self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._arrivals: queue.SimpleQueue[EngineRequest] = queue.SimpleQueue()

    def submit(self, body: Json, *, chat: bool) -> EngineRequest:
        if unknown := body.keys() - FIELDS:
            raise ValueError(f"not implemented: {', '.join(sorted(unknown))}")
        if chat:
            text = self._pipeline.get_tokenizer().apply_chat_template(body["messages"], True)
        else:
            text = body["prompt"]
        prompt = self._tokenizer.encode(text, add_special_tokens=not chat).ids
        if not 0 < len(prompt) < self._context:
            raise ValueError(f"the prompt must have from 1 to {self._context - 1} tokens")
        job = EngineRequest(prompt, self._configure(body, room=self._context - len(prompt)))
        self._arrivals.put(job)
        return job

    def text(self, job: EngineRequest) -> Iterator[str]:
        decoder = tokenizers.decoders.DecodeStream(skip_special_tokens=True)
        for tokens in iter(job.steps.get, None):
            job.written += len(tokens)
            yield "".join(decoder.step(self._tokenizer, token) or "" for token in tokens)

    def run(self) -> None:
        running: list[tuple[EngineRequest, GenerationHandle]] = []
        ids = itertools.count()
        while True:
            while not (running and self._arrivals.empty()):
                job = self._arrivals.get()
                prompt = ov.Tensor(np.array([job.prompt], np.int64))
                running.append((job, self._pipeline.add_request(next(ids), prompt, job.config)))
            self._pipeline.step()
            running = [(job, handle) for job, handle in running if deliver(job, handle)]

    def _configure(self, body: Json, *, room: int) -> genai.GenerationConfig:
        config = self._pipeline.get_config()
        config.max_new_tokens = min(body.get("max_tokens", room), room)
        config.ignore_eos = body.get("ignore_eos", False)
        config.rng_seed = body.get("seed", random.getrandbits(31))
        config.do_sample = body.get("temperature", 1) > 0
        for name in {"temperature", "top_p", "top_k"} & body.keys() if config.do_sample else ():
            setattr(config, name, body[name])
        if "response_format" in body:
            schema = json.dumps(body["response_format"]["json_schema"]["schema"])
            config.structured_output_config = genai.StructuredOutputConfig(json_schema=schema)
        if self._drafts:
            config.num_assistant_tokens, config.max_ngram_size = DRAFT_TOKENS, DRAFT_NGRAM
        config.validate()
        return config


def fast_arithmetic(width: int) -> Json:
    return {
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 128 if width % 128 == 0 else 64,
        "KV_CACHE_PRECISION": "u8",
    }


def deliver(job: EngineRequest, handle: GenerationHandle) -> bool:
    """Returns whether the job goes on."""
    while handle.can_read():
        for output in handle.read().values():
            job.steps.put(output.generated_ids)
    if job.abandoned:
        handle.cancel()
    if handle.get_status() == genai.GenerationStatus.RUNNING:
        return True
    job.steps.put(None)
    return False


class Handler(BaseHTTPRequestHandler):
    """Speaks HTTP/1.0, so a reply ends when its connection closes."""

    disable_nagle_algorithm = True
    peer: Peer

    def do_GET(self) -> None:
        if self.path != "/v1/models":
            return self._refuse(404, "no such route")
        model = {"id": self.peer.name, "object": "model", "created": 0, "owned_by": "local"}
        return self._send(200, {"object": "list", "data": [model]})

    def do_POST(self) -> None:
        if self.path not in (CHAT, COMPLETIONS):
            return self._refuse(404, "no such route")
        try:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            job = self.peer.submit(body, chat=self.path == CHAT)
        except (ValueError, TypeError, KeyError, AttributeError, RuntimeError) as error:
            return self._refuse(400, repr(error))
        with suppress(ConnectionError):
            (self._stream if body.get("stream") else self._answer)(job)
        job.abandoned = True
        return None

    def log_request(self, *_: object) -> None:
        pass

    def _answer(self, job: EngineRequest) -> None:
        text = "".join(self.peer.text(job))
        reply = self._reply(job, text, job.finish_reason, streamed=False)
        self._send(200, reply | {"usage": job.usage})

    def _stream(self, job: EngineRequest) -> None:
        self._begin(200, "text/event-stream")
        for text in filter(None, self.peer.text(job)):
            self._event(json.dumps(self._reply(job, text, None, streamed=True)))
        last = self._reply(job, "", job.finish_reason, streamed=True)
        self._event(json.dumps(last | {"usage": job.usage}))
        self._event("[DONE]")

    def _reply(self, job: EngineRequest, text: str, reason: str | None, *, streamed: bool) -> Json:
        message = {"role": "assistant", "content": text}
        if self.path == COMPLETIONS:
            kind, content = "text_completion", {"text": text}
        elif streamed:
            kind, content = "chat.completion.chunk", {"delta": message}
        else:
            kind, content = "chat.completion", {"message": message}
        return {
            "id": f"peer-{id(job)}",
            "object": kind,
            "created": int(time.time()),
            "model": self.peer.name,
            "choices": [{"index": 0, "finish_reason": reason, **content}],
        }

    def _event(self, data: str) -> None:
        self.wfile.write(f"data: {data}\n\n".encode())

    def _refuse(self, status: int, message: str) -> None:
        self._send(status, {"error": {"message": message, "type": "invalid_request_error"}})

    def _send(self, status: int, body: Json) -> None:
        self._begin(status, "application/json")
        self.wfile.write(json.dumps(body).encode())

    def _begin(self, status: int, content_type: str) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()


class Server(ThreadingHTTPServer):
    request_queue_size = 128  # With the default of 5, a burst of users waits for TCP to retry.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--port", type=int, default=8001)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--batch-tokens", type=int, default=256)
    parser.add_argument("--cache-gigabytes", type=int, default=2)
    parser.add_argument("--prompt-lookup", action="store_true", help="draft from the context")
    parser.add_argument(
        "--default-arithmetic", action="store_true", help="leave precisions to OpenVINO"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    Handler.peer = Peer(arguments)
    server = Server(("127.0.0.1", arguments.port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"Serving at http://127.0.0.1:{server.server_port}/v1", flush=True)
    with suppress(KeyboardInterrupt):
        Handler.peer.run()


if __name__ == "__main__":
    main()
