"""Shows whether a server's memory grows with the size of a batch.

usage: python -m scripts.batch_memory [--lines 5000,50000] [FLAG OF STOKER SERVE]...

Each size gets a new server and store, and a tiny random model, beside which any growth is plain.
The lines are those of `stoker bench`'s `bulk`, with their replies cut short. Peaks include the
upload and the download.
"""

import argparse
import asyncio
import shlex
import sys
import tempfile
import time
from pathlib import Path

from stoker.bench.extraction import extractions
from stoker.bench.prose import Prose
from stoker.bench.target import Target
from stoker.bench.trial import Ruler, Trial
from tests.support.models import write_tiny_chat_model

REPLY_TOKENS = 4


async def measure(command, lines):
    target = Target(f"stoker={shlex.join(map(str, command))}", model=None, api_key=None)
    try:
        await target.start()
        trial = Trial(target, Prose("memory"), await Ruler.measure(target.client))
        requests = [each | {"max_tokens": REPLY_TOKENS} for each in await extractions(trial, lines)]
        began = time.perf_counter()
        async with target.client.batches.running(requests) as batch:
            assert len(await batch.replies()) == lines
            speed = lines / (time.perf_counter() - began)
        server, *workers = (peak / 2**20 for peak in target.peaks())
    finally:
        await target.close()
    print(f"{lines:>7,} {server:>12,.0f} {sum(workers):>13,.0f} {speed:>8,.0f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("--lines", default="5000,50000", help="Sizes, with commas between.")
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        write_tiny_chat_model(model := Path(folder, "tiny"))
        serve = [sys.executable, "-m", "stoker", "serve", model, "--port", "{port}", *flags]
        print("  Lines  Server, MiB  Workers, MiB  Lines/s")
        for lines in map(int, options.lines.split(",")):
            with tempfile.TemporaryDirectory() as own:
                folders = ["--cache-dir", Path(own, "cache"), "--data-dir", Path(own, "data")]
                asyncio.run(measure([*serve, *folders], lines))


if __name__ == "__main__":
    main()
