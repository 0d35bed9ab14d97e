"""`stoker pull`, `stoker list` and the first start, against a hub on the loopback interface."""

import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from stoker.cli.settings import DEFAULT_EMBEDDING_MODEL, DEFAULT_MODEL
from tests.support.encoders import amend_json
from tests.support.server import Server, run_stoker, wait_until


def stoker(hub, tmp_path, *arguments):
    return run_stoker(*arguments, cwd=tmp_path, **hub.environment)


def publish(hub, tmp_path, name, source, *extras):
    folder = hub.repositories[name] = shutil.copytree(source, tmp_path / "published" / name)
    for extra in extras:
        (folder / extra).parent.mkdir(exist_ok=True)
        (folder / extra).write_text(extra)
    return folder


def test_a_quantisation_is_pulled_alone_listed_and_served_with_no_request(hub, tmp_path, gguf_file):
    folder = publish(hub, tmp_path, "owner/repo", gguf_file.parent, "m-Q8_0.gguf", "config.json")
    (folder / gguf_file.name).rename(folder / "m-Q4_K_M.gguf")
    pulled = stoker(hub, tmp_path, "pull", "owner/repo:Q4_K_M")
    assert pulled.stdout.startswith("owner/repo:Q4_K_M (gguf, "), pulled.stderr
    assert hub.downloads == ["m-Q4_K_M.gguf"]

    hub.requests.clear()
    [row] = stoker(hub, tmp_path, "list").stdout.splitlines()[1:]
    assert row.split()[:3] == ["owner/repo:Q4_K_M", "generation", "gguf"]
    assert row.split()[-3:] == ["native", "hub", "cache"]
    with Server(tmp_path, "owner/repo:Q4_K_M", "--threads", 1, **hub.environment) as server:
        assert (
            server.ask("/v1/completions", prompt="a", max_tokens=1)["model"] == "owner/repo:Q4_K_M"
        )
        assert server.openai.models.retrieve("owner/repo:Q4_K_M").owned_by == "owner"
    assert hub.requests == []


def test_a_broken_download_is_explained_is_never_served_and_is_mended_by_pulling_again(
    hub, tmp_path, tiny_folder
):
    publish(hub, tmp_path, "owner/tiny", tiny_folder, "pytorch_model.bin", "onnx/model.onnx")
    hub.breaking.add("model.safetensors")
    broken = stoker(hub, tmp_path, "pull", "owner/tiny")
    assert broken.returncode == 1
    assert "stoker: Cannot download owner/tiny" in broken.stderr
    assert "run the command again" in broken.stderr
    assert "Traceback" not in broken.stderr
    assert "Cannot serve owner/tiny" in stoker(hub, tmp_path, "list").stdout

    hub.breaking.clear()
    hub.downloads.clear()
    pulled = stoker(hub, tmp_path, "pull", "owner/tiny")
    assert hub.downloads == ["model.safetensors"]
    weights = Path(pulled.stdout.split(" is in ")[1].strip(), "model.safetensors")
    assert weights.read_bytes() == (tiny_folder / "model.safetensors").read_bytes()


def test_a_language_model_as_onnx_is_refused_before_its_weights_are_fetched(
    hub, tmp_path, tiny_folder
):
    folder = publish(hub, tmp_path, "owner/tiny", tiny_folder, "onnx/model.onnx")
    (folder / "model.safetensors").unlink()
    assert "a language model as ONNX" in stoker(hub, tmp_path, "pull", "owner/tiny").stderr
    assert "onnx/model.onnx" not in hub.downloads


def test_serve_refuses_before_the_weights_what_pull_only_warns_of(hub, tmp_path, tiny_folder):
    publish(hub, tmp_path, "owner/tiny", tiny_folder)
    (tmp_path / "stoker.toml").write_text('[models."owner/tiny"]\ncontext = 4096')
    refused = stoker(hub, tmp_path, "serve", "https://huggingface.co/owner/tiny", "--port", 0)
    assert refused.returncode == 1
    assert "MB) was not downloaded. --context 4096 is beyond" in refused.stderr
    assert "model.safetensors" not in hub.downloads

    pulled = stoker(hub, tmp_path, "pull", "owner/tiny")
    assert "`stoker serve` would refuse owner/tiny here. --context 4096 is" in pulled.stderr
    assert (pulled.returncode, hub.downloads[-1]) == (0, "model.safetensors")


def test_an_unknown_repository_is_one_line(hub, tmp_path):
    [line] = stoker(hub, tmp_path, "pull", "owner/nothing").stderr.splitlines()
    assert "there is no such model. Check the spelling" in line


def test_an_encoder_gets_the_weights_it_can_run_and_the_files_that_other_tools_left_out(
    hub, tmp_path, bert_folder
):
    folder = publish(hub, tmp_path, "owner/mpnet", bert_folder, "onnx/model.onnx")
    amend_json(folder / "config.json", model_type="mpnet")
    (folder / "modules.json").write_text("[]")
    pulled = stoker(hub, tmp_path, "pull", "owner/mpnet")
    assert "model.safetensors" not in hub.downloads
    onnx = Path(pulled.stdout.split(" is in ")[1].strip())
    assert onnx.read_text() == "onnx/model.onnx"
    (onnx.parents[1] / "modules.json").unlink()
    stoker(hub, tmp_path, "pull", "owner/mpnet")
    assert (onnx.parents[1] / "modules.json").exists()


def test_the_first_start_waits_for_the_default_embedding_model_neither_to_begin_nor_to_end(
    hub, tmp_path, tiny_folder, bert_folder
):
    hub.repositories = {DEFAULT_MODEL: tiny_folder, DEFAULT_EMBEDDING_MODEL: bert_folder}
    gate = hub.gates[DEFAULT_EMBEDDING_MODEL] = threading.Event()
    interrupted = Server(tmp_path, "--threads", 1, **hub.environment)
    interrupted.stop(signal.SIGINT)
    assert "Traceback" not in interrupted.log

    with Server(tmp_path, "--threads", 1, **hub.environment) as server:
        with ThreadPoolExecutor() as client:
            waiting = client.submit(server.ask, "/v1/embeddings", input="a")
            assert server.ask("/v1/completions", prompt="a", max_tokens=1)["model"] == DEFAULT_MODEL
            assert not waiting.done()
            gate.set()
        assert waiting.result()["model"] == DEFAULT_EMBEDDING_MODEL


def test_offline_the_chat_model_starts_and_embeddings_say_what_is_missing(
    hub, tmp_path, tiny_folder
):
    hub.repositories[DEFAULT_MODEL] = tiny_folder
    stoker(hub, tmp_path, "pull", DEFAULT_MODEL)
    hub.requests.clear()
    with Server(tmp_path, "--threads", 1, **hub.environment | {"HF_HUB_OFFLINE": "1"}) as server:
        assert server.ask("/v1/completions", prompt="a", max_tokens=1)["model"] == DEFAULT_MODEL
        assert "HF_HUB_OFFLINE is set" in server.post("/v1/embeddings", input="a").text
        wait_until(lambda: f"Cannot serve {DEFAULT_EMBEDDING_MODEL}" in server.log)
    assert hub.requests == []
