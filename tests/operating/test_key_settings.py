"""A key setting that is present and unclear stops the start."""

import os

import pytest

from stoker.cli.access import read_keys
from stoker.cli.settings import Settings
from stoker.core.errors import SettingsError
from tests.support.server import run_stoker


@pytest.fixture(autouse=True)
def clean_slate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in os.environ:
        if name.startswith("STOKER_"):
            monkeypatch.delenv(name)


def keys(**flags):
    return read_keys(Settings.load(**flags), loopback=True)


def refusal(**flags):
    with pytest.raises(SettingsError) as error:
        keys(**flags)
    assert "3f9a" not in str(error.value)
    return str(error.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("alice,3f9a", "line 1: write one key on a line"),
        ("3f9a\nbob\t3f9b", "line 2: a key must be ASCII text with no spaces"),
        ("API_KEY\n3f9a", "line 1: write one key"),
        ("[keys]\n3f9a", "line 1: write one key"),
        ("alice:\n  3f9a", "line 1: write one key"),
        ("---\n3f9a", "line 1: a key must have a letter"),
        ('[\n"3f9a"\n]', "line 1: a key must have a letter"),
        ('"3f9a"', "line 1: a key is in quotes"),
        ("${KEY}", "not filled in"),
    ],
)
def test_a_line_of_the_key_file_is_one_key(tmp_path, text, words):
    (tmp_path / "keys").write_text(text)
    assert words in refusal(api_key_file="keys", open_access=True)


def test_keys_may_hold_punctuation_and_be_followed_by_a_comment(tmp_path):
    (tmp_path / "keys").write_text("sk-a/b+c==\t# Alice, in sales\n$3cr:et#1\n")
    known = keys(api_key_file="keys")
    assert [known.identify(key).number for key in ("sk-a/b+c==", "$3cr:et#1")] == [1, 2]


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("STOKER_API_KEY", "", "STOKER_API_KEY is empty"),
        ("STOKER_API_KEY", " , ", "not empty"),
        ("STOKER_API_KEY_FILE", "", "STOKER_API_KEY_FILE is empty"),
        ("STOKER_API_KEYS", "3f9a", "STOKER_API_KEYS is not a setting"),
        ("STOKER_API_KY", "3f9a", "STOKER_API_KY is not a setting"),
        ("STOKER_AUTH_TOKEN", "3f9a", "STOKER_AUTH_TOKEN is not a setting"),
        ("STOKER_APIKEY", "3f9a", "STOKER_APIKEY is not a setting"),
    ],
)
def test_a_variable_that_gives_no_key_needs_open_access(monkeypatch, name, value, words):
    monkeypatch.setenv(name, value)
    assert words in refusal()
    assert not keys(open_access=True)
    assert keys(api_key=["3f9a"]).identify("3f9a")


@pytest.mark.parametrize(
    "key", ["", '""', "$(API_KEY)", "%API_KEY%", "$s3_key", "<your-key>", "None"]
)
def test_a_key_that_was_never_filled_in_is_refused(key):
    assert "--api-key" in refusal(api_key=key)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('STOKER_API_KEY="3f9a', "line 1: STOKER_API_KEY cannot be read"),
        ('\n\nA="open\nSTOKER_API_KEY=3f9a\nB=shut"', "line 4: STOKER_API_KEY cannot be read"),
        ('A="open\nSTOKER_API_KEY="3f9a"', "line 2: STOKER_API_KEY cannot be read"),
        ("STOKER_API_KEY: 3f9a", "cannot be read"),
        ("set STOKER_API_KEY=3f9a", "cannot be read"),
        ("$env:STOKER_API_KEY = '3f9a'", "cannot be read"),
        ("PORT=80STOKER_API_KEY=3f9a", "cannot be read"),
        ("STOKER_PORT='80", "STOKER_PORT cannot be read"),
        ('STOKER-API-KEY="3f9a"', "cannot be read"),
        ("STOKER_API_KEY=sk-${UNSET_SECRET}", "uses UNSET_SECRET, which is not set"),
        ("STOKER_API_KEY", "is empty"),
        ("STOKER_API_KEY=${STOKER_TEST_UNSET}", "is empty"),
        ("STOKER_API_KEY=3f9a\nSTOKER_API_KEY=", "is empty"),
        ("A=1\n" + "\0".join("STOKER_API_KEY=3f9a"), "not UTF-8"),
    ],
)
def test_a_setting_in_the_env_file_is_never_skipped(tmp_path, text, words):
    (tmp_path / ".env").write_text(text)
    assert words in refusal()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_other_programs_lines_in_the_env_file_do_no_harm(tmp_path, monkeypatch, encoding):
    lines = (
        "not ours at all",
        "# STOKER_PORT='1",
        "PROJECT=stoker_prod",
        "MY_STOKER_PORT=1",
        'RUN="docker run -e STOKER_PORT=9000 image"',
        "SECRET=3f9a",
        'export stoker_api_key = "${SECRET}" # Was STOKER_KEY=old',
        "OPENAI_API_KEY=${STOKER_API_KEY}",
    )
    (tmp_path / ".env").write_text("\n".join(lines), encoding, newline="\r\n")
    monkeypatch.setenv("STOKER_API_KEY", "")
    assert keys().identify("3f9a")


def test_the_server_and_the_gateway_say_so_and_stop(tmp_path):
    for command in (("serve", "model"), ("gateway", "http://127.0.0.1:1")):
        result = run_stoker(*command, "--port", 0, cwd=tmp_path, STOKER_API_KEY="")
        assert result.returncode == 1
        assert "STOKER_API_KEY is empty" in result.stderr
