"""A folder of models, sound and broken, with aliases and stoker.toml, on one real server."""

import os
import re
import shutil

import pytest

from stoker.catalog.listing import list_folder
from tests.support.architectures import CASES
from tests.support.encoders import amend_json, embed
from tests.support.models import write_byte_tokenizer, write_tiny_model
from tests.support.server import Server, run_stoker

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
SETTINGS = """
[models.chat]
context = 300
owner = "Zoë's lab"
template = 'templates\\plain.jinja'
temperature = 0
max_tokens = 3

[models.bert]
pooling = "CLS"
context = 16
prompts = { query = "find: " }
"""
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_folder, bert_folder, gguf_file):
    home = tmp_path_factory.mktemp("folder")
    models = home / "my models"
    for name in ("chat", "no-tokenizer", "no-weights", "pointer", "cut", "null-index", "tuned"):
        shutil.copytree(tiny_folder, models / name)
    shutil.copytree(bert_folder, models / "bert")
    (models / "no-tokenizer" / "tokenizer.json").unlink()
    (models / "no-weights" / "model.safetensors").unlink()
    (models / "null-index" / "model.safetensors").unlink()
    (models / "null-index" / "model.safetensors.index.json").write_text('{"weight_map": null}')
    (models / "chat" / "generation_config.json").write_text('{"top_k": 50.0}')
    amend_json(models / "tuned" / "config.json", eos_token_id=0)
    amend_json(models / "tuned" / "tokenizer_config.json", eos_token="<|endoftext|>")
    amend_json(models / "tuned" / "generation_config.json", eos_token_id=0, stop_strings="2")
    (models / "pointer" / "model.safetensors").write_text(LFS_POINTER)
    os.truncate(models / "cut" / "model.safetensors", 100_000)
    (models / "half.gguf").write_bytes(gguf_file.read_bytes()[:-100_000])
    (models / "notes.txt").write_text("not a model")
    (models / "empty").mkdir()
    os.utime(models / "chat" / "model.safetensors", (0, 1_700_000_000))
    (home / "templates").mkdir()
    (home / "templates" / "plain.jinja").write_text("Q: {{ messages[0].content }}", "utf-8-sig")
    (home / "stoker.toml").write_text(SETTINGS, "utf-16", newline="\r\n")
    arguments = ("--models-dir", models, "--alias", "gpt-4o=chat", "--context", 1000)
    with Server(home, *arguments, "--threads", 1) as server:
        yield server


def names(server):
    return {model.id for model in server.openai.models.list()}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("no-tokenizer", "tokenizer.json is missing"),
        ("no-weights", "model.safetensors is missing"),
        ("null-index", "index.json: weight_map is missing"),
        ("pointer", "Git LFS pointer"),
        ("half", "half.gguf is cut short"),
    ],
)
def test_a_broken_entry_gives_its_reason_and_hides_no_other(server, name, reason):
    assert (
        reason in server.post("/v1/completions", model=name, prompt="a").json()["error"]["message"]
    )
    assert reason in server.http.get("/").json()["broken"][name]
    assert server.log.count(f"Cannot serve {name}:") == 1
    assert name not in names(server)
    assert server.ask("/v1/completions", model="chat", prompt="a")["model"] == "chat"


def test_weights_that_fail_only_as_they_load_give_their_reason(server):
    error = server.post("/v1/completions", model="cut", prompt="a").json()["error"]
    assert error["code"] == "model_unavailable"
    assert "model.safetensors is damaged or cut short" in error["message"]


def test_a_model_is_served_as_soon_as_it_is_added_and_no_longer_once_removed(server, gguf_file):
    path = server.folder / "my models" / "New Q8.gguf"
    assert server.post("/v1/completions", model="New Q8", prompt="a").status_code == 404
    path.write_bytes(gguf_file.read_bytes()[:1000])
    assert "cut short" in server.post("/v1/completions", model="New Q8", prompt="a").text
    shutil.copyfile(gguf_file, path)
    assert server.ask("/v1/completions", model="New Q8", prompt="a", max_tokens=1)["choices"]
    path.unlink()
    assert "New Q8" not in names(server)


def test_a_request_cannot_name_a_path_or_start_a_download(server, tiny_folder):
    for name in (str(tiny_folder), "my models/chat", "../my models/chat", "openai-community/gpt2"):
        response = server.post("/v1/completions", model=name, prompt="a")
        assert (response.status_code, response.json()["error"]["code"]) == (404, "model_not_found")
    assert "Downloading" not in server.log


def test_an_alias_is_listed_and_answers(server):
    assert names(server) == {"chat", "bert", "cut", "tuned", "gpt-4o"}
    assert server.openai.models.retrieve("gpt-4o").owned_by == "Zoë's lab"
    assert server.ask("/v1/chat/completions", model="gpt-4o", messages=HELLO)["model"] == "chat"


