"""Recognising adapters, finding their bases, and refusing what is not implemented."""

import shutil
from functools import partial

import numpy as np
import pytest

from stoker.catalog import find_model
from stoker.cli.models import list_models
from stoker.cli.pool import create_pool
from stoker.cli.pull import pull
from stoker.cli.settings import Settings
from stoker.core.errors import ModelError, SettingsError
from stoker.tokenizer import load_tokenizer
from stoker.tokenizer.adapter import adapt
from tests.models.test_ollama import add_manifest
from tests.runtime.fakes import SkippingLoop
from tests.support.adapters import QUERIES, factors, write_adapter, write_gguf_adapter
from tests.support.encoders import amend_json
from tests.support.hub import commit_of
from tests.support.models import write_byte_tokenizer, write_tiny_model

VECTOR = np.zeros(64, np.float32)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bases") / "base"
    write_tiny_model(folder, "llama")
    write_byte_tokenizer(folder)
    return folder


@pytest.fixture(autouse=True)
def _at_home(hub, base, tmp_path, monkeypatch):
    hub.stand_in(monkeypatch)
    hub.repositories["owner/base"] = base
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("STOKER_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)


def registry_of(*models, **flags):
    registry = create_pool(Settings.load(models=list(map(str, models)), **flags)).registry
    refresh(registry)
    return registry


def refresh(registry):
    loop = SkippingLoop()
    loop.run_until_complete(registry.refresh())
    loop.close()


def hosts(registry):
    return {model.source.id: model.host.source.id for model in registry.models}


@pytest.mark.parametrize(
    ("config", "phrase"),
    [
        ({"peft_type": "IA3"}, "sets peft_type to IA3"),
        ({"task_type": "SEQ_CLS"}, "sets task_type to SEQ_CLS"),
        ({"use_dora": True}, "sets use_dora.*merge_and_unload"),
        ({"lora_bias": True}, "sets lora_bias"),
        ({"target_parameters": ["experts.down_proj"]}, "sets target_parameters"),
        ({"trainable_token_indices": [0]}, "sets trainable_token_indices"),
        ({"alora_invocation_tokens": [5]}, "sets alora_invocation_tokens"),
        ({"layer_replication": [[0, 1], [0, 2]]}, "sets layer_replication"),
        ({"init_lora_weights": "pissa"}, "pissa, which changes the base's weights"),
        ({"next_years_variant": 1}, "sets next_years_variant"),
        ({"rank_pattern": {"(": 4}}, "should be a module's name or a regular expression"),
    ],
)
def test_a_setting_is_refused_by_name_before_any_weights_are_downloaded(
    hub, tmp_path, config, phrase
):
    hub.repositories["owner/lora"] = write_adapter(tmp_path / "source", "owner/base", **config)
    with pytest.raises(ModelError, match=phrase):
        registry_of("owner/lora")
    assert hub.downloads == ["adapter_config.json"]


@pytest.mark.parametrize(
    ("tensors", "phrase"),
    [
        (factors() | {"model.norm.weight": VECTOR}, r"holds model\.norm\.weight.*modules_to_save"),
        (factors() | {f"{QUERIES}.base_layer.bias": VECTOR}, r"holds .*base_layer\.bias"),
        (factors() | {f"{QUERIES}.lora_B.weight": VECTOR[:0]}, "do not fit each other"),
        (dict([factors().popitem()]), "only one of the two matrices"),
        (factors(rank=4), "has the rank 4, but adapter_config.json implies 8"),
        ({}, "holds no LoRA matrices"),
        (factors(inputs=48), r"q_proj .*\[64, 48\].*\[64, 64\].*--lora-base"),
        (factors("model.layers.7.mlp.up_proj"), r"model\.layers\.7\.mlp\.up_proj"),
    ],
)
def test_so_is_a_tensor_before_the_bases_weights_are(hub, tmp_path, tensors, phrase):
    with pytest.raises(ModelError, match=phrase):
        registry_of(write_adapter(tmp_path / "lora", "owner/base", tensors))
    assert "model.safetensors" not in hub.downloads


@pytest.mark.parametrize("backend", ["openvino", "torch"])
def test_and_another_back_end(hub, tmp_path, backend):
    with pytest.raises(ModelError, match="Only the native back end applies adapters"):
        registry_of(write_adapter(tmp_path / "lora", "owner/base"), backend=backend)
    assert "model.safetensors" not in hub.downloads


@pytest.mark.parametrize(
    ("metadata", "tensors", "phrase"),
    [
        ({"adapter.type": "control_vector"}, {}, "sets adapter.type to 'control_vector'"),
        ({"adapter.alora.invocation_tokens": [1, 2]}, {}, "sets adapter.alora.invocation_tokens"),
        ({}, {"blk.0.attn_norm.weight": VECTOR}, "attn_norm.weight, which replaces a weight"),
    ],
)
def test_what_a_gguf_adapter_holds_is_refused_by_name_too(tmp_path, metadata, tensors, phrase):
    with pytest.raises(ModelError, match=phrase):
        find_model(str(write_gguf_adapter(tmp_path / "lora.gguf", metadata, tensors)))


def test_a_gguf_adapter_finds_its_base_on_the_hub_or_in_ollamas_manifest(hub, gguf_file, tmp_path):
    base = {"general.base_model.0.repo_url": "https://huggingface.co/owner/base"}
    hub.repositories["owner/lora"] = write_gguf_adapter(tmp_path / "hub" / "a.gguf", base).parent
    store = tmp_path / "ollama"
    write_gguf_adapter(store / "blobs" / "sha256-aa", base)
    shutil.copyfile(gguf_file, store / "blobs" / "sha256-bb")
    add_manifest(store, "registry.ollama.ai/library/tuned/latest", model="bb", adapter="aa")
    assert hosts(registry_of("owner/lora"))["owner/lora"] == "owner/base"
    assert hosts(registry_of("ollama:tuned"))["ollama:tuned"] == "sha256-bb"
    add_manifest(store, "registry.ollama.ai/library/plain/latest", model="bb")
    assert hosts(registry_of("ollama:tuned"))["ollama:tuned"] == "ollama:plain:latest"


def test_a_pickle_is_not_read(tmp_path):
    folder = write_adapter(tmp_path / "lora", "owner/base")
    (folder / "adapter_model.safetensors").rename(folder / "adapter_model.bin")
    with pytest.raises(ModelError, match=r"is a pickle.*save_pretrained"):
        find_model(str(folder))


def test_one_on_the_hub_is_pulled_with_its_base_and_then_needs_no_network(hub, tmp_path, capsys):
    hub.repositories["owner/lora"] = write_adapter(tmp_path / "source", "owner/base")
    write_adapter(tmp_path / "source" / "checkpoint-10", "owner/base")
    pull(["owner/lora"])
    assert not any("checkpoint" in name for name in hub.downloads)
    hub.requests.clear()
    assert hosts(registry_of("owner/lora")) == {
        "owner/lora": "owner/base",
        "owner/base": "owner/base",
    }
    list_models()
    assert "adapter of owner/base" in capsys.readouterr().out
    assert not hub.requests


def test_a_base_is_found_by_path_by_revision_and_from_another_machines_cache(hub, base, tmp_path):
    hub.repositories["owner/base@v2"] = base
    shutil.copytree(base, tmp_path / "runs" / "beside")
    snapshot = f"/home/trainer/hub/models--owner--base/snapshots/{commit_of('main')}"
    for name, config, expected in (
        (base, {}, "base"),
        ("beside", {}, "beside"),
        ("owner/base", {"revision": "v2"}, "owner/base@v2"),
        (snapshot, {}, f"owner/base@{commit_of('main')}"),
    ):
        adapter = write_adapter(tmp_path / "runs" / "lora", name, **config)
        assert hosts(registry_of(adapter))["lora"] == expected


def test_a_base_that_is_served_under_another_name_is_not_served_twice(base, tmp_path):
    (tmp_path / "linked").symlink_to(base)
    adapters = [write_adapter(tmp_path / name, base) for name in "ab"]
    assert hosts(registry_of(*adapters, "linked")) == dict.fromkeys(("a", "b", "linked"), "linked")


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        (None, "does not say what its base is"),
        ("/content/drive/llama", "'/content/drive/llama', which is neither"),
        ("owner/gone", "base of lora cannot be used.*there is no such model"),
        ("lora", "is an adapter itself"),
    ],
)
def test_a_base_that_cannot_be_found_is_named_by_the_flag(hub, base, tmp_path, name, phrase):
    adapter = write_adapter(tmp_path / "lora", name)
    with pytest.raises(ModelError, match=f"{phrase}.*--lora-base"):
        registry_of(adapter)
    hub.requests.clear()
    assert hosts(registry_of(adapter, lora_base=str(base)))["lora"] == "base"
    assert not hub.requests


