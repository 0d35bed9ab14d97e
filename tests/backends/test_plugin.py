"""Plug-ins written with NumPy alone: sound ones, and ones with the usual mistakes."""

import json
import re
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from stoker.backends.plugin import load_plugin
from stoker.core.errors import ModelError
from stoker.plugin import Stateful, Stateless
from tests.support.contract import BackendContract, alone, feed, load_options, random_tokens
from tests.support.plugins import write_distribution

EMBEDDING = np.random.default_rng(0).normal(size=(256, 16))
TOKENS = random_tokens(40, seed=0)


def recurrent(tokens, state, rows):
    hidden = np.zeros(16) if state is None else state
    logits = []
    for token in tokens:
        hidden *= 0.9  # In place, as a plug-in may.
        hidden += EMBEDDING[token]
        logits.append(EMBEDDING @ hidden / 8)
    return np.stack(logits), hidden


def whole(tokens, rows):
    return recurrent(tokens, None, rows)[0]


def install(folder, monkeypatch, load):
    """Returns a function that loads the model in `folder` through the plug-in `load`."""
    module = types.ModuleType("homemade")
    module.load, module.__file__ = load, str(folder / "site" / "homemade.py")
    monkeypatch.setitem(sys.modules, "homemade", module)
    write_distribution(folder / "site", "homemade", {"mine": "homemade:load"})
    monkeypatch.syspath_prepend(folder / "site")
    (folder / "config.json").write_text(json.dumps({"stoker_plugin": "mine"}))
    return lambda **options: load_plugin(folder, load_options(folder, threads=1, **options))


@pytest.fixture
def serve(tmp_path, monkeypatch):
    return lambda model: install(tmp_path, monkeypatch, lambda *_: model)()


class TestContract(BackendContract):
    @pytest.fixture(
        scope="class",
        params=[Stateful(recurrent, context=512), Stateless(whole, context=512)],
        ids=["stateful", "stateless"],
    )
    @classmethod
    def load(cls, request, tmp_path_factory):
        with pytest.MonkeyPatch.context() as monkeypatch:
            yield install(tmp_path_factory.mktemp("plugin"), monkeypatch, lambda *_: request.param)


def test_it_is_given_the_folder_and_the_device(tmp_path, monkeypatch):
    calls = []

    def load(*arguments):
        calls.append(arguments)
        return Stateless(whole, context=512)

    load_model = install(tmp_path, monkeypatch, load)
    assert load_model().limits.context == 512
    assert load_model(device="cuda:1", context=100).limits.context == 100
    assert calls == [(tmp_path, "cpu"), (tmp_path, "cuda:1")]


def test_it_may_return_only_the_wanted_rows_and_rule_tokens_out(serve):
    def step(tokens, state, rows):
        logits, state = recurrent(tokens, state, rows)
        logits[:, 0] = -np.inf
        return logits[-rows:], state

    backend = serve(Stateful(step, context=512))
    assert backend.fingerprint
    expected = step(TOKENS, None, len(TOKENS))[0]
    np.testing.assert_allclose(feed(backend, backend.create(), TOKENS, 7), expected, atol=1e-5)


def test_one_that_restarts_at_each_chunk_is_given_single_tokens(serve, caplog):
    def step(tokens, state, rows):
        return recurrent(tokens, state if len(tokens) == 1 else None, rows)

    backend = serve(Stateful(step, context=512))
    assert "one at a time" in caplog.text
    assert not backend.limits.max_draft_tokens
    logits = feed(backend, backend.create(), TOKENS, 7)
    np.testing.assert_allclose(logits, whole(TOKENS, 0), atol=1e-5)


def test_state_that_is_not_numbers_works_but_is_not_saved(serve):
    def step(tokens, state, rows):
        text = (state or "") + "".join(map(chr, tokens))
        return whole(list(map(ord, text)), rows), text

    backend = serve(Stateful(step, context=512))
    assert backend.fingerprint is None
    np.testing.assert_allclose(alone(backend, TOKENS), whole(TOKENS, 0), atol=1e-5)


def test_saved_state_is_disowned_when_code_or_weights_change(tmp_path, monkeypatch):
    load = install(tmp_path, monkeypatch, lambda *_: Stateful(recurrent, context=512))
    fingerprints = [load().fingerprint]
    for name in ("site/homemade.py", "weights"):
        (tmp_path / name).write_text("edited")
        fingerprints.append(load().fingerprint)
    assert len(set(fingerprints)) == 3


def keeping_state_to_itself():
    kept = {}

    def step(tokens, state, rows):
        logits, kept["state"] = recurrent(tokens, state and kept["state"], rows)
        return logits, True

    return Stateful(step, context=512)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (whole, "returned a function. It must return a stoker.plugin.Stateful"),
        (Stateless(whole, context=None), "context is None"),
        (Stateless(lambda *both: whole(*both)[None], context=512), "no batch dimension"),
        (Stateless(lambda *both: whole(*both)[-1:], context=512), "at least the 12 rows"),
        (Stateless(lambda *both: whole(*both) * np.nan, context=512), "NaN"),
        (Stateless(lambda *both: whole(*both) * len(both[0]), context=512), "causal"),
        (Stateless(lambda tokens: tokens, context=512), r"'mine' \(homemade:load\).*TypeError"),
        (Stateful(lambda tokens, *_: whole(tokens, 0), context=512), "must return a pair"),
        (keeping_state_to_itself(), "must be in the state that it returns"),
    ],
)
def test_a_mistake_is_explained_at_loading(serve, model, message):
    with pytest.raises(ModelError, match=message):
        serve(model)


def test_the_name_must_find_exactly_one_plugin(tmp_path, monkeypatch):
    load = install(tmp_path, monkeypatch, None)
    write_distribution(tmp_path / "more", "rival", {"mine": "rival:load"})
    monkeypatch.syspath_prepend(tmp_path / "more")
    with pytest.raises(ModelError, match=r"Several packages.*homemade:load, rival:load"):
        load()
    (tmp_path / "config.json").write_text(json.dumps({"stoker_plugin": "os:system"}))
    with pytest.raises(ModelError, match=r"'os:system', which is not installed.*Installed: .*mine"):
        load()


def test_the_manuals_first_plugin_runs_without_pytorch(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text()
    (tmp_path / "bigram.py").write_text(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[0])
    write_distribution(tmp_path, "bigram", {"bigram": "bigram:load"})
    (tmp_path / "config.json").write_text(json.dumps({"stoker_plugin": "bigram"}))
    np.save(tmp_path / "logits.npy", np.roll(np.eye(8), 1, axis=1))
    code = """
import pathlib, sys
from stoker.backends.plugin import load_plugin
from stoker.core.backend import Chunk
from stoker.core.models import LoadOptions

backend = load_plugin(pathlib.Path(), LoadOptions(pathlib.Path(), 1, 2**32))
print(backend.forward([Chunk(backend.create(), [1, 5, 2], 2)]).argmax(-1), "torch" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output == "[6 3] False\n"
