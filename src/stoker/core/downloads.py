"""How far a download has got."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class FileProgress:
    """Of one file. Its first report has the bytes that an earlier attempt left."""

    label: str
    """For people: the file's name, or the start of its digest."""
    digest: str
    """Tells it from the download's other files, as in `sha256:…`."""
    total: int
    completed: int


ReportProgress: TypeAlias = Callable[[FileProgress], None]
"""Called from the thread that downloads. To raise is to stop the download, which can be resumed."""
