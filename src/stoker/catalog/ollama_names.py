"""The names of models in Ollama's registry."""

import re
from dataclasses import dataclass

from stoker.core.names import DEFAULT_TAG, OLLAMA_PREFIX

HOST = "registry.ollama.ai"
LIBRARY = "library"
# No part can begin with a dot or hold a slash, so each is safe in a URL and in a path.
_PART = r"\w[\w.-]{0,79}"
_NAME = re.compile(
    rf"""(?P<explicit>(?:{OLLAMA_PREFIX})?+ (?:{re.escape(HOST)}/)?+)
    (?:(?P<namespace>\w[\w-]{{0,79}})/)? (?P<model>{_PART}) (?::(?P<tag>{_PART}))?
    """,
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class RegistryName:
    namespace: str
    model: str
    tag: str

    def __str__(self) -> str:
        namespace = "" if self.namespace.lower() == LIBRARY else f"{self.namespace}/"
        return f"{OLLAMA_PREFIX}{namespace}{self.model}:{self.tag}"


def parse_registry_name(text: str) -> RegistryName | None:
    """`model[:tag]`, or `ollama:[namespace/]model[:tag]`. A bare `owner/repo` means the hub."""
    if not (found := _NAME.fullmatch(text)):
        return None
    mistyped_path = text.lower().endswith((".gguf", ".onnx")) and not found["tag"]
    if not found["explicit"] and (found["namespace"] or mistyped_path):
        return None
    return RegistryName(found["namespace"] or LIBRARY, found["model"], found["tag"] or DEFAULT_TAG)
