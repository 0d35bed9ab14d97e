"""`stoker pull`, `stoker list` and the first start, against a hub on the loopback interface."""

import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from stoker.catalog import hub_files
from stoker.cli.settings import DEFAULT_EMBEDDING_MODEL, DEFAULT_MODEL
from stoker.core.errors import NoSuchModelError
from tests.support.encoders import amend_json
from tests.support.server import Server, run_stoker, wait_until

GGUFS = ["m-Q4_K_M.gguf", "m-Q4_K_S.gguf", "mmproj-f16.gguf", "README.md"]
SPLIT = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
ONNX = ["onnx/model.onnx", "onnx/model.onnx_data", "onnx/model_int8.onnx"]


def stoker(hub, tmp_path, *arguments):
    return run_stoker(*arguments, cwd=tmp_path, **hub.environment)


def publish(hub, tmp_path, name, source, *extras):
    folder = hub.repositories[name] = shutil.copytree(source, tmp_path / "published" / name)
    for extra in extras:
        (folder / extra).parent.mkdir(exist_ok=True)
        (folder / extra).write_text(extra)
    return folder


@pytest.mark.parametrize(
    ("files", "variant", "expected"),
    [
        (GGUFS, "q4_k_m", GGUFS[:1]),
        (GGUFS, "m-Q4_K_S.gguf", GGUFS[1:2]),
        (GGUFS[1:], None, GGUFS[1:2]),
        (GGUFS + SPLIT, "Q8_0", SPLIT),
        (ONNX, "int8", ONNX[2:]),
        (ONNX, "model.onnx", ONNX[:2]),
    ],
)
def test_a_variant_names_its_files_alone(files, variant, expected):
    assert hub_files.variant_files("o/r", files, variant) == expected


@pytest.mark.parametrize("variant", [None, "Q4_K", "F16"])
def test_a_missing_or_unknown_quantisation_lists_those_there_are(variant):
    with pytest.raises(NoSuchModelError, match=r"o/r:Q4_K_M\. It has Q4_K_M, Q4_K_S\."):
        hub_files.variant_files("o/r", GGUFS, variant)


def test_a_quantisation_is_pulled_alone_listed_and_served_with_no_request(hub, tmp_path, gguf_file):
    folder = publish(hub, tmp_path, "owner/repo", gguf_file.parent, "m-Q8_0.gguf", "config.json")
    (folder / gguf_file.name).rename(folder / "m-Q4_K_M.gguf")
    pulled = stoker(hub, tmp_path, "pull", "owner/repo:Q4_K_M")
    assert pulled.stdout.startswith("owner/repo:Q4_K_M (gguf, "), pulled.stderr
    assert hub.downloads == ["m-Q4_K_M.gguf"]

    hub.requests.clear()
    [row] = stoker(hub, tmp_path, "list").stdout.splitlines()[1:]
    assert row.split()[:3] == ["owner/repo:Q4_K_M", "generation", "gguf"]
    assert row.split()[-3:] == ["llamacpp", "hub", "cache"]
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
