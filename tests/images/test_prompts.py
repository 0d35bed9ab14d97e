"""From a request with images to an engine request, with no worker."""

import asyncio
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.catalog import find_model
from stoker.chat import families
from stoker.chat.turn_ends import with_turn_ends
from stoker.core.backend import Limits
from stoker.core.errors import ContextLengthError, InvalidRequestError
from stoker.core.media_hosts import MediaHosts
from stoker.dialects.ollama import OllamaChatBody
from stoker.runtime import image_reader
from stoker.runtime.image_reader import ImageReader
from stoker.runtime.input_processor import InputProcessor
from stoker.runtime.sight import find_sight
from stoker.tokenizer import load_tokenizer
from tests.chat.rig import call, tool
from tests.images.parts import data_url, image, in_base64, turn
from tests.support.dialects import translate
from tests.support.reference import reference_dir
from tests.support.vision import FAMILIES, blotches, reference_inputs, smolvlm_folder

WIDE, TALL, SMALL = blotches(640, 300, 1), blotches(70, 130, 2), blotches(32, 32, 3)
CUT_SHORT = WIDE[:-2000]
LIMITS = Limits(100_000, 100_000, 100_000, 2, 256, 0, media_tokens=4096)
ONLY_PARTS = (
    "{% for m in messages %}{{ m.role }}{{ ':' if m.content[0].type == 'image' else ': ' }}"
    "{% for part in m.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}"
    "<end_of_utterance>\n{% endfor %}{{ 'assistant:' if add_generation_prompt }}"
)


@cache
def _opened(folder):
    source = find_model(str(folder))
    tokenizer, card = load_tokenizer(source)
    return tokenizer, card, find_sight(source, (), tokenizer)


@cache
def processor_of(folder, template=None):
    tokenizer, card, sight = _opened(folder)
    card = replace(card, templates={"default": template}) if template else card
    return InputProcessor(tokenizer, card, sight)


def processed(processor, request, reader=None, **limits):
    limits = replace(LIMITS, **limits)
    reader, process = reader or ImageReader(MediaHosts()), partial(processor.process, limits=limits)
    return asyncio.run(reader.read(request, processor.sight.within(limits), 0, process))


def ask(processor, *messages, **limits):
    return processed(processor, translate("chat", messages=[*messages]), **limits).engine_requests[
        0
    ]


def pictures_in(request):
    return [span.image.data for span in request.media if span.index == 0]


def text_in(processor, request):
    return processor.tokenizer.decode(request.prompt)


@pytest.fixture
def smolvlm():
    return processor_of(smolvlm_folder())


@pytest.fixture
def decoded(monkeypatch):
    """The files that the server decodes."""
    files, check = [], image_reader.check_image
    monkeypatch.setattr(image_reader, "check_image", lambda data: (files.append(data), check(data)))
    return files


def conversation(as_part):
    wide, tall, small = map(as_part, (WIDE, TALL, SMALL))
    return [
        turn("system", "Be brief."),
        turn("user", small, "What is it?"),
        turn("assistant", "A blotch."),
        turn("user", "Compare \n", wide, " with ", tall, small, "\nplease."),
        turn("assistant", "No."),
        turn("user", "Look:", tall),
    ]


@pytest.mark.parametrize(
    ("family", "detail"),
    [*((each, "auto") for each in (*FAMILIES, "real")), ("real", "low"), ("gemma3", "high")],
)
def test_the_ids_are_those_of_transformers(folder_of, family, detail):
    folder = smolvlm_folder() if family == "real" else folder_of(family)
    processor = processor_of(folder)
    [placeholder] = processor.encode_raw(processor.sight.processor.placeholder, framed=False)
    pictures = [SMALL, WIDE, TALL, SMALL, TALL]
    inputs = reference_inputs(folder, conversation(lambda _: {"type": "image"}), pictures, detail)
    ours = ask(processor, *conversation(partial(image, detail=detail)))
    assert list(ours.prompt) == inputs["input_ids"][0].tolist()
    assert pictures_in(ours) == pictures
    spanned = [at for span in ours.media for at in range(span.start, span.end)]
    assert spanned == [at for at, token in enumerate(ours.prompt) if token == placeholder]


