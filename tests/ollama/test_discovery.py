"""Which model a name means, and what the registry makes of a store as it changes."""

import asyncio
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

from stoker.cli.discovery import Discovery
from stoker.cli.pool import create_pool
from stoker.cli.settings import Settings
from stoker.core.errors import SettingsError
from stoker.core.names import meant, only_quantisation
from stoker.formats.files import fingerprint_files
from tests.support.adapters import write_gguf_adapter
from tests.support.ollama_store import create
from tests.support.server import run_stoker

SERVED = ["small", "a/b", "ollama:small:latest", "ollama:c/d:v2", "ollama:hf.co/e/f:Q4", "g/h:Q8"]


@pytest.mark.parametrize(
    ("name", "model"),
    [
        *[("small", "small"), ("SMALL", "small"), ("small:latest", "ollama:small:latest")],
        *[("ollama:Small", "ollama:small:latest"), ("hf.co/a/b", "a/b"), ("c/d:V2", SERVED[3])],
        *[("e/f:q4", SERVED[4]), ("hf.co/e/f", SERVED[4]), ("hf.co/g/h:latest", "g/h:Q8")],
        *[(name, None) for name in ("ollama:a/b", "hf.co/c/d:v2", "c/d", "ollama:g/h", "")],
    ],
)
def test_a_name_never_means_a_model_from_another_place(name, model):
    assert (meant(name, SERVED) or only_quantisation(name, SERVED)) == model


@pytest.fixture
def store(machine, tmp_path):
    return tmp_path / "ollama"


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


def registry_of(config=""):
    Path("stoker.toml").write_text(config)
    return create_pool(Settings.load(all_models=True)).registry


@pytest.mark.parametrize("section", ["small", "ollama:small"])
def test_a_section_is_for_one_of_two_namesakes(store, weights, tmp_path, run, section):
    create(store, "small", weights)
    (tmp_path / "models").mkdir()
    shutil.copy(weights, tmp_path / "models")
    registry = registry_of(f'[models."{section}"]\nsystem = "Mine."')
    model = run(registry.find(section))
    assert len(registry.models) == 2
    assert [each for each in registry.models if each.config.defaults.system] == [model]


def test_a_plainer_sibling_does_not_displace_the_model_that_has_the_worker(store, weights, run):
    create(store, "mario", weights, system="Be Mario.")
    registry = registry_of()
    mario = run(registry.find("mario"))
    create(store, "base", weights)
    assert run(registry.find("base")).host is mario is run(registry.find("mario"))


def test_a_preset_may_not_have_a_models_name(store, weights, run):
    config = '[presets.later]\nmodel = "later"'
    registry = registry_of(config)
    create(store, "later", weights)
    run(registry.refresh())
    assert "Rename the preset" in registry.broken["later"]
    with pytest.raises(SettingsError, match="has the name of ollama:later:latest"):
        registry_of(config)


def test_those_who_ask_together_share_a_survey(store, run):
    async def ask_together(registry):
        await asyncio.gather(*(registry.refresh() for _ in range(20)))

    with mock.patch.object(Discovery, "everything", return_value={}) as survey:
        run(ask_together(registry_of()))
    assert survey.call_count == 2  # The first had begun before the others asked.


def test_show_fetches_no_draft_model(store, weights, hub, machine, tmp_path):
    create(store, "small", weights)
    (tmp_path / "stoker.toml").write_text('[models.small]\ndraft = "team/draft"')
    assert "llama" in run_stoker("show", "small", cwd=tmp_path, **machine).stdout
    assert not hub.requests


def test_an_adapter_has_its_own_modelfile_and_not_its_bases(store, weights, tmp_path, run):
    create(store, "aaa", weights, system="Be terse.", params={"num_predict": 3, "seed": 7})
    create(store, "tuned", weights, adapter=write_gguf_adapter(tmp_path / "lora.gguf", {}))
    tuned = run(registry_of().find("tuned"))
    card = run(tuned.processor()).card
    assert tuned.host.source.id == "ollama:aaa:latest"
    assert (card.system, card.max_tokens, card.sampling.seed) == ("", None, None)


def test_a_blob_that_ollama_touches_is_the_same_model(store, weights, run):
    create(store, "small", weights)
    registry = registry_of()
    model = run(registry.find("small"))
    before = fingerprint_files([model.source.path])
    os.utime(model.source.path, (1, 1))
    assert run(registry.find("small")) is model
    assert fingerprint_files([model.source.path]) == before
