"""A real `stoker serve` in a process of its own, on a free port of the loopback interface."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import httpx2
import openai
import psutil

STOKER = (sys.executable, "-m", "stoker")
PATIENCE_SECONDS = 300
_TLS = httpx2.create_ssl_context()
"""Each client would otherwise read every root certificate again."""


def clean_environment(**extra):
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("STOKER_")
    }
    return inherited | extra


def run_stoker(*arguments, cwd, **environment):
    command = [*STOKER, *map(str, arguments)]
    return subprocess.run(
        command,
        cwd=cwd,
        env=clean_environment(**environment),
        capture_output=True,
        text=True,
        check=False,
    )


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


class Server:
    """Runs in `folder`, which also takes its log and its cache and data folders."""

    def __init__(self, folder, *arguments, command=STOKER, **environment):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._log = folder / "server.log"
        defaults = {
            "STOKER_CACHE_DIR": str(folder / "cache"),
            "STOKER_DATA_DIR": str(folder / "data"),
        }
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "serve", "--port", "0", *map(str, arguments)],
                cwd=folder,
                env=clean_environment(**defaults | environment),
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        try:
            self.url = wait_until(self._announced_url)
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise
        self.http = httpx2.Client(base_url=self.url, timeout=PATIENCE_SECONDS, verify=_TLS)
        self.openai = openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key="unused",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(verify=_TLS),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        return self._log.read_text()

    @property
    def workers(self):
        return psutil.Process(self.process.pid).children()

    def stop(self, signal_number=signal.SIGTERM):
        self.http.close()
        self.openai.close()
        self.process.send_signal(signal_number)
        self.process.wait(PATIENCE_SECONDS)

    def post(self, path, **body):
        return self.http.post(path, json=body)

    def ask(self, path, **body):
        """The JSON of a reply that must succeed."""
        response = self.post(path, **body)
        assert response.status_code == 200, response.text
        return response.json()

    def events(self, path, **body):
        """The data of each server-sent event, decoded unless it is `[DONE]`."""
        response = self.post(path, stream=True, **body)
        assert response.status_code == 200, response.text
        lines = [line[6:] for line in response.text.split("\n") if line.startswith("data: ")]
        return [line if line == "[DONE]" else json.loads(line) for line in lines]

    def _announced_url(self):
        assert self.process.poll() is None, self.log
        found = re.search(r"Base URL +(\S+)/v1\n(?s:.*)curl .*\n", self.log)
        return found and found[1]


class StartingServer(Server):
    """Is there as soon as it has its port, before it has downloaded or loaded anything."""

    def _announced_url(self):
        assert self.process.poll() is None, self.log
        sockets = psutil.Process(self.process.pid).net_connections()
        ports = [each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN]
        return ports and f"http://127.0.0.1:{ports[0]}"
