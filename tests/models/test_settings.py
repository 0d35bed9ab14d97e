"""stoker.toml and the flags that name models, checked before anything is loaded."""

import pytest

from stoker.cli.model_settings import read_config
from stoker.cli.pool import create_pool
from stoker.cli.settings import Settings
from stoker.core.errors import SettingsError, StokerError
from tests.support.server import run_stoker

SOUND = '[models."Qwen2.5-é"]\ncontext = 4096\ntemperature = 0.2\nowner = "Zoë"\ndevice = 0\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding, newline):
    (tmp_path / "stoker.toml").write_text(SOUND, encoding, newline=newline)
    own = read_config(tmp_path / "stoker.toml").models["Qwen2.5-é"]
    assert (own.context, own.owner, own.device) == (4096, "Zoë", "0")
    assert own.sampling() == {"temperature": 0.2}


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (
            "[models.a]\ntemprature = 1",
            "temprature of a is not a setting. Did you mean temperature",
        ),
        ("[models.a]\nzzz = 1", "zzz of a is not a setting. There are backend, "),
        ("[models.a]\ntop_p = 2", "top_p of a: .* less than or equal to 1, not 2"),
        ("[models.a]\ncontext = '8k'", "context of a: .* not '8k'"),
        ("[models.a]\ncontext = true", "context of a: .* not True"),
        ("[models.a]\nmax_tokens = true", "max_tokens of a: .* not True"),
        ("[models.a]\nbackend = 'vllm'", "backend of a: .*'openvino'"),
        ("[models.a]\ntemplate = 'gone.jinja'", "template of a: .*gone.jinja cannot be read"),
        ("[models.a]\ntemplate = '{{ messages }}'", "template of a: .*path of a file"),
        ("[models.a]\n[models.a.promts]\nquery = 'q'", "promts of a .* Did you mean prompts"),
        ("[models.Qwen2.5]\ncontext = 9", r'needs quotes, as in \[models."Qwen2.5"\]'),
        ("[models.owner/name]\ncontext = 9", "line 1.* in quotes"),
        ("[models.a]\ncontext =\u00a09", "line 2.*no-break spaces"),
        ("[models.a]\nnum_ctx = 9", "num_ctx of a is not a setting. Did you mean context"),
        ("[presets.a]\nsystem = 'b'", "the preset a needs the model"),
        ("[presets.a]\nFROM = 'b'", "FROM of a is not a setting. Did you mean model"),
        ("[presets.a]\nmodel = 'b'\ncontext = 9", "context of a cannot be set for a preset"),
        ("[presets.a]\nmodel = 'b'\nstop = 5", "stop of a: .* not 5"),
        ("context = 9", "'context' is out of place"),
        ("[model.a]\ncontext = 9", "'model' is out of place"),
        ('[models.a]\ntemplate = "C:\\Users\\t.jinja"', "line 2.*'single quotes'"),
    ],
)
def test_a_wrong_key_or_value_is_named(tmp_path, text, phrase):
    (tmp_path / "stoker.toml").write_text(text, "utf-8")
    with pytest.raises(SettingsError, match=phrase):
        read_config(tmp_path / "stoker.toml")


def test_a_wrong_file_stops_the_start_with_one_line(tmp_path, tiny_folder):
    (tmp_path / "stoker.toml").write_text("[models.tiny]\npooling = 'cls'")
    result = run_stoker("serve", tiny_folder, "--port", 0, cwd=tmp_path)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "pooling of tiny has no effect" in line


def test_settings_for_a_model_that_is_not_there_are_pointed_out(tmp_path, tiny_folder, caplog):
    (tmp_path / "own.toml").write_text("[models.tinny]\ncontext = 99")
    create_pool(Settings.load(models=[str(tiny_folder)], config=tmp_path / "own.toml"))
    assert "settings for tinny, which is not served" in caplog.text


@pytest.mark.parametrize(
    ("models", "flags", "phrase"),
    [
        (["a"], {"alias": ["gpt-4o"]}, "write ALIAS=MODEL, where MODEL is one of a"),
        (["a"], {"alias": ["x=nothing"]}, "write ALIAS=MODEL"),
        (["a", "b"], {"alias": ["a=b"]}, "a is already another model's name"),
        (["a", "b"], {"alias": ["x=a", "x=b"]}, "x is already another model's name"),
        (["a", "b"], {"alias": ["*=a", "*=b"]}, "two models of one kind"),
        (["a", "other/a"], {}, "Two models would both be called 'a'"),
        (["a", "gone.gguf"], {}, "'gone.gguf' is neither a path that exists"),
        (["./other/gone"], {}, "'./other/gone' is neither a path that exists"),
        (["models/gone"], {}, "'models/gone' is neither a path that exists"),
        (["a/model.safetensors"], {}, "Name its folder"),
        (["other"], {}, "holds no model.* --models-dir"),
        ([], {"models_dir": "gone"}, "gone is not a folder"),
        (["a"], {"config": "gone.toml"}, "gone.toml cannot be read"),
        (["a"], {"memory": "8"}, "--memory: .* unit"),
    ],
)
def test_a_wrong_name_is_explained(tmp_path, monkeypatch, tiny_folder, models, flags, phrase):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other").mkdir()
    for name in ("a", "b", "other/a"):
        (tmp_path / name).symlink_to(tiny_folder)
    with pytest.raises(StokerError, match=phrase):
        create_pool(Settings.load(models=models, **flags))