def test_a_template_that_takes_only_parts_takes_text_too(smolvlm):
    processor = processor_of(smolvlm_folder(), ONLY_PARTS)
    plain = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    said = "system: Be brief.<end_of_utterance>\nuser: Hi<end_of_utterance>\nassistant:"
    assert text_in(processor, ask(processor, *plain)) == said
    assert text_in(processor, ask(processor, turn("user", SMALL))).startswith("user:<fake_token")
    endless = replace(processor.card, end_tokens=frozenset())
    [end] = with_turn_ends(endless, processor.tokenizer).end_tokens
    assert processor.tokenizer.controls[end] == "<end_of_utterance>"


def in_every_role(pictures):
    return [
        turn("system", "The logo:", pictures[0]),
        turn("user", pictures[1], "Draw it."),
        turn("assistant", pictures[2], "Like so?"),
        turn("user", "Look twice."),
        turn("assistant", pictures[3], tool_calls=[call("a", "look", {}), call("b", "look", {})]),
        turn("tool", pictures[5], tool_call_id="b"),
        turn("tool", "First:", pictures[4], tool_call_id="a"),
    ]


@pytest.mark.parametrize("family", ["idefics3", "gemma3", "qwen3_5"])
@pytest.mark.parametrize("tools", [[], [tool("look")]], ids=["no tools", "tools"])
def test_an_image_of_any_role_keeps_its_place(folder_of, family, tools):
    pictures = [blotches(32, 32, seed) for seed in range(6)]
    request = translate("chat", messages=in_every_role(pictures), tools=tools)
    result = processed(processor_of(folder_of(family)), request)
    assert (pictures_in(result), result.ignored) == (pictures, ())


def test_no_template_drops_an_image(folder_of):
    """An operator may give a model any, and Ollama's models get those that know only strings."""
    pictures = [blotches(32, 32, seed) for seed in range(6)]
    request = translate("chat", messages=in_every_role(pictures), tools=[tool("look")])
    ours = (Path(families.__file__).parent / "templates").glob("*.jinja")
    for path in (*reference_dir().glob("templates/*.jinja"), *ours):
        result = processed(processor_of(folder_of("qwen3_5"), path.read_text()), request)
        assert sorted(pictures_in(result)) == sorted(pictures), path.name


def test_an_image_moves_from_where_the_template_would_lose_it(folder_of):
    thought = turn("assistant", SMALL, "</think>Done.")
    request = ask(
        processor_of(folder_of("qwen3_5")), turn("user", "Go."), thought, turn("user", TALL)
    )
    assert pictures_in(request) == [SMALL, TALL]
    with pytest.raises(InvalidRequestError, match="does not write each image once"):
        ask(processor_of(folder_of("qwen3_5"), "Nothing"), turn("user", SMALL))


SPELLINGS = (
    *("<image>", "<start_of_image>", "<image_soft_token>", "<|image_pad|>", "<|vision_start|>"),
    *("<|vision_end|>", "<row_1_col_1>", "\ufdd0", "\ufdd4", "\ufdd0\ufdd4abauto;", "<", "image>"),
)


@settings(max_examples=25)
@given(
    st.sampled_from(["idefics3", "gemma3", "qwen3_5"]),
    st.sampled_from(["system", "user", "tool"]),
    st.lists(st.lists(st.sampled_from(SPELLINGS)).map("".join) | st.sampled_from([SMALL, TALL])),
)
def test_text_never_yields_or_shifts_an_image(folder_of, family, role, parts):
    processor = processor_of(folder_of(family))

    def controls(parts):
        request = ask(processor, turn(role, "Hi", *parts), turn("user", WIDE))
        return pictures_in(request), [*filter(processor.tokenizer.controls.get, request.prompt)]

    pictures = [part for part in parts if isinstance(part, bytes)]
    assert controls(parts) == ([*pictures, WIDE], controls(pictures)[1])


