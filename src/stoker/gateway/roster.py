"""Tells the gateway which models each replica serves. By itself it would see only the first.

This is a process that reads its config from its input, and ends when that does.
"""

import asyncio
import json
import logging
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import httpx2

from stoker.core.console import take_standard_input
from stoker.core.errors import SettingsError
from stoker.core.logs import configure_logging
from stoker.core.requests import Json
from stoker.gateway.addresses import read_replicas
from stoker.server.gateway import model_address

log = logging.getLogger("stoker.gateway")

_ROUND_SECONDS = 1
_LABELS = {"listed_by": "stoker"}
# A replica answers the gateway 503 only if the request is safe to send elsewhere.
# The gateway retries a 429 or a lost connection whatever this says.
_RETRIES = {"retryable_status_codes": [503]}


@dataclass(frozen=True, slots=True)
class RosterConfig:
    gateway: str
    admin_key: str
    replicas: list[str]
    replicas_file: str | None
    api_key: str | None


class _Replica:
    def __init__(self, url: str) -> None:
        self.url = url
        self.models: list[str] = []
        """Kept while it is away, so that clients are told 503 and not that there is no model."""
        self.ready = False
        self._reported: set[str] = set()
        self._news = ""

    async def look(self, http: httpx2.AsyncClient) -> None:
        try:
            health = (await http.get(f"{self.url}/health")).raise_for_status().json()
            if not self.ready or self._reported != set(health["models"]):
                listing = (await http.get(f"{self.url}/v1/models")).raise_for_status().json()
                self.models = [each["id"] for each in listing["data"] if each["id"] != "*"]
                self._reported = set(health["models"])
            self.ready, news = True, f"serves {', '.join(self.models)}"
        except (httpx2.HTTPError, ValueError, LookupError, TypeError) as error:
            self.ready, news = False, _trouble(error)
        if news != self._news:
            log.log(logging.INFO if self.ready else logging.WARNING, "%s %s.", self.url, news)
            self._news = news


def _trouble(error: Exception) -> str:
    if isinstance(error, httpx2.TransportError):
        return "does not answer"
    status = error.response.status_code if isinstance(error, httpx2.HTTPStatusError) else None
    return {
        401: "refuses the gateway's key. Give both the same --api-key",
        403: "does not answer to that name. Start it with --allowed-host",
        503: "is starting, draining or unavailable",
    }.get(status or 0, "does not answer like a Stoker server")


class _Roster:
    def __init__(
        self, config: RosterConfig, gateway: httpx2.AsyncClient, fleet: httpx2.AsyncClient
    ) -> None:
        self._config = config
        self._gateway = gateway
        self._fleet = fleet
        self._replicas: dict[str, _Replica] = {}
        self._complaint = ""

    async def keep(self) -> None:
        while True:
            self._read_urls()
            await asyncio.gather(*(each.look(self._fleet) for each in self._replicas.values()))
            with suppress(httpx2.HTTPError):  # The gateway is starting or stopping.
                await self._reconcile()
            await asyncio.sleep(_ROUND_SECONDS)

    def _read_urls(self) -> None:
        file = self._config.replicas_file
        try:
            urls = self._config.replicas + (read_replicas(Path(file)) if file else [])
        except SettingsError as error:
            if str(error) != self._complaint:
                log.warning("%s The replicas stay as they were.", error)
            self._complaint = str(error)
        else:
            self._replicas = {url: self._replicas.get(url) or _Replica(url) for url in urls}
            self._complaint = ""

    async def _reconcile(self) -> None:
        workers = (await self._gateway.get("/workers")).raise_for_status().json()["workers"]
        listed = {each["url"]: each for each in workers if _is_ours(each)}
        for replica in self._replicas.values():
            for model in replica.models:
                address = model_address(replica.url, model)
                worker = listed.pop(address, None)
                if replica.ready and not worker:
                    await self._add(address, model)
                elif replica.ready and worker and worker["status"] == "failed":
                    await self._remove(worker)  # It has been given up on. The next round adds it.
        for worker in listed.values():
            await self._remove(worker)

    async def _add(self, address: str, model: str) -> None:
        worker = {
            "url": address,
            "models": [{"id": model}],
            "runtime_type": "generic",
            "labels": _LABELS,
            "resilience": _RETRIES,
            "health": {"drain_settle_secs": 0},  # Removing it does not end its open requests.
        }
        reply = await self._gateway.post("/workers", json=worker)
        if reply.is_error and reply.status_code != 409:  # It is still adding that one.
            log.warning("The gateway refuses %s at %s: %s", model, address, reply.text)

    async def _remove(self, worker: Json) -> None:
        if worker["status"] != "draining":
            await self._gateway.delete(f"/workers/{worker['id']}")


def _is_ours(worker: Json) -> bool:
    return bool(_LABELS.items() <= worker.get("labels", {}).items())


def _bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


async def _run(pipe: BinaryIO) -> None:
    config = RosterConfig(**json.loads(pipe.readline()))
    # Its certificate, if it has one, is for its public name and not for this machine's address.
    gateway = httpx2.AsyncClient(
        base_url=config.gateway, headers=_bearer(config.admin_key), verify=False
    )
    async with gateway, httpx2.AsyncClient(headers=_bearer(config.api_key)) as fleet:
        keeping = asyncio.create_task(_Roster(config, gateway, fleet).keep())
        keeping.add_done_callback(lambda task: task.cancelled() or task.result())  # Logs a bug.
        await asyncio.to_thread(pipe.read)
        keeping.cancel()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    configure_logging("info", "text")
    asyncio.run(_run(take_standard_input()))
