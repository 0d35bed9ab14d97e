"""Whatever one folder holds, it is served or gets a reason, and its neighbour is served."""

import json
import os
import shutil
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.catalog.listing import list_folder
from stoker.core.errors import ModelError
from stoker.core.models import ModelSource
from stoker.formats.generation_config import GenerationConfig
from stoker.formats.model_config import DecoderConfig, ModelConfig
from stoker.formats.tokenizer_config import TokenizerConfig
from stoker.tokenizer import load_tokenizer
from tests.support.exported import write_tiny_exported
from tests.support.listing import preferred_backend
from tests.support.models import write_tiny_model

KEYS = {
    "config.json": [*ModelConfig.model_fields, *DecoderConfig.model_fields],
    "generation_config.json": [*GenerationConfig.model_fields],
    "tokenizer_config.json": [*TokenizerConfig.model_fields, "eos_token", "model_max_length"],
    "special_tokens_map.json": ["eos_token", "additional_special_tokens"],
    "added_tokens.json": ["<a>", "\ud83e"],
    "chat_template.json": ["chat_template"],
    "tokenizer.json": ["model", "added_tokens", "decoder"],
    "model.safetensors.index.json": ["weight_map"],
    "modules.json": ["type"],
}
WORDS = ["", "a", "1", "\0", "\ud83e", "../a", "BertModel", "yarn", "x.Pooling"]
INNER_KEYS = ["1", "content", "type", "path", "factor", "name", "full_attention"]
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 0, 1, 2.5, 10**30, float("nan"), *WORDS]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(INNER_KEYS), inner),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    home = tmp_path_factory.mktemp("listing")
    write_tiny_exported(home / "sound")
    for path in (home / "sound").glob("openvino_model.*"):
        path.unlink()
    write_tiny_model(home / "sound", "llama")
    return home


def fresh_copy(models):
    shutil.rmtree(models / "odd", ignore_errors=True)
    return shutil.copytree(models / "sound", models / "odd")


def listed(models):
    listing = list_folder(models)
    assert isinstance(listing["sound"], ModelSource)
    return listing["odd"]


@settings(max_examples=300)
@given(st.sampled_from(list(KEYS)), VALUES, st.data())
def test_any_value_under_any_key_is_taken_or_explained(models, name, value, data):
    path = fresh_copy(models) / name
    if "index" in name:
        path.with_name("model.safetensors").unlink()
    if key := data.draw(st.sampled_from([*KEYS[name], None])):
        value = (json.loads(path.read_text()) if path.exists() else {}) | {key: value}
    path.write_text(json.dumps(value))
    found = listed(models)
    if isinstance(found, ModelError):
        assert "--log-level" not in str(found)  # That is the last resort, which names no key.
        assert str(path.parent).encode() in str(found).encode()
        return
    assert found.context is None or found.context > 0
    assert preferred_backend(found)
    with suppress(ModelError):
        load_tokenizer(found)


def nested(path):
    path.write_text("[" * 100_000 + "]" * 100_000)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (os.mkfifo, "should be a file"),
        (os.mkdir, "should be a file"),
        (lambda path: path.symlink_to("../../blobs/0a"), "is a link to ../../blobs/0a"),
        (lambda path: path.symlink_to(path), "cannot be read"),
        (lambda path: path.write_bytes(b'{"a": "\xff"}'), "not UTF-8"),
        (nested, "not valid JSON"),
    ],
)
def test_a_config_that_is_no_json_file_is_explained(models, make, reason):
    path = fresh_copy(models) / "config.json"
    path.unlink()
    make(path)
    assert reason in str(listed(models))


def test_a_fault_that_nobody_foresaw_stays_with_its_folder(models, monkeypatch):
    def task_of(folder, config):
        return {"sound": "generation"}[folder.name]

    fresh_copy(models)
    monkeypatch.setattr("stoker.catalog.folders.task_of", task_of)
    assert "KeyError('odd')" in str(listed(models))
