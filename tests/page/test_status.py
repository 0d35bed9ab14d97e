"""What `/` and `/page/` send."""

import re

import pytest

from tests.support.encoders import write_tiny_encoder
from tests.support.server import Server
from tests.support.speech import write_tiny_whisper


def test_a_browser_gets_the_page_and_others_get_json(tiny):
    page = tiny.http.get("/", headers={"accept": "text/html,application/xhtml+xml,*/*;q=0.8"})
    assert page.headers["content-type"].startswith("text/html")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    status = tiny.http.get("/")
    assert status.json()["name"] == "stoker"
    assert all("accept" in each.headers["vary"] for each in (page, status))


def test_an_unchanged_file_is_not_sent_again(tiny):
    tag = tiny.http.get("/page/js/main.js").headers["etag"]
    assert tiny.http.get("/page/js/main.js", headers={"if-none-match": tag}).status_code == 304


def test_only_the_files_of_this_release_may_be_kept(tiny):
    page = tiny.http.get("/", headers={"accept": "text/html"})
    script = tiny.http.get(re.search(r'<script [^>]*src="(.*?)"', page.text)[1])
    assert "immutable" in script.headers["cache-control"]
    others = [tiny.http.get(f"/page/{folder}js/main.js") for folder in ("", "@0123456789ab/")]
    assert [each.text for each in others] == [script.text] * 2
    assert {each.headers["cache-control"] for each in (page, *others)} == {"no-cache"}


@pytest.mark.parametrize("folder", ["", "@0123456789ab/"])
@pytest.mark.parametrize(
    "path", ["", "js", "missing.js", "%2e%2e/app.py", "a%00b", pytest.param("x" * 5000, id="long")]
)
def test_only_the_pages_files_are_sent(tiny, folder, path):
    response = tiny.http.get(f"/page/{folder}{path}")
    assert (response.status_code, response.json()["error"]["code"]) == (404, "not_found")


def test_the_counters_agree_with_the_replies_usage(tiny):
    (before,) = tiny.http.get("/").json()["models"]
    request = {"prompt": "Count these tokens. " * 40, "max_tokens": 7, "ignore_eos": True}
    usages = [tiny.ask("/v1/completions", **request)["usage"] for _ in range(2)]
    status = tiny.http.get("/").json()
    (after,) = status["models"]

    def growth(name):
        return after[name] - before[name]

    reused = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    assert growth("prompt_tokens_reused") == reused > 0
    assert growth("prompt_tokens_computed") == 2 * usages[0]["prompt_tokens"] - reused
    assert growth("tokens_generated") == 14
    assert after["prompt_tokens_left"] == 0
    assert status["memory_bytes"] > after["memory_bytes"] > 0


def test_it_gives_each_models_size_and_says_that_management_is_off(tiny, tiny_folder):
    status = tiny.http.get("/").json()
    assert status["management"] == "off"
    assert status["models"][0]["size_bytes"] == (tiny_folder / "model.safetensors").stat().st_size


def test_a_model_of_any_task_is_loaded_by_anyone_and_unloaded_by_an_admin(tmp_path):
    folder, admin = tmp_path / "models", {"x-api-key": "the-admin-key"}
    write_tiny_encoder(folder / "embedding")
    write_tiny_encoder(folder / "rerank", reranker=True)
    write_tiny_whisper(folder / "transcription", "english")
    flags = "--models-dir", folder, "--manage-models", "--admin-key", admin["x-api-key"]
    with Server(tmp_path, *flags, "--threads=1") as server:

        def loaded():
            return [
                each["task"] for each in server.http.get("/").json()["models"] if each["loaded"]
            ]

        assert server.http.get("/").json()["management"] == "needs_admin_key"
        assert server.http.get("/", headers=admin).json()["management"] == "allowed"
        for task in ("embedding", "rerank", "transcription"):
            assert server.ask("/api/generate", model=task)["done_reason"] == "load"
            assert loaded() == [task]
            server.http.post("/api/generate", json={"model": task, "keep_alive": 0}, headers=admin)
        assert loaded() == []
