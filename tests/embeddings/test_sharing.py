"""A bulk upload beside other work, on a real server."""

import http.client
import json
import random
from contextlib import closing, contextmanager

import psutil

from tests.support.encoders import MINILM, TEXTS, cosines, embed, write_tiny_encoder
from tests.support.server import Server, wait_until


def running(server):
    [model] = [each for each in server.http.get("/").json()["models"] if each["id"] == MINILM]
    return model.get("running", 0)


@contextmanager
def bulk_upload(server):
    """Far more work than a test waits for. Leaving hangs up."""
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
        body = json.dumps({"model": MINILM, "input": ["word " * 250] * 2000})
        connection.request("POST", "/v1/embeddings", body)
        wait_until(lambda: running(server))
        yield
    wait_until(lambda: not running(server))


def test_a_query_and_a_chat_are_answered_during_an_upload_which_is_dropped_at_hang_up(real):
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 40, "temperature": 0}
    undisturbed = real.ask("/v1/chat/completions", **chat)["usage"]["completion_tokens"]
    before = embed(real, TEXTS[1], model=MINILM)
    with bulk_upload(real):
        assert cosines(embed(real, TEXTS[1], model=MINILM), before)[0] > 0.999
        assert real.ask("/v1/chat/completions", **chat)["usage"]["completion_tokens"] == undisturbed
        assert running(real) == 1
    wait_until(lambda: "POST /v1/embeddings 499" in real.log)
    assert cosines(embed(real, TEXTS[1], model=MINILM), before)[0] > 0.999


def test_memory_is_flat_at_ten_times_the_upload(tmp_path):
    folder = write_tiny_encoder(tmp_path / "bert", hidden_size=384, num_hidden_layers=1)
    lengths = random.Random(0)

    def memory_after(count):
        texts = ["word " * lengths.randint(1, 30) for _ in range(count)]
        assert len(embed(server, texts)) == count
        processes = [psutil.Process(server.process.pid), *server.workers]
        return sum(process.memory_info().rss for process in processes)

    with Server(tmp_path, folder) as server:
        small = memory_after(512)
        assert memory_after(5120) < small * 1.15


def test_a_request_fails_cleanly_if_its_worker_dies_and_the_next_one_works(tmp_path):
    with Server(tmp_path, MINILM, "--truncate-embeddings") as server:
        with closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
            connection.request("POST", "/embeddings", json.dumps({"input": ["word " * 300] * 200}))
            wait_until(lambda: running(server))
            server.workers[0].kill()
            response = connection.getresponse()
            assert (response.status, json.load(response)["error"]["code"]) == (503, "worker_lost")
        assert embed(server, "word " * 300).shape == (1, 384)
        assert server.post("/v1/embeddings", input="word " * 300, truncate=False).status_code == 400
        rerank = server.post("/v1/rerank", query="a", documents=["b"])
        assert "needs a reranking model, and the server has none" in rerank.text
