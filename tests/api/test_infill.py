"""Code completion on a real server. Its model talks nonsense, so a grammar dictates the replies."""

import pytest

from tests.support.coders import write_coder_tokenizer
from tests.support.models import write_tiny_model
from tests.support.server import Server

CODE = "x = 1\n    y = 2\n  z = 3\n"
GAP = {"input_prefix": "def f():\n", "prompt": "    ", "input_suffix": "\nf()\n"}
SHOWN_BY_VIM = [
    *(
        f"timings/{phase}_{unit}"
        for phase in ("prompt", "predicted")
        for unit in ("n", "ms", "per_token_ms", "per_second")
    ),
    *("content", "tokens_cached"),
]


@pytest.fixture(scope="module")
def coder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coder")
    write_tiny_model(folder / "coder", "llama", eos_token_id=256)
    write_coder_tokenizer(folder / "coder")
    with Server(folder, folder / "coder") as server:
        yield server


def test_both_routes_ask_what_a_prompt_written_by_hand_asks(coder):
    def complete(**fields):
        reply = coder.ask("/v1/completions", seed=1, max_tokens=8, **fields)
        return reply["choices"][0]["text"], reply["usage"]["prompt_tokens"]

    expected = complete(prompt="<|fim_prefix|>def f():\n    <|fim_suffix|>\nf()\n<|fim_middle|>")
    assert expected[0]
    assert complete(prompt="def f():\n    ", suffix="\nf()\n") == expected
    reply = coder.ask("/infill", **GAP, seed=1, n_predict=8)
    assert (reply["content"], reply["tokens_evaluated"]) == expected


@pytest.mark.parametrize(
    ("fields", "content", "stop_type", "word"),
    [
        ({}, CODE, "eos", ""),
        ({"stop": ["y ="]}, "x = 1\n    ", "word", "y ="),
        ({"n_predict": 3}, "x =", "limit", ""),
        ({"n_indent": 4}, "x = 1\n    y = 2\n  ", "limit", ""),
        ({"n_indent": 4, "stop": ["\n  z = 4"]}, "x = 1\n    y = 2\n  ", "limit", ""),
        ({"t_max_predict_ms": 1e-6}, "x = 1\n", "limit", ""),
        ({"t_max_predict_ms": 600_000, "n_indent": 2}, CODE, "eos", ""),
    ],
    ids=str,
)
def test_how_a_reply_ends_whole_and_streamed(coder, fields, content, stop_type, word):
    body = GAP | fields | {"guided_choice": [CODE]}
    whole, (*parts, last) = coder.ask("/infill", **body), coder.events("/infill", **body)
    assert whole["content"] == "".join(part["content"] for part in [*parts, last]) == content
    assert not any(part["stop"] for part in parts)
    for reply in (whole, last):
        assert (reply["stop"], reply["stop_type"], reply["stopping_word"]) == (
            True,
            stop_type,
            word,
        )
        assert reply["has_new_line"] == ("\n" in content)


def test_a_marker_ends_the_reply_unseen(coder):
    reply = coder.ask("/infill", **GAP, logit_bias={260: 100}, n_predict=5)
    assert (reply["content"], reply["stop_type"], reply["tokens_predicted"]) == ("", "eos", 1)


def test_llama_vim_warms_the_cache_and_then_asks(coder):
    shared = {
        "model": "",
        "id_slot": 0,
        "cache_prompt": True,
        "t_max_prompt_ms": 500,
        "input_extra": [{"text": "import os\n" * 20, "time": [1, 2], "filename": "a.py"}],
    }
    empty = dict.fromkeys(GAP, "")
    warming = {"n_predict": 0, "samplers": [], "t_max_predict_ms": 1, "response_fields": [""]}
    assert coder.ask("/infill", **shared, **empty, **warming) == {}
    asking = {"n_predict": 4, "n_indent": 4, "stop": [], "top_k": 40, "top_p": 0.9}
    response = coder.post(
        "/infill",
        **shared,
        **GAP,
        **asking,
        samplers=["top_k", "top_p", "infill"],
        response_fields=[*SHOWN_BY_VIM, "truncated"],
    )
    assert list(response.json()) == SHOWN_BY_VIM
    assert response.json()["timings/prompt_n"] == len("".join(GAP.values())) + 2
    assert set(response.headers["stoker-ignored"].split(", ")) == {
        *("id_slot", "cache_prompt", "t_max_prompt_ms", "samplers", "input_extra.time")
    }


def test_the_reply_shows_the_samplers_in_use(coder):
    reply = coder.ask("/infill", **GAP, n_predict=4, repeat_penalty=1.1, dry_multiplier=0.8)
    settings = reply["generation_settings"]
    assert (settings["repeat_penalty"], settings["dry_multiplier"]) == (1.1, 0.8)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input_suffix": None}, "input_suffix"),
        ({"input_extra": [{"filename": "a.py"}]}, "input_extra[0].text"),
        ({"n_indent": -1}, "n_indent"),
        ({"n_cmpl": 2}, "n_cmpl"),
    ],
)
def test_a_bad_body_is_refused_by_name(coder, fields, param):
    response = coder.post("/infill", **GAP | fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_a_model_without_the_tokens_refuses_a_suffix(tiny):
    for response in (
        tiny.post("/infill", **GAP, stream=True),
        tiny.post("/v1/completions", prompt="a", suffix="b"),
    ):
        assert response.status_code == 400
        assert "suffix needs fill-in-the-middle tokens" in response.json()["error"]["message"]
    tiny.ask("/v1/completions", prompt="a", suffix="", max_tokens=1)
