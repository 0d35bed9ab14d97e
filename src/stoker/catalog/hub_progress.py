"""Counts the bytes of a download from the hub, for whoever watches downloads."""

import threading
from collections import Counter
from typing import Any

from huggingface_hub.utils.tqdm import tqdm

from stoker.core.downloads import FileProgress, ModelProgress, download_watcher


class Tally:
    """Of files that are fetched together: some by us, and the rest by the hub's library."""

    def __init__(self, model: str, total: int) -> None:
        self._model = model
        self._total = total
        self._watcher = download_watcher.get()  # The library's threads have another context.
        self._counting = threading.Lock()
        self._by_file: dict[str, int] = {}
        self._by_bar: Counter[int] = Counter()

    def __enter__(self) -> "Tally":
        self._tell()
        return self

    def __exit__(self, *_: object) -> None:
        self._watcher(None)

    def note(self, file: FileProgress) -> None:
        self._by_file[file.digest] = file.completed
        self._tell()

    def bar_class(self) -> type[tqdm]:
        """The library's own bars, which count even when they are not drawn."""
        note_bytes = self._note_bar

        class CountingBar(tqdm):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                self._counts_bytes = options.get("unit") == "B"
                super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]

            def update(self, n: float | None = 1) -> Any:
                if self._counts_bytes:
                    note_bytes(id(self), int(n or 0))
                return super().update(n)

        return CountingBar

    def _note_bar(self, bar: int, count: int) -> None:
        with self._counting:
            self._by_bar[bar] += count
            self._tell()

    def _tell(self) -> None:
        # One bar has the bytes received, and another those written. Over Xet, either may lead.
        completed = sum(self._by_file.values()) + max([0, *self._by_bar.values()])
        self._watcher(ModelProgress(self._model, self._total, min(completed, self._total)))
