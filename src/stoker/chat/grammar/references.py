"""Finds what a `$ref` points at, within one schema."""

from typing import Any
from urllib.parse import unquote, urljoin

from stoker.core.requests import Json


class References:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._named: dict[str, Any] = {"": root}
        self._bases: dict[int, str] = {}
        self._index(root, "")

    def target(self, holder: Json, reference: str) -> Any:
        """Raises a `ValueError` that says why there is none."""
        address, _, fragment = reference.partition("#")
        base = _joined(self._bases[id(holder)], address)
        if base not in self._named:
            raise ValueError(f"{reference[:100]} is in another file, which Stoker does not fetch")
        if f"{base}#{fragment}" in self._named:
            return self._named[f"{base}#{fragment}"]
        # Many an `id` is meant only as a label, and the references inside it still mean the root.
        for document in (self._named[base], *[self._root] * (not address)):
            if (found := _follow(document, unquote(fragment))) is not None:
                return found
        raise ValueError(f"{reference[:100]} does not exist")

    def _index(self, node: Any, base: str) -> None:
        if isinstance(node, dict):
            for key, prefix in (("$id", ""), ("id", ""), ("$anchor", "#")):
                if isinstance(name := node.get(key), str):
                    address, _, anchor = (prefix + name).partition("#")
                    base = _joined(base, address)
                    self._named.setdefault(base, node)
                    if anchor:
                        self._named.setdefault(f"{base}#{anchor}", node)
            self._bases[id(node)] = base
            node = list(node.values())
        if isinstance(node, list):
            for each in node:
                self._index(each, base)


def _joined(base: str, address: str) -> str:
    try:
        return urljoin(base, address)
    except ValueError:
        return address


def _follow(node: Any, pointer: str) -> Any:
    first, *steps = pointer.split("/")
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            node = node[int(key) if isinstance(node, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return None if first else node