def test_a_models_settings_go_before_the_flags_and_a_request_before_both(server):
    first, second = (server.ask("/v1/chat/completions", model="chat", messages=HELLO) for _ in "12")
    assert first["usage"]["completion_tokens"] == 3
    assert first["choices"] == second["choices"]
    longer = server.ask("/v1/chat/completions", model="chat", messages=HELLO, max_tokens=5)
    assert longer["usage"]["completion_tokens"] == 5
    assert server.ask("/v1/completions", model="chat", prompt="a", temperature=1)["choices"]
    tokens = server.ask("/tokenize", model="chat", messages=HELLO)["tokens"]
    assert server.ask("/detokenize", model="chat", tokens=tokens)["prompt"] == "Q: Hello"
    described = server.http.get("/v1/models/chat").json()
    assert (described["context_length"], described["created"]) == (300, 1_700_000_000)


def test_the_templates_end_of_turn_and_the_models_stop_strings_end_a_reply(server):
    def reply(favourite, **body):
        [token] = server.ask("/tokenize", model="tuned", prompt=favourite)["tokens"]
        body |= {"model": "tuned", "messages": HELLO, "max_tokens": 5, "logit_bias": {token: 100}}
        [choice] = server.ask("/v1/chat/completions", **body)["choices"]
        return choice["message"]["content"], choice["finish_reason"]

    assert reply("<|im_end|>") == reply("2") == ("", "stop")
    number = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "integer"}}}
    digits, reason = reply("<|im_end|>", response_format=number, stop="x")
    assert (len(digits.lstrip("- ")), reason) == (1, "stop")


def test_an_embedding_models_settings_apply(server):
    assert (embed(server, "a", input_type="query") == embed(server, "find: a")).all()
    assert "length is 16 tokens" in server.post("/v1/embeddings", input="word " * 20).text


def test_any_name_goes_to_the_stand_in_of_the_right_kind(tmp_path, tiny_folder, bert_folder):
    aliases = ("--alias", "*=tiny", "--alias", "*=bert")
    with Server(tmp_path, bert_folder, tiny_folder, *aliases, "--threads", 1) as server:
        assert (
            server.ask("/v1/completions", model="o3", prompt="a", max_tokens=1)["model"] == "tiny"
        )
        assert server.ask("/v1/embeddings", model="text-embedding-3", input="a")["model"] == "bert"
        assert server.post("/v1/embeddings", model="tiny", input="a").status_code == 400
        assert server.post("/v1/rerank", model="x", query="a", documents=["a"]).status_code == 404
        assert names(server) == {"tiny", "bert"}


def test_models_filed_by_publisher_are_found_and_equal_names_kept_apart(
    tmp_path, tiny_folder, gguf_file
):
    ggufs = ("a.gguf", "one/only/q.gguf", "one/many/b-Q4_0.gguf", "one/many/b-Q8_0.gguf")
    places = dict.fromkeys(ggufs, gguf_file) | dict.fromkeys(("one/llm", "two/llm"), tiny_folder)
    for place, model in (places | {"one/many/mmproj.gguf": gguf_file}).items():
        (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / place).symlink_to(model)
    found = {source.id for source in list_folder(tmp_path).values()}
    assert found == {"a", "only", "b-Q4_0", "b-Q8_0", "llm", "two/llm/"}


def test_a_name_that_is_not_utf8_is_made_fit_for_json(tmp_path, tiny_folder):
    (tmp_path / os.fsdecode(b"caf\xe9")).symlink_to(tiny_folder)
    [(name, source)] = list_folder(tmp_path).items()
    assert name == source.id == "caf\ufffd"


def test_a_name_that_the_console_cannot_show_is_listed_escaped(tmp_path, tiny_folder, hub):
    (tmp_path / "modèle").symlink_to(tiny_folder)
    environment = hub.environment | {"PYTHONIOENCODING": "ascii"}
    assert (
        "mod\\xe8le" in run_stoker("list", "--models-dir", ".", cwd=tmp_path, **environment).stdout
    )


def test_the_list_tells_what_would_run_and_why_the_rest_would_not(hub, tmp_path):
    for name in ("granite4", "mixtral", "gemma4-moe"):
        write_tiny_model(tmp_path / name, CASES[name][0], **CASES[name][1])
        write_byte_tokenizer(tmp_path / name)
    for name, changes in {
        "quantised": {"quantization_config": {"quant_method": "awq"}},
        "unknown": {"model_type": "homemade"},
        "mismatched": {"num_local_experts": 7},
    }.items():
        shutil.copytree(tmp_path / "mixtral", tmp_path / name)
        amend_json(tmp_path / name / "config.json", **changes)
    (tmp_path / "stoker.toml").write_text("[models.gemma4-moe]\ncontext = 4096")

    def listed(**settings):
        done = run_stoker("list", "--models-dir", ".", cwd=tmp_path, **hub.environment | settings)
        rows = dict(re.findall(r"^(\S+) +generation .* (\S+) +folder", done.stdout, re.MULTILINE))
        return rows, dict(re.findall(r"^Cannot serve (\S+): (.*)", done.stdout, re.MULTILINE))

    rows, reasons = listed()
    assert rows == {"granite4": "native", "mixtral": "native"}
    causes = {
        "quantised": "awq",
        "unknown": "homemade",
        "mismatched": "shape",
        "gemma4-moe": "4096",
    }
    assert {name: cause for name, cause in causes.items() if cause in reasons[name]} == causes
    assert "--memory" in listed(STOKER_MEMORY="200MB")[1]["granite4"]
