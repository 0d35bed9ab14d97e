"""What the tests of jobs share."""

import json
import os
import sys

from tests.support.models import SMOL_VOCABULARY, copy_smol_tokenizer
from tests.support.plugins import write_distribution
from tests.support.server import Server, wait_until

CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"
POISON = 9999
_PLUGIN = f"""
import os, time
import numpy as np
from stoker.plugin import Stateless

def load(folder, device):
    if (folder / "broken").exists():
        raise ValueError("The weights are gone.")

    def forward(tokens, rows):
        while (folder / "hold").exists():
            time.sleep(0.01)
        if tokens[0] == 7:
            with (folder / "ledger").open("a") as ledger:
                print(tokens[1], file=ledger)
            if tokens[1] == {POISON}:
                os._exit(3)
            time.sleep(0.002)
        return np.tile(np.arange({SMOL_VOCABULARY}, dtype=np.float32), (rows, 1))

    return Stateless(forward, context=64)
"""
_QUICK = (
    "import stoker.cli, stoker.server.jobs.runner as r, stoker.server.jobs.setbacks as s;"
    "import stoker.server.jobs.lookout as l; l._SURVEY_SECONDS = 0.2;"
    "r.POLL_SECONDS, r._MODEL_TURN_SECONDS, s._REST_SECONDS = 0.1, 0, 0.2;"
    "r.LEASE_SECONDS = {lease}; stoker.cli.main()"
)


class Clerk:
    """A model that notes each numbered line that it computes, and waits while it is held."""

    def __init__(self, folder, name="clerk"):
        self.folder, self._site = folder / name, folder / f"{name}-site"
        write_distribution(self._site, "clerk", {"clerk": "clerk:load"})
        (self._site / "clerk.py").write_text(_PLUGIN)
        self.folder.mkdir()
        (self.folder / "config.json").write_text('{"stoker_plugin": "clerk", "eos_token_id": 2}')
        copy_smol_tokenizer(self.folder)
        self.hold = self.folder / "hold"
        (self.folder / "ledger").touch()

    @property
    def computed(self):
        return [*map(int, (self.folder / "ledger").read_text().split())]

    def serve(self, folder, *arguments, lease=1, **environment):
        return Server(
            folder,
            self.folder,
            *arguments,
            "--threads=1",
            command=(sys.executable, "-c", _QUICK.format(lease=lease)),
            PYTHONPATH=os.pathsep.join([str(self._site), *sys.path]),
            **environment,
        )


def numbered(numbers, **more):
    return [line(str(at), prompt=[7, at], max_tokens=1, temperature=0, **more) for at in numbers]


def line(custom_id, **body):
    return {"custom_id": custom_id, "body": body}


def submit(client, lines, endpoint=COMPLETE, window="24h", **more):
    """`lines` are objects or texts, or else the file's bytes."""
    if not isinstance(lines, bytes):
        texts = (each if isinstance(each, str) else json.dumps(each) for each in lines)
        lines = "\n".join(texts).encode()
    file = client.files.create(file=("requests.jsonl", lines), purpose="batch")
    return client.batches.create(
        input_file_id=file.id, endpoint=endpoint, completion_window=window, **more
    )


def once(client, batch, condition):
    return wait_until(lambda: condition(now := client.batches.retrieve(batch.id)) and now)


def ended(client, batch):
    return once(client, batch, lambda now: now.status not in ("in_progress", "cancelling"))


def results(client, batch):
    """The lines of its output file and of its error file, once it has ended."""
    batch = ended(client, batch)
    return tuple(
        [*map(json.loads, client.files.content(file_id).text.splitlines())] if file_id else []
        for file_id in (batch.output_file_id, batch.error_file_id)
    )


def ids(entries):
    return [entry["custom_id"] for entry in entries]
