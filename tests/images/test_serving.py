"""The official SDKs and `stoker run`, against a real server."""

import json
import re
import subprocess
from contextlib import closing
from pathlib import Path

import anthropic
import ollama
import openai
import pytest

from stoker.cli.terminal.images import split_image_paths
from stoker.core.errors import InvalidRequestError
from stoker.server.bodies import decode_json
from tests.images.host import PICTURE, ImageHost
from tests.images.parts import data_url, image, in_base64, turn
from tests.support.reference import validate_openai
from tests.support.server import STOKER, Server, clean_environment, run_stoker
from tests.support.vision import SMOLVLM, blotches, shape

CHAT = "/v1/chat/completions"
TINY = "qwen3_5"
"""Its state cannot rewind, so reuse needs checkpoints in the right places."""
RED, BLUE = shape("circle", "red"), shape("circle", "blue")
COLOUR = "What color is the circle?"


@pytest.fixture(scope="module")
def server(tmp_path_factory, folder_of, host):
    folder = tmp_path_factory.mktemp("images")
    (folder / "stoker.toml").write_text(f"[models.{TINY}]\ntemperature = 0\nmax_tokens = 6\n")
    options = ["--allowed-media-domains", host.name, "--log-content"]
    with Server(folder, folder_of(TINY), SMOLVLM, *options) as server:
        yield server


def chat(server, *messages, model=TINY, **fields):
    create = server.openai.chat.completions.create
    return create(model=model, messages=messages, temperature=0, max_tokens=6, **fields)


def answer(reply):
    message = reply.choices[0].message
    return (getattr(message, "reasoning_content", None) or "") + (message.content or "")


def test_smolvlm_tells_two_pictures_apart_and_reuses_each(server):
    def ask(picture, *more):
        return chat(
            server, turn("user", image(picture, detail="low"), COLOUR), *more, model=SMOLVLM
        )

    red, blue = ask(RED), ask(BLUE)
    assert "red" in answer(red).lower()
    assert "blue" in answer(blue).lower()
    assert blue.usage.prompt_tokens_details.cached_tokens < 10 < 64 < blue.usage.prompt_tokens
    later = ask(RED, turn("assistant", answer(red)), turn("user", "Say its color again."))
    assert "red" in answer(later).lower()
    assert later.usage.prompt_tokens_details.cached_tokens >= red.usage.prompt_tokens


def test_another_question_reuses_an_image_and_another_image_does_not(server):
    def ask(seed, question):
        messages = [turn("user", blotches(128, 128, seed), question)]
        reply = chat(server, *messages, logprobs=True)
        counted = server.ask("/tokenize", model=TINY, messages=messages)["count"]
        assert reply.usage.prompt_tokens == counted > 256
        return reply.usage.prompt_tokens_details.cached_tokens, reply.choices[0].logprobs

    first, again, other = ask(10, "Why?"), ask(10, "How?"), ask(11, "Why?")
    assert other[0] < 10 < 256 < again[0]
    assert first[1] != other[1]


def test_the_four_apis_give_one_answer(server, host):
    expected = chat(server, turn("user", PICTURE, "Why?"))
    text, count = answer(expected), expected.usage.prompt_tokens
    assert answer(chat(server, turn("user", image(f"{host.url}/picture"), "Why?"))) == text
    assert answer(chat(server, turn("user", RED, "Why?"))) != text

    parts = [
        {"type": "input_image", "image_url": data_url(PICTURE)},
        {"type": "input_text", "text": "Why?"},
    ]
    response = server.openai.responses.create(model=TINY, input=[turn("user", *parts)])
    assert (response.output[0].content[0].text, response.usage.input_tokens) == (text, count)

    with anthropic.Anthropic(base_url=server.url, api_key="unused") as client:
        for source in (
            {"type": "base64", "media_type": "image/png", "data": in_base64(PICTURE)},
            {"type": "url", "url": f"{host.url}/picture"},
        ):
            asked = {
                "model": TINY,
                "messages": [turn("user", {"type": "image", "source": source}, "Why?")],
            }
            assert client.messages.create(**asked, max_tokens=6).content[0].thinking == text
            assert client.messages.count_tokens(**asked).input_tokens == count

    with closing(ollama.Client(server.url)) as client:
        reply = client.chat(TINY, [{"role": "user", "content": "Why?", "images": [PICTURE]}])
        assert (reply.message.thinking, reply.prompt_eval_count) == (text, count)
        reply = client.generate(TINY, "Why?", images=[PICTURE])
        assert (reply.thinking, reply.prompt_eval_count) == (text, count)
        later = client.generate(TINY, "And?", context=reply.context)
        assert later.prompt_eval_count > client.generate(TINY, "And?").prompt_eval_count
    assert "Why?" in server.log
    assert in_base64(PICTURE)[40:80] not in server.log


