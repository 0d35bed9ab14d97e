"""--draft, on a real server."""

import pytest

from stoker.cli.pool import create_pool
from stoker.cli.settings import Settings
from stoker.core.errors import SettingsError
from tests.support.encoders import write_tiny_encoder
from tests.support.gguf import write_tiny_gguf
from tests.support.models import write_byte_tokenizer, write_tiny_model
from tests.support.server import Server, run_stoker


def test_drafts_are_accepted_and_change_no_token(tmp_path, tiny, tiny_folder):
    """The model drafts for itself. That is too slow to pay, but it is tried before it is timed."""
    with Server(tmp_path, tiny_folder, "--draft", tiny_folder) as server:
        accepted = []
        for sampling in ({"temperature": 0}, {"seed": 1}):
            drafted, plain = (
                each.ask("/v1/completions", prompt="Why?", max_tokens=8, **sampling)
                for each in (server, tiny)
            )
            assert drafted["choices"] == plain["choices"]
            accepted.append([each["timings"]["accepted_tokens"] for each in (drafted, plain)])
        assert accepted[0][0] > accepted[0][1]
        [model] = server.http.get("/").json()["models"]
        assert f"Draft       {model['id']}" in server.log


def other_tokenizer(folder):
    write_tiny_model(folder, "llama")
    write_byte_tokenizer(folder)
    return folder


def recurrent(folder):
    write_tiny_gguf(folder / "mamba.gguf", "mamba")
    return folder / "mamba.gguf"


@pytest.mark.parametrize(
    ("write", "cause"), [(other_tokenizer, "another tokenizer"), (recurrent, "full attention")]
)
def test_a_model_that_cannot_draft_stops_the_start(tmp_path, tiny_folder, write, cause):
    arguments = ("--draft", write(tmp_path), "--port", 0, "--cache-dir", tmp_path / "cache")
    result = run_stoker("serve", tiny_folder, *arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert cause in result.stderr.splitlines()[-1]


def test_settings_that_would_have_no_effect_are_refused(tmp_path, tiny_folder):
    model, encoder = str(tiny_folder), str(write_tiny_encoder(tmp_path / "encoder"))
    for cause, flags in {
        "with --no-drafting": {"models": [model], "draft": model, "drafting": False},
        "not a language model": {"models": [model], "draft": encoder},
        "none is": {"models": [encoder], "draft": model},
        "--draft: .*missing": {"models": [model], "draft": str(tmp_path / "missing")},
    }.items():
        with pytest.raises(SettingsError, match=cause):
            create_pool(Settings.load(**flags))
