"""A real gateway and real replicas, on the loopback interface."""

import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import anthropic
import httpx2
import openai
from prometheus_client.parser import text_string_to_metric_families

from stoker.bench.target import free_port
from tests.support.models import SMOL
from tests.support.server import PATIENCE_SECONDS, STOKER, Server, clean_environment, wait_until

KEY, OTHER_KEY = "first-secret", "second:secret"
QUEUE = 4
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MODELS = [SMOL], [SMOL, EMBEDDER, RERANKER]


def bearer(key):
    return {"authorization": f"Bearer {key}"}


class Fleet:
    """Two replicas with one thread each. Only the second has the embedder and the reranker."""

    def __init__(self, folder, store_url):
        self._folder, self._store_url = folder, store_url
        self._ports = [free_port(), free_port()]
        self._metrics_port = free_port()
        self._log = folder / "gateway.log"
        self.file = folder / "replicas.txt"
        self.replicas = {}

    @contextmanager
    def running(self):
        self.file.write_text(f"# The second one\n127.0.0.1:{self._ports[1]}\n")
        command = [*STOKER, "gateway", f"http://127.0.0.1:{self._ports[0]}/v1", "--port", "0"]
        command += ["--replicas-file", self.file, "--prometheus-port", str(self._metrics_port)]
        with self._log.open("w") as log:
            self.gateway = subprocess.Popen(
                command,
                cwd=self._folder,
                env=clean_environment(STOKER_API_KEY=f"{KEY},{OTHER_KEY}"),
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        try:
            with ThreadPoolExecutor() as threads:  # After the gateway, which must wait for them.
                list(threads.map(self.start, (0, 1)))
            url = re.search(r"Base URL +(\S+)/v1", self.log)[1]
            self.http = httpx2.Client(base_url=url, headers=bearer(KEY), timeout=PATIENCE_SECONDS)
            self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)
            self.anthropic = anthropic.Anthropic(base_url=url, auth_token=KEY, max_retries=0)
            with self.http, self.openai, self.anthropic:
                yield self
        finally:
            self.gateway.terminate()
            for replica in self.replicas.values():
                replica.stop()
            self.gateway.wait(PATIENCE_SECONDS)

    @property
    def log(self):
        return self._log.read_text()

    def start(self, number):
        self.replicas[number] = replica = Server(
            self._folder / str(number),
            *MODELS[number],
            *f"--port {self._ports[number]} --threads 1 --context 1024 --max-queue {QUEUE}".split(),
            "--no-disk-cache",
            STOKER_API_KEY=f"{KEY},{OTHER_KEY}",
            STOKER_STORE_URL=self._store_url,
            STOKER_CACHE_DIR=str(self._folder / "cache"),
        )
        replica.http.headers.update(bearer(KEY))
        wait_until(lambda: self.routes_to(number) == len(MODELS[number]))

    def kill(self, number):
        self.replicas[number].stop(signal.SIGKILL)

    def routes_to(self, number):
        """How many of a replica's models the gateway holds to be healthy."""
        assert self.gateway.poll() is None, self.log
        with suppress(httpx2.ConnectError):
            text = httpx2.get(f"http://127.0.0.1:{self._metrics_port}/metrics").text
            return sum(
                sample.value == 1
                for sample in _samples(text, "smg_worker_health")
                if f":{self._ports[number]}/" in sample.labels["worker"]
            )
        return None

    def metric(self, name, **labels):
        """Its value on each replica."""
        return [
            sum(
                sample.value
                for sample in _samples(replica.http.get("/metrics").text, f"stoker_{name}")
                if labels.items() <= sample.labels.items()
            )
            for _, replica in sorted(self.replicas.items())
        ]


def _samples(text, name):
    families = text_string_to_metric_families(text)
    return [sample for family in families for sample in family.samples if sample.name == name]
