"""A checksummed file of tensors that is written as a stream and read by mapping it.

Layout: the tensors, each aligned; a JSON index; the index's length in 8 bytes; and the XXH3-128 of
all of that. The format's version is in the folder's name.
"""

import json
import math
import mmap
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from stoker.core.memory import prefer_huge_pages

_ALIGNMENT = 64
_RELEASE_SECONDS = 0.02
_LENGTH_BYTES, _CHECKSUM_BYTES = 8, 16


class DamagedFileError(Exception):
    pass


def write_tensors(file: IO[bytes], tensors: Iterable[tuple[str, NDArray[Any]]]) -> None:
    digest = xxhash.xxh3_128()
    index = {}

    def write(data: bytes | memoryview) -> None:
        digest.update(data)
        file.write(data)

    for name, tensor in tensors:
        write(bytes(-file.tell() % _ALIGNMENT))
        index[name] = file.tell(), tensor.dtype.str, tensor.shape
        write(np.ascontiguousarray(tensor).data.cast("B"))
    encoded = json.dumps(index).encode()
    write(encoded + len(encoded).to_bytes(_LENGTH_BYTES, "little"))
    file.write(digest.digest())


class TensorFile:
    def __init__(self, path: Path, *, resident: bool) -> None:
        """`resident` tensors are computed with in place. Others are only read to be repacked."""
        if path.stat().st_size < _LENGTH_BYTES + _CHECKSUM_BYTES:
            raise DamagedFileError(path)
        with path.open("rb") as file:
            # OpenVINO shares only writable arrays. It never writes, so nothing is really copied.
            access = mmap.ACCESS_READ if resident else mmap.ACCESS_COPY
            self._map = mmap.mmap(file.fileno(), 0, access=access)
        if resident:
            prefer_huge_pages(self._map)
        body = memoryview(self._map)[:-_CHECKSUM_BYTES]
        with nullcontext() if resident else self.releasing():
            if xxhash.xxh3_128_digest(body) != self._map[-_CHECKSUM_BYTES:]:
                raise DamagedFileError(path)
        length = int.from_bytes(body[-_LENGTH_BYTES:], "little")
        index = json.loads(bytes(body[-_LENGTH_BYTES - length : -_LENGTH_BYTES]))
        self.tensors: dict[str, NDArray[Any]] = {
            name: np.frombuffer(self._map, kind, math.prod(shape), offset).reshape(shape)
            for name, (offset, kind, shape) in index.items()
        }

    @contextmanager
    def releasing(self) -> Iterator[None]:
        """Keeps giving back the pages read so far. Any that is needed again is read again."""
        done = threading.Event()

        def keep_releasing() -> None:
            while not done.wait(_RELEASE_SECONDS):
                self._release()

        threading.Thread(target=keep_releasing, daemon=True).start()
        try:
            yield
        finally:
            done.set()
            self._release()

    def _release(self) -> None:
        if hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)