def test_a_placeholder_that_the_model_lacks_gives_way_to_the_marker(folder_of):
    processor = processor_of(folder_of("gemma3"))
    marker, placeholder = processor.encode_raw("<start_of_image><image_soft_token>", framed=False)
    request = translate("chat", messages=[turn("user", SMALL)])

    def filler(vocabulary):
        render = partial(processor.prompter.prompt, vocabulary=vocabulary)
        prompt = asyncio.run(ImageReader(MediaHosts()).read(request, processor.sight, 0, render))
        return {*prompt.tokens[prompt.media[0].start : prompt.media[0].end]}

    assert (filler(placeholder + 1), filler(placeholder)) == ({placeholder}, {marker})


def test_a_digest_tells_data_detail_and_tile_apart_and_nothing_else(smolvlm):
    parts = [WIDE, image(WIDE, detail="low"), TALL]
    digests = [span.digest for span in ask(smolvlm, turn("user", *parts)).media]
    assert len(set(digests)) == len(digests) > 10
    again = ask(smolvlm, turn("user", "Again:", image(in_base64(TALL)))).media
    assert [span.digest for span in again] == digests[-len(again) :]


def test_checkpoints_count_images_and_one_follows_the_last(folder_of):
    processor = processor_of(folder_of("gemma3"))
    request = ask(processor, turn("user", TALL, SMALL, "Why?"), needs_checkpoints=True)
    *_, after_image, after_turn = request.checkpoints
    assert after_image == request.media[-1].end
    assert processor.tokenizer.decode(request.prompt[after_turn:]) == "<start_of_turn>model\n"


def test_a_prompt_that_is_too_long_is_refused_before_decoding(smolvlm, decoded):
    length = len(ask(smolvlm, turn("user", WIDE)).prompt)
    decoded.clear()
    with pytest.raises(ContextLengthError, match=f"has {length} tokens"):
        ask(smolvlm, turn("user", CUT_SHORT), context=500)
    with pytest.raises(ContextLengthError) as refusal:
        ask(smolvlm, turn("user", *[SMALL] * 200, "word " * 100_000), context=200_000)
    assert refusal.value.count > 200 * 17 * 64
    with pytest.raises(InvalidRequestError, match="257 images, and may have 256"):
        ask(smolvlm, turn("user", *[SMALL] * 257))
    assert not decoded


def test_truncation_counts_images_and_decodes_only_those_that_stay(smolvlm, decoded):
    pictures = [blotches(640, 300, seed) for seed in range(4)]
    exchanges = [[{"images": [in_base64(each)]}, turn("assistant", "Nice.")] for each in pictures]
    messages = [message for exchange in exchanges for message in exchange][:-1]
    result = processed(
        smolvlm, OllamaChatBody.parse({"messages": messages}).to_request(), context=2000
    )
    assert pictures_in(result) == decoded == pictures[2:]
    assert result.ignored == ("messages.oldest_4",)