def test_a_stored_response_keeps_its_images(server):
    responses = server.openai.responses
    shown = {"type": "input_image", "image_url": data_url(blotches(128, 128, 20)), "detail": "low"}
    broken = shown | {"image_url": data_url(RED[:500])}
    first = responses.create(
        model=TINY,
        input=[
            turn("user", shown),
            {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": [shown, broken]},
            turn("user", "Why?"),
        ],
    )
    listed = server.http.get(f"/v1/responses/{first.id}/input_items?order=asc").json()
    validate_openai(listed, "ResponseItemList")
    assert (listed["data"][0]["content"], listed["data"][2]["output"]) == ([shown], [shown, broken])
    raw = responses.with_raw_response.create(
        model=TINY, input="And?", previous_response_id=first.id
    )
    assert raw.headers["stoker-ignored"] == "previous_response_id.input[2].output[1]"
    assert raw.parse().usage.input_tokens_details.cached_tokens > 2 * 256


def test_a_host_that_is_not_listed_is_not_asked(server):
    with ImageHost() as other, pytest.raises(openai.BadRequestError) as refusal:
        chat(server, turn("user", image(f"{other.url}/picture")), stream=True)
    assert "--allowed-media-domains" in refusal.value.message
    assert (refusal.value.param, other.asked) == ("messages[0].content[0]", [])


def test_a_text_only_model_says_so_and_keeps_a_stored_chat_going(tiny, host):
    refusal = tiny.post("/api/generate", prompt="Why?", images=[in_base64(RED)])
    assert (refusal.status_code, "reads only text" in refusal.text) == (400, True)
    shown = {"type": "input_image", "image_url": f"{host.url}/picture"}
    asked = len(host.asked)
    old = [turn("user", shown), turn("assistant", "A cat."), turn("user", "Hi")]
    first = tiny.ask("/v1/responses", input=old, max_output_tokens=1)
    tiny.ask("/v1/responses", input="Hi", previous_response_id=first["id"], max_output_tokens=1)
    assert len(host.asked) == asked


def test_vision_is_among_the_capabilities(server, tiny, folder_of, tmp_path):
    assert "vision" in server.ask("/api/show", model=TINY)["capabilities"]
    assert "vision" not in tiny.ask("/api/show", model="tiny")["capabilities"]
    assert "vision" in run_stoker("show", folder_of(TINY), cwd=tmp_path).stdout.split("Capab")[1]


def test_stoker_run_attaches_what_the_user_names_and_nothing_else(server, tiny, tmp_path):
    def run(server, *arguments, piped=b"See my cat.png"):
        result = subprocess.run(
            [*STOKER, "run", *arguments, "--url", server.url],
            input=piped,
            cwd=tmp_path,
            env=clean_environment(),
            capture_output=True,
            check=False,
        )
        return result.stderr.decode()

    pictures = [blotches(64, 32, 30), blotches(32, 96, 31)]
    for name, data in zip(["first", "my cat.png"], pictures, strict=True):
        (tmp_path / name).write_bytes(data)
    said = run(server, TINY, "Is my cat.png nice?", "--image", "first")
    assert said.count("Attached the image my cat.png.") == 1
    reply = chat(server, turn("user", *pictures, "See my cat.png\n\nIs nice?"))
    assert reply.usage.prompt_tokens_details.cached_tokens > reply.usage.prompt_tokens - 10
    assert "Cannot read the image missing.png" in run(server, TINY, "--image", "missing.png")
    assert re.search("first is .* reads only text", run(tiny, "tiny", "--image", "first"))
    assert "my cat.png is not attached" in run(tiny, "tiny", "Is my cat.png nice?")
    assert "was not found" in run(server, TINY, "Is ./dog.png nice?")

    run(server, TINY, "Why?", "--detail", "low", piped=pictures[1])
    reply = chat(server, turn("user", image(pictures[1], detail="low"), "Why?"))
    assert reply.usage.prompt_tokens_details.cached_tokens > reply.usage.prompt_tokens - 10


def test_too_many_images_get_a_hint(server):
    with pytest.raises(openai.BadRequestError, match=r"2048 tokens.*Images take 2304.*detail: low"):
        chat(server, turn("user", *[blotches(128, 128)] * 9))


@pytest.mark.parametrize(
    ("typed", "text", "names"),
    [
        ("What is a.png?", "What is?", ["a.png"]),
        ("./a.png and '~/b c.JPG'", "and", ["a.png", "b c.JPG"]),
        ("Read b\\ c.JPG, please", "Read, please", ["b c.JPG"]),
        ("'it'\\''s.png' now", "now", ["it's.png"]),
        ("See file://HOME/b%20c.JPG", "See", ["b c.JPG"]),
        (" data.png a.png.bak x/a.png ", " data.png a.png.bak x/a.png ", []),
        ("\0" + "x" * 999 + ".png", "\0" + "x" * 999 + ".png", []),
    ],
    ids=range(7),
)
def test_paths_are_found_as_typed_or_dragged_in(tmp_path, monkeypatch, typed, text, names):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("a.png", "b c.JPG", "it's.png"):
        Path(name).touch()
    rest, paths = split_image_paths(typed.replace("HOME", str(tmp_path)))
    assert (rest, [path.name for path in paths]) == (text, names)


def test_the_benchmark_asks_about_new_pictures(server, tmp_path):
    flags = ("--model", TINY, "--rounds", 2, "--json", "--workloads", "picture,picture-again")
    result = run_stoker("bench", f"it={server.url}", *flags, cwd=tmp_path)
    rows = json.loads(result.stdout)
    assert result.returncode == 0
    assert [len(rows[name]["servers"]["it"]["samples"]) for name in flags[-1].split(",")] == [2, 2]


def test_a_picture_that_is_posted_as_a_form_is_told_so():
    with pytest.raises(InvalidRequestError, match="It is a form"):
        decode_json(b"--boundary\r\n\r\n" + RED)
