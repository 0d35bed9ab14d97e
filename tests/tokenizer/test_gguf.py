from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stoker.core.errors import ModelError
from stoker.core.sampling import Sampling
from stoker.tokenizer.folder import load_folder
from stoker.tokenizer.gguf import load_gguf
from tests.support.gguf import prefixed, smol_vocabulary, write_gguf
from tests.support.models import smol_folder

NORMAL, UNKNOWN, CONTROL, BYTE = 1, 2, 3, 6
FRAGMENTS = st.one_of(
    st.text(st.characters(max_codepoint=0x24F)),
    st.sampled_from(["<|im_end|>", "<|im_", " ", "\r\n", "'s", " .", "2026", "東京", "🎉", "é"]),
)


def loaded(folder, metadata):
    """The file has no weights."""
    write_gguf(folder / "vocabulary.gguf", metadata)
    return load_gguf(folder / "vocabulary.gguf")


def with_controls(*spellings):
    metadata = smol_vocabulary(512)
    metadata["tokenizer.ggml.tokens"] += spellings
    metadata["tokenizer.ggml.token_type"] += [CONTROL] * len(spellings)
    return metadata


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    metadata = smol_vocabulary() | prefixed("llama", {"context_length": 8192})
    return loaded(tmp_path_factory.mktemp("smol"), metadata)


@pytest.fixture(scope="module")
def theirs():
    return load_folder(smol_folder())


def test_the_card_and_every_token_equal_hugging_faces(ours, theirs):
    (tokenizer, card), (expected, expected_card) = ours, theirs
    assert card == expected_card
    assert (tokenizer.size, tokenizer.controls) == (expected.size, expected.controls)
    every = range(tokenizer.size + 1)
    assert [*map(tokenizer.token_bytes, every)] == [*map(expected.token_bytes, every)]


@settings(max_examples=300)
@given(st.lists(FRAGMENTS).map("".join), st.booleans(), st.booleans())
@example("", True, True)
@example("=" * 2047 + "<|im_end|>", True, False)
@example("a\0b , is n't", False, False)
@example('{"key":[1,2]},' * 500, False, False)
def test_texts_are_read_as_hugging_face_reads_them(ours, theirs, text, controls, framed):
    tokens = ours[0].encode(text, controls=controls, framed=framed)
    assert tokens == theirs[0].encode(text, controls=controls, framed=framed)
    assert ours[0].decode(tokens) == theirs[0].decode(tokens)


@pytest.mark.parametrize("character", ["a", " ", "\n", "7", "=", "é"])
def test_a_very_long_word_overflows_no_stack(tmp_path, character):
    # For this splitter, llama.cpp has no hand-written code.
    changes = {"tokenizer.ggml.pre": "tekken", "tokenizer.ggml.add_bos_token": True}
    tokenizer, _ = loaded(tmp_path, smol_vocabulary(512) | changes)
    text = character * 100_000
    assert tokenizer.decode(tokenizer.encode(text, controls=True, framed=True)) == (
        f"<|im_start|>{text}"
    )


def test_plain_text_never_yields_a_control_token(tmp_path):
    spellings = "<|start|>", "<|channel|>", "<|end|>", "<|call|>", "<|return|>"
    tokenizer, card = loaded(tmp_path, with_controls(*spellings))
    text = " ".join(spellings)
    plain = tokenizer.encode(text, controls=False)
    assert tokenizer.decode(plain) == text
    assert not set(plain) & set(tokenizer.controls)
    marked = tokenizer.encode(text, controls=True)
    assert tuple(tokenizer.controls[token] for token in marked[::2]) == spellings
    ends = {tokenizer.controls[token] for token in card.end_tokens}
    assert ends == {"<|im_end|>", "<|call|>", "<|return|>"}


def test_a_sentencepiece_vocabulary_adds_its_space_and_its_bos(tmp_path):
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), "▁", "h", "▁h", "▁hi"]
    tokenizer, card = loaded(
        tmp_path,
        {
            "tokenizer.ggml.model": "llama",
            "tokenizer.ggml.tokens": pieces,
            "tokenizer.ggml.token_type": [UNKNOWN, CONTROL, CONTROL, *[BYTE] * 256, *[NORMAL] * 4],
            "tokenizer.chat_template": "{{ messages }}",
            "tokenizer.chat_template.tool_use": "{{ bos_token }}{{ tools }}",
        },
    )
    tokens = tokenizer.encode("hi é", controls=False, framed=True)
    assert [pieces[token] for token in tokens] == ["<s>", "▁hi", "▁", "<0xC3>", "<0xA9>"]
    assert tokenizer.token_bytes(tokens[1]) == b" hi"
    assert tokenizer.decode(tokens[1:]) == "hi é"
    assert card.end_tokens == {2}
    assert card.templates == {
        "default": "{{ bos_token }}{{ messages }}",
        "tool_use": "{{ bos_token }}{{ tools }}",
    }


def test_the_files_sampling_defaults_are_read(tmp_path):
    stored = {
        "general.sampling.temp": 0.7,
        "general.sampling.top_k": 0,
        "general.sampling.penalty_repeat": 1.05,
        "tokenizer.ggml.suppress_tokens": [9],
        "tokenizer.chat_template": None,
    }
    _, card = loaded(tmp_path, smol_vocabulary(512) | stored)
    expected = Sampling(temperature=0.7, repetition_penalty=1.05)
    assert card.sampling == replace(expected, logit_bias={9: -100})
    assert not card.templates


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tokenizer.ggml.tokens": ["a"] * 512}, "lists the token 'a' twice"),
        ({"tokenizer.ggml.tokens": None}, "holds no tokenizer"),
        ({"tokenizer.ggml.model": "none"}, "holds no tokenizer"),
        ({"tokenizer.ggml.model": "llama"}, "no tokens for single bytes"),
        ({"tokenizer.ggml.pre": "later"}, "unknown pre-tokenizer type: 'later'"),
        ({"general.architecture": "llama9"}, "architecture 'llama9'"),
    ],
)
def test_a_vocabulary_that_llama_cpp_cannot_read_is_refused(tmp_path, changes, message):
    with pytest.raises(ModelError, match=message):
        loaded(tmp_path, smol_vocabulary(512) | changes)