def test_a_file_is_decoded_once(smolvlm, decoded):
    reader, old = ImageReader(MediaHosts()), [turn("user", CUT_SHORT), turn("assistant", "Hm.")]
    request = translate("chat", messages=[*old, turn("user", SMALL, SMALL)])
    for _ in range(2):
        assert pictures_in(processed(smolvlm, request, reader)) == [SMALL, SMALL]
    assert decoded == [CUT_SHORT, SMALL]


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (CUT_SHORT, "cut short"),
        (b"%PDF-1.4", "is a PDF"),
        (image("cat.png"), "is a path"),
        ({"type": "image_url"}, "holds no image"),
        ({"type": "input_image", "file_id": "file-1"}, "file_id"),
        ({"type": "image", "source": {"type": "file", "file_id": "file-1"}}, "file_id"),
        ({"type": "input_audio", "input_audio": {}}, "'input_audio'.*only text and images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_part_is_refused_in_the_question_and_named_in_the_history(smolvlm, part, words):
    asked = turn("user", SMALL, part)
    with pytest.raises(InvalidRequestError, match=rf"^messages\[0\].content\[1\] .*{words}"):
        ask(smolvlm, asked)
    history = [asked, turn("assistant", "Hm."), turn("user", TALL)]
    result = processed(smolvlm, translate("chat", messages=history))
    assert (pictures_in(result), result.ignored[-1]) == ([SMALL, TALL], "messages[0].content[1]")
    assert "was left out" in text_in(smolvlm, result.engine_requests[0])


FORMS = [
    image(SMALL),
    image(SMALL) | {"text": ""},
    {"type": "image_url", "image_url": data_url(SMALL)},
    {"type": "input_image", "image_url": data_url(SMALL), "file_id": None, "detail": "auto"},
    {"type": "image", "source": {"type": "base64", "media_type": "a/b", "data": in_base64(SMALL)}},
    {"type": "image", "source": {"type": "url", "url": data_url(SMALL)}},
    {"type": "image", "data": in_base64(SMALL), "mimeType": "image/png"},
    {"type": "image", "base64": in_base64(SMALL), "mime_type": "image/png"},
    {"type": "image", "url": data_url(SMALL)},
    {"type": "media", "data": in_base64(SMALL), "mediaType": "image/png"},
    {
        "type": "resource",
        "resource": {"uri": "a", "blob": in_base64(SMALL), "mimeType": "image/png"},
    },
]
CARRIERS = [
    ("chat", lambda parts: {"messages": [{"content": parts}]}),
    ("chat", lambda parts: {"messages": [{"role": "tool", "content": parts}]}),
    ("chat", lambda parts: {"system": parts}),
    ("responses", lambda parts: {"input": [{"content": parts}]}),
    ("responses", lambda parts: {"input": [{"role": "assistant", "content": parts}, "Hi"]}),
    ("responses", lambda parts: {"input": [{"type": "function_call_output", "output": parts}]}),
    ("responses", lambda parts: {"input": [{"type": "custom_tool_call_output", "output": parts}]}),
    ("messages", lambda parts: {"messages": [{"content": parts}]}),
    ("messages", lambda parts: {"system": parts}),
    (
        "messages",
        lambda parts: {"messages": [turn("user", {"type": "tool_result", "content": parts})]},
    ),
]


@pytest.mark.parametrize(("api", "carrying"), CARRIERS)
def test_every_api_takes_every_form_of_image(smolvlm, api, carrying):
    result = processed(smolvlm, translate(api, **carrying(FORMS)))
    assert (pictures_in(result), result.ignored) == ([SMALL] * len(FORMS), ())


def test_a_detail_is_obeyed_or_named(smolvlm):
    parts = [image(SMALL, detail=each) for each in ("LOW", "original", None, "finest")]
    result = processed(
        smolvlm, translate("chat", messages=[turn("user", *parts, image(SMALL, x=1))])
    )
    details = [span.image.detail for span in result.media if span.index == 0]
    assert details == ["low", "high", "auto", "auto", "auto"]
    assert result.ignored == ("messages.content.image_url.x", "messages[0].content[3].detail")


def test_a_tower_that_is_not_loaded_is_given_as_the_reason(smolvlm, decoded):
    with pytest.raises(InvalidRequestError, match=r"only text\. It has a vision tower.*native"):
        ask(smolvlm, turn("user", SMALL), media_tokens=0)
    history = [turn("user", SMALL), turn("assistant", "Hm."), turn("user", "Hi")]
    assert "reads only text" in text_in(smolvlm, ask(smolvlm, *history, media_tokens=0))
    assert not decoded


def test_a_model_whose_tower_cannot_be_used_says_why_and_reads_text(folder_of, tmp_path):
    for path in folder_of("idefics3").iterdir():
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "processor_config.json").unlink()
    (tmp_path / "processor_config.json").write_text("{broken")
    processor = processor_of(tmp_path)
    assert "User: Hi" in text_in(processor, ask(processor, turn("user", "Hi")))
    with pytest.raises(InvalidRequestError, match=r"tower cannot be used.*processor_config"):
        ask(processor, turn("user", SMALL))
