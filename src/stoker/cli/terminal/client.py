"""The requests that the terminal chat makes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx2

from stoker.core.errors import SettingsError, StokerError
from stoker.core.requests import Json

_LOOPBACK = {"127.0.0.1", "::1", "localhost"}
_CONNECT_SECONDS = 5
_STATUS_SECONDS = 30


class NoServerError(StokerError):
    """Nothing answers at the address, or something other than Stoker does."""


class ChatClient:
    def __init__(self, url: str, key: str | None) -> None:
        """Takes an address with or without its scheme and `/v1`."""
        self.url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
        if key and not (key.isascii() and key.isprintable()):
            raise SettingsError("--api-key: a key has only ASCII characters.")
        try:
            host = httpx2.URL(self.url).host
        except httpx2.InvalidURL as error:
            raise SettingsError(f"--url: {error}.") from None
        self._http = httpx2.Client(
            base_url=self.url,
            headers={"authorization": f"Bearer {key}"} if key else {},
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),  # A load can take minutes.
            trust_env=host not in _LOOPBACK,  # Requests to loopback use no proxy.
        )

    def close(self) -> None:
        self._http.close()

    def language_models(self) -> list[str]:
        """Those that are loaded come first."""
        models = sorted(self._get("/")["models"], key=lambda model: not model["loaded"])
        return [model["id"] for model in models if model["task"] == "generation"]

    def names(self) -> list[str]:
        """Of all models and aliases."""
        return [model["id"] for model in self._get("/v1/models")["data"]]

    @contextmanager
    def chat(self, model: str, messages: list[Json]) -> Iterator[Iterator[Json]]:
        """Yields the reply's chunks. Leaving hangs up, which stops the server's work."""
        body = {"model": model, "messages": messages, "stream": True}
        content = json.dumps(body | {"stream_options": {"include_usage": True}})
        try:
            with self._http.stream("POST", "/v1/chat/completions", content=content) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield _chunks(response)
        except httpx2.HTTPError as error:
            raise StokerError(f"The connection to {self.url} failed: {error}") from None

    def _get(self, path: str) -> Json:
        timeout = httpx2.Timeout(_STATUS_SECONDS, connect=_CONNECT_SECONDS)
        try:
            response = self._http.get(path, timeout=timeout)
        except httpx2.HTTPError as error:
            raise NoServerError(f"No server answers at {self.url}: {error}") from None
        if response.status_code in (401, 403):
            raise self._refusal(response)
        with suppress(ValueError):
            match response.json():
                case {"name": "stoker"} | {"object": "list"} as body:
                    return dict(body)
        raise NoServerError(f"What answers at {self.url} is not Stoker.")

    def _refusal(self, response: httpx2.Response) -> StokerError:
        if response.status_code == 401:
            return StokerError(f"The server at {self.url} needs a valid key. Give --api-key.")
        with suppress(ValueError, LookupError, TypeError):
            return StokerError(json.loads(response.read())["error"]["message"])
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
