"""Adapters through a real server: one worker, every API, and no state from another version."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.adapters import factors, write_adapter
from tests.support.server import Server

HELLO = [{"role": "user", "content": "Hello"}]
LONG = {"prompt": list(range(100, 400)), "max_tokens": 8, "temperature": 0, "logprobs": 1}
VALUES = factors("model.layers.0.self_attn.v_proj", outputs=32)


@pytest.fixture
def models(tmp_path, tiny_folder):
    write_adapter(tmp_path / "models" / "a", tiny_folder, VALUES, lora_alpha=1)
    write_adapter(tmp_path / "models" / "b", tiny_folder)
    write_adapter(tmp_path / "models" / "misfit", tiny_folder, factors(inputs=48))
    (tmp_path / "models" / "b" / "chat_template.jinja").write_text("{{ messages[0].content }}")
    return tmp_path / "models"


def complete(server, model):
    """The reply, and how much of the prompt was cached."""
    reply = server.ask("/v1/completions", model=model, **LONG)
    assert reply["model"] == model
    return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_adapters_are_models_of_their_own_over_one_worker(tmp_path, models, tiny, tiny_folder):
    with Server(tmp_path, "--threads", 1) as server:
        listed = server.http.get("/v1/models").json()["data"]
        parents = {each["id"]: each["parent"] for each in listed}
        assert parents == dict.fromkeys(("a", "b", "misfit"), "tiny") | {"tiny": None}

        first = {name: complete(server, name) for name in ("a", "b", "tiny")}
        assert [cached for _, cached in first.values()] == [0, 0, 0]
        assert len({repr(reply) for reply, _ in first.values()}) == 3
        assert first["tiny"][0] == complete(tiny, "tiny")[0]
        refused = server.post("/v1/completions", model="misfit", **LONG)
        assert "Cannot load misfit" in refused.json()["error"]["message"]
        with ThreadPoolExecutor(6) as threads:
            together = list(threads.map(lambda name: complete(server, name)[0], [*first] * 2))
        assert together == [reply for reply, _ in first.values()] * 2

        answer = server.ask("/v1/responses", model="b", input="Hello", max_output_tokens=16)
        message = server.ask("/v1/messages", model="b", messages=HELLO, max_tokens=1)
        assert answer["usage"]["input_tokens"] == 1  # Its own template adds nothing.
        assert answer["model"] == message["model"] == "b"

        [worker] = server.workers
        write_adapter(models / "a", tiny_folder, VALUES, lora_alpha=2)
        retrained, cached = complete(server, "a")
        assert (retrained != first["a"][0], cached, server.workers) == (True, 0, [worker])

    # On disk too, state goes with the weights and not with the name.
    write_adapter(models / "a", tiny_folder, VALUES, lora_alpha=3)
    write_adapter(models / "renamed", tiny_folder, VALUES, lora_alpha=1)
    with Server(tmp_path, "--threads", 1) as server:
        assert complete(server, "a")[1] == 0
        assert complete(server, "renamed") == (first["a"][0], 256)
