"""The ways in which people write the name of a model on the hub."""

import posixpath
import re
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from stoker.core.errors import NoSuchModelError

_HOST = r"(?:www\.)?(?:hf|huggingface)\.co/"
_REVISION = r"\w[\w.-]*(?:/\w[\w.-]*)*"
_NAME = re.compile(
    rf"""(?P<host>{_HOST})?+ (?P<repository>\w[\w.-]*/\w[\w.-]*)
    (?:@(?P<early>{_REVISION}))? (?::(?P<variant>[^:@?]+))? (?(early)|(?:@(?P<late>{_REVISION}))?)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_URL = re.compile(rf"(?:https?|hf)://|{_HOST}", re.IGNORECASE)
_HUB_SCHEME = re.compile(rf"^(?:hf://|https?://(?={_HOST}))", re.IGNORECASE)
_ESCAPE = re.compile(r"^/|\.\.|[\\:\0]")
"""Git allows none of these in a branch's name."""
_ONE_FILE = (".gguf", ".onnx")


@dataclass(frozen=True, slots=True)
class HubName:
    repository: str
    variant: str | None = None
    """A quantisation or a file, in a GGUF or ONNX repository."""
    revision: str = "main"

    @property
    def owner(self) -> str:
        return self.repository.partition("/")[0]

    def __str__(self) -> str:
        variant = f":{self.variant}" if self.variant else ""
        revision = "" if self.revision == "main" else f"@{self.revision}"
        return self.repository + variant + revision


def parse_name(text: str) -> HubName | None:
    """`[hf.co/]owner/repo[:variant][@revision]`, with the last two in either order."""
    found = _NAME.fullmatch(text)
    if not found or (_means_a_path(text) and not found["host"]):
        return None
    variant = None if found["variant"] == "latest" else found["variant"]  # Ollama's default tag.
    return HubName(found["repository"], variant, found["early"] or found["late"] or "main")


def parse_url(text: str) -> HubName | None:
    """The address of a repository, or of a folder or file in one. None if it is no URL."""
    if not _URL.match(text) or parse_name(text):
        return None
    if name := parse_name(_HUB_SCHEME.sub("", text)):
        return name
    from huggingface_hub import constants, parse_hf_uri

    try:
        uri = parse_hf_uri(re.sub(r"(^|//)www\.", r"\1", text, count=1), constants.ENDPOINT)
    except ValueError:
        uri = None
    # A revision becomes part of a path in the cache, and a URL can hide a way out in one.
    if uri is None or uri.type != "model" or _ESCAPE.search(uri.revision or ""):
        raise NoSuchModelError(
            f"{text.partition('?')[0]} is not the address of a model on Hugging Face. Name one as "
            "owner/repo, or download the model and name its path."
        )
    # A repository's page adds this when one of its quantisations is clicked.
    clicked = parse_qs(urlsplit(text).query).get("show_file_info", [""])[0]
    return HubName(uri.id, _variant(uri.path_in_repo or clicked), uri.revision or "main")


def is_on_hub(text: str) -> bool:
    """Whether it names the hub's host, as `hf.co/owner/repo` does."""
    return bool(re.match(_HOST, text, re.IGNORECASE))


def _variant(path: str) -> str | None:
    """A file that is not a whole model stands for its folder, and a folder for its name."""
    if path.lower().endswith(_ONE_FILE):
        return path
    is_file = posixpath.splitext(path)[1][1:].isalpha()
    return posixpath.basename(posixpath.dirname(path) if is_file else path) or None


def _means_a_path(text: str) -> bool:
    """A mistyped path is not sent to the hub. `owner/repo:file.gguf` is a hub name."""
    return text.partition(":")[0].lower().endswith(_ONE_FILE) or text.startswith("models/")