def test_one_from_the_hub_cannot_make_a_local_folder_its_base(hub, base, tmp_path):
    hub.repositories["owner/lora"] = write_adapter(tmp_path / "source", base)
    with pytest.raises(ModelError, match="--lora-base"):
        registry_of("owner/lora")


def test_a_folder_of_models_downloads_no_base_and_serves_it_once_it_is_pulled(
    hub, tmp_path, capsys
):
    write_adapter(tmp_path / "models" / "lora", "owner/base")
    registry = registry_of()
    list_models()
    for said in (registry.broken["lora"], capsys.readouterr().out):
        assert "run `stoker pull owner/base`" in said
    assert not hub.requests
    pull(["owner/base"])
    refresh(registry)
    assert hosts(registry)["lora"] == "owner/base"


def test_settings_that_would_have_no_effect_are_refused(base, tmp_path):
    adapter = write_adapter(tmp_path / "lora", base)
    with pytest.raises(SettingsError, match="--lora-base is for LoRA adapters"):
        registry_of(base, lora_base=str(base))
    with pytest.raises(SettingsError, match=r"--draft: .* is an adapter"):
        registry_of(base, draft=str(adapter))
    [_, host] = registry_of(adapter, draft="owner/base").models
    assert host.config.draft.id == "owner/base"
    (tmp_path / "stoker.toml").write_text("[models.lora]\ncontext = 100")
    with pytest.raises(SettingsError, match=r"context of lora .*Set it for its base, base\."):
        registry_of(adapter)


