import pytest

from tests.operating.rig import bearer, patched
from tests.support.server import Server
from tests.support.speech import WHISPER


@pytest.fixture(scope="package")
def server(tmp_path_factory, tiny_folder):
    """whisper-tiny and the language model `tiny`. Two recordings run at once, and one may wait."""
    folder = tmp_path_factory.mktemp("speech")
    (folder / "tmp").mkdir()
    flags = "--threads 1 --max-audio-size 8MB --max-body-size 10KB --max-queue 1 --api-key unused"
    with Server(
        folder,
        WHISPER,
        tiny_folder,
        *flags.split(),
        command=patched("stoker.runtime.recordings", MAX_RECORDINGS=2),
        TMPDIR=str(folder / "tmp"),
    ) as running:
        running.http.headers.update(bearer("unused"))
        yield running
