"""Times Stoker, over HTTP, beside faster-whisper, in process, on speech made with espeak-ng.

Run it with a Python that has faster-whisper. It needs espeak-ng and curl.
"""

import argparse
import os
import re
import shlex
import statistics
import subprocess
import tempfile
import time
import wave
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

_SHORT = "Please remind me to call the doctor tomorrow morning, and to buy some bread after work."
_LONG = """
The ship left the harbour early in the morning, before the sun had come over the hills. Most of the
passengers were still asleep. In the engine room, four men were already hard at work. They had to
keep the fires burning all day and all night. The captain stood on the bridge and looked at the sky.
He did not like the clouds in the west. By the afternoon the wind was much stronger, and it began to
rain. The children were told to stay inside. Nobody wanted to eat any dinner that evening. During
the night the storm moved away to the north. The next day was warm and clear, and everyone came
outside to see the islands. An old woman told a story about her first journey across the ocean. She
was only seven years old at the time. Her father had found a job in another country, and the whole
family went with him. They arrived with two bags and very little money. Many years later she became
a teacher, and wrote a book about the history of the town. When the ship finally reached the coast,
a large crowd was waiting. The people waved their hats, and a band played music in the street.
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--converted", default="Systran/faster-whisper-base", help="The peer's.")
    parser.add_argument("--stoker", default="stoker", help="The command.")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--runs", type=int, default=3, help="The median is reported.")
    arguments = parser.parse_args()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        clips = {text: _speak(text, Path(folder, f"{len(text)}.wav")) for text in (_SHORT, _LONG)}
        print(f"{arguments.model}, {arguments.threads} threads, language detected")
        with _stoker(arguments) as transcribe:
            _report("Stoker, int8, greedy", transcribe, clips, arguments.runs)
        peer = _peer(arguments, compute_type="int8", beam_size=1, best_of=1)
        _report("faster-whisper, int8, greedy", peer, clips, arguments.runs)
        _report("faster-whisper, its defaults", _peer(arguments), clips, 1)


def _speak(text: str, path: Path) -> Path:
    words = " ".join(text.split())
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", path, words], check=True)
    return path


@contextmanager
def _stoker(arguments: argparse.Namespace) -> Iterator[Callable[[Path], str]]:
    flags = "--port", "0", "--threads", str(arguments.threads), "--log-level", "error"
    command = [*shlex.split(arguments.stoker), "serve", arguments.model, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            urls = (line.split()[-1] for line in server.stdout or () if "Base URL" in line)
            if not (url := next(urls, None)):
                raise SystemExit("Stoker did not start.")
            curl = "curl", "-sSf", f"{url}/audio/transcriptions", "-F", "response_format=text"
            yield lambda clip: subprocess.check_output([*curl, "-F", f"file=@{clip}"], text=True)
        finally:
            server.terminate()


def _peer(
    arguments: argparse.Namespace, compute_type: str = "default", **options: int
) -> Callable[[Path], str]:
    from faster_whisper import WhisperModel

    model = WhisperModel(
        arguments.converted, "cpu", compute_type=compute_type, cpu_threads=arguments.threads
    )
    transcribe = partial(model.transcribe, **options)
    return lambda clip: "".join(segment.text for segment in transcribe(str(clip))[0])


def _report(
    label: str, transcribe: Callable[[Path], str], clips: dict[str, Path], runs: int
) -> None:
    transcribe(clips[_SHORT])
    for said, clip in clips.items():
        seconds = []
        for _ in range(max(runs, 1)):
            began = time.perf_counter()
            heard = transcribe(clip)
            seconds.append(time.perf_counter() - began)
        with wave.open(str(clip)) as audio:
            length = audio.getnframes() / audio.getframerate()
        took, wrong = statistics.median(seconds), word_error_rate(said, heard)
        print(f"{label:<30}{length:3.0f} s of speech in {took:5.2f} s, {wrong:5.1%} of words wrong")


def word_error_rate(said: str, heard: str) -> float:
    reference, words = (re.findall(r"\w+", text.lower()) for text in (said, heard))
    distances = list(range(len(words) + 1))
    for row, expected in enumerate(reference, 1):
        above, distances = distances, [row]
        for column, word in enumerate(words):
            changed = above[column] + (word != expected)
            distances.append(min(changed, above[column + 1] + 1, distances[column] + 1))
    return distances[-1] / len(reference)


if __name__ == "__main__":
    main()