@pytest.fixture
def adapted(base, tmp_path):
    folder = write_adapter(tmp_path / "lora", base)
    return folder, partial(adapt, folder, *load_tokenizer(find_model(str(base))))


def test_its_own_template_end_token_and_defaults_are_used(adapted):
    folder, read = adapted
    tokenizer, before = read()
    (folder / "chat_template.jinja").write_text("own")
    amend_json(folder / "tokenizer_config.json", eos_token="$")
    amend_json(folder / "generation_config.json", temperature=0.25)
    _, card = read()
    assert (card.templates, card.sampling.temperature) == ({"default": "own"}, 0.25)
    assert card.end_tokens == before.end_tokens | {*tokenizer.encode("$", controls=True)}


def test_its_own_tokenizer_is_used_if_its_ids_are_the_bases(adapted):
    folder, read = adapted
    write_byte_tokenizer(folder)
    amend_json(folder / "tokenizer.json", normalizer={"type": "Lowercase"})
    tokenizer, _ = read()
    assert tokenizer.encode("A", controls=True) == tokenizer.encode("a", controls=True)
    assert read()[0] is tokenizer  # Adapters share one that is alike.
    amend_json(folder / "tokenizer_config.json", added_tokens_decoder={"256": {"content": "<new>"}})
    for _ in ("with a vocabulary", "without"):
        with pytest.raises(
            ModelError, match="'<new>' at the id 256, where its base's has no token"
        ):
            read()
        (folder / "tokenizer.json").unlink(missing_ok=True)
    (folder / "tokenizer.model").touch()
    with pytest.raises(ModelError, match=r"does not read tokenizer\.model"):
        read()
