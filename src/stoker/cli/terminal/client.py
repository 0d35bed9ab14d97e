"""The requests that commands make of a server."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import quote

import httpx2

from stoker.core.errors import SettingsError, StokerError
from stoker.core.names import meant
from stoker.core.requests import Json

_LOOPBACK = {"127.0.0.1", "::1", "localhost"}
_CONNECT_SECONDS = 5
_STATUS_SECONDS = 30


class NoServerError(StokerError):
    """Nothing answers at the address, or something other than Stoker does."""


class Client:
    def __init__(self, url: str, key: str | None) -> None:
        """Takes an address with or without its scheme and `/v1`."""
        self.url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
        if key and not (key.isascii() and key.isprintable()):
            raise SettingsError("--api-key: a key has only ASCII characters.")
        try:
            host = httpx2.URL(self.url).host
        except httpx2.InvalidURL as error:
            raise SettingsError(f"--url: {error}.") from None
        self.http = httpx2.Client(
            base_url=self.url,
            headers={"authorization": f"Bearer {key}"} if key else {},
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),  # A load can take minutes.
            trust_env=host not in _LOOPBACK,  # Requests to loopback use no proxy.
        )

    def close(self) -> None:
        self.http.close()

    def models(self) -> list[Json]:
        """Waits for a server that is starting, whose list may be incomplete."""
        if (status := self._get("/")).get("status") == "starting":
            self._get("/v1/models")  # It is answered once the start is over.
            status = self._get("/")
        return list(status["models"])

    def model(self, name: str) -> Json:
        return self._get(f"/v1/models/{quote(name, safe='')}")

    def serves(self, name: str | None) -> bool:
        """With no name, whether it has any language model."""
        names = [model["id"] for model in self._get("/v1/models")["data"]] if name else []
        return bool(meant(name, names) if name else self.language_models())

    def reads_images(self, name: str) -> bool:
        with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError):
            shown = self.http.post("/api/show", json={"model": name}, timeout=_STATUS_SECONDS)
            return "vision" in shown.json()["capabilities"]
        return False

    def unload(self, name: str) -> None:
        try:
            response = self.http.post("/api/generate", json={"model": name, "keep_alive": 0})
        except httpx2.HTTPError as error:
            raise StokerError(f"The connection to {self.url} failed: {error}") from None
        if not response.is_success:
            raise self.refusal(response)

    def language_models(self) -> list[str]:
        """Those that are loaded come first."""
        models = sorted(self.models(), key=lambda model: not model["loaded"])
        return [model["id"] for model in models if model["task"] == "generation"]

    @contextmanager
    def chat(self, model: str, messages: list[Json]) -> Iterator[Iterator[Json]]:
        """Yields the reply's chunks. Leaving hangs up, which stops the server's work."""
        body = {"model": model, "messages": messages, "stream": True}
        content = json.dumps(body | {"stream_options": {"include_usage": True}})
        try:
            with self.http.stream("POST", "/v1/chat/completions", content=content) as response:
                if not response.is_success:
                    raise self.refusal(response)
                yield _chunks(response)
        except httpx2.HTTPError as error:
            raise StokerError(f"The connection to {self.url} failed: {error}") from None

    def _get(self, path: str) -> Json:
        timeout = httpx2.Timeout(_STATUS_SECONDS, connect=_CONNECT_SECONDS)
        try:
            response = self.http.get(path, timeout=timeout)
        except httpx2.HTTPError as error:
            raise NoServerError(f"No server answers at {self.url}: {error}") from None
        if response.status_code in (401, 403):
            raise self.refusal(response)
        if response.status_code == 503:  # As when its start has failed.
            raise NoServerError(f"No server answers at {self.url}: {self.refusal(response)}")
        with suppress(ValueError):
            match response.json():
                case {"name": "stoker"} | {"object": "list" | "model"} as body:
                    return dict(body)
        raise NoServerError(f"What answers at {self.url} is not Stoker.")

    def refusal(self, response: httpx2.Response) -> StokerError:
        if response.status_code == 401:
            return StokerError(f"The server at {self.url} needs a valid key. Give --api-key.")
        with suppress(ValueError, LookupError, TypeError):
            error = json.loads(response.read())["error"]
            return StokerError(error if isinstance(error, str) else error["message"])
        return StokerError(f"{self.url} answered {response.status_code} {response.reason_phrase}.")


def _chunks(response: httpx2.Response) -> Iterator[Json]:
    for event in httpx2.EventSource(response):
        if event.data == "[DONE]":
            return
        chunk = json.loads(event.data)
        if "error" in chunk:
            raise StokerError(chunk["error"]["message"])
        yield chunk
    raise StokerError("The connection ended before the reply did.")
