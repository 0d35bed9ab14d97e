"""A client of Ollama's registry, which serves manifests and blobs as Docker's does."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Literal

import httpx2
from pydantic import BaseModel, Field, ValidationError

from stoker import __version__
from stoker.catalog.blobs import DownloadError
from stoker.catalog.ollama import LAYER
from stoker.catalog.ollama_names import HOST, RegistryName

ENDPOINT_VARIABLE = "OLLAMA_REGISTRY_ENDPOINT"
_MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"
_LARGEST_DOCUMENT = 2**22
_TIMEOUT_SECONDS = 20
_USE_OLLAMA = "If `ollama pull` can fetch it, Stoker serves that copy."


class Layer(BaseModel):
    media_type: str = Field(alias="mediaType")
    digest: str = Field(pattern=r"^sha256:[0-9a-f]{64}$")
    size: int = Field(ge=0, lt=2**63)

    @property
    def kind(self) -> str:
        return self.media_type.removeprefix(LAYER)


class Manifest(BaseModel):
    schema_version: Literal[2] = Field(alias="schemaVersion")
    config: Layer
    layers: list[Layer] | None = None


class _Problem(BaseModel):
    message: str


class _Refusal(BaseModel):
    errors: list[_Problem] = Field(min_length=1)


class Registry:
    """One model's part of it."""

    def __init__(self, client: httpx2.Client, name: RegistryName) -> None:
        self._client = client
        self._name = name

    def manifest(self) -> tuple[Manifest, bytes]:
        """Also as it was sent, since its digest is the model's."""
        with self._get(f"manifests/{self._name.tag}", {"Accept": _MANIFEST_TYPE}) as response:
            data = _document(response)
        try:
            return Manifest.model_validate_json(data), data
        except ValidationError:
            raise DownloadError(
                f"{response.url.host} sent no manifest that Stoker can read. Check any proxy, "
                f"and {ENDPOINT_VARIABLE} if that is set."
            ) from None

    def blob(self, digest: str, headers: dict[str, str]) -> AbstractContextManager[httpx2.Response]:
        """The registry redirects to a CDN, at an address that expires. So none is kept."""
        return self._get(f"blobs/{digest}", headers)

    @contextmanager
    def _get(self, path: str, headers: dict[str, str]) -> Iterator[httpx2.Response]:
        url = f"v2/{self._name.namespace}/{self._name.model}/{path}"
        with self._client.stream("GET", url, headers=headers) as response:
            if not response.is_success:
                raise DownloadError(_explain(response, manifest=path.startswith("manifests")))
            yield response


@contextmanager
def connect(name: RegistryName) -> Iterator[Registry]:
    with httpx2.Client(
        base_url=_endpoint(),
        headers={"User-Agent": f"stoker/{__version__}"},
        timeout=_TIMEOUT_SECONDS,
        follow_redirects=True,
    ) as client:
        yield Registry(client, name)


def _endpoint() -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        url = httpx2.URL(os.environ.get(ENDPOINT_VARIABLE) or f"https://{HOST}")
        if url.scheme in ("http", "https") and url.host:
            return url
    raise DownloadError(f"{ENDPOINT_VARIABLE} is not a URL. Unset it, or write https://HOST.")


def _document(response: httpx2.Response) -> bytes:
    """Cut short if it is far too long."""
    data = b""
    for chunk in response.iter_bytes():
        if len(data := data + chunk) > _LARGEST_DOCUMENT:
            break
    return data


def _explain(response: httpx2.Response, *, manifest: bool) -> str:
    status = response.status_code
    answer = f"{response.url.host} answered {status} ({_reason(response)})."
    match status if manifest else None:
        case 404:
            return (
                "Ollama's registry has no such model or tag. Check the spelling on "
                "ollama.com. A model on Hugging Face is named hf.co/owner/repo."
            )
        case 401 | 403:
            return (
                f"{answer} It is private or does not exist, and Stoker cannot sign in. "
                + _USE_OLLAMA
            )
        case 412:
            return f"{answer} The registry keeps it for recent versions of Ollama. {_USE_OLLAMA}"
        case _:
            return f"{answer} Wait, and try again."


def _reason(response: httpx2.Response) -> str:
    said = response.reason_phrase
    with suppress(ValidationError):
        said = _Refusal.model_validate_json(_document(response)).errors[0].message
    legible = "".join(each if each.isprintable() else " " for each in said[:400])
    return " ".join(legible.split()).rstrip(".")
