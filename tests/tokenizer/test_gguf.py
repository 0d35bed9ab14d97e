import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stoker.chat.template import Template, TemplateRefusedError
from stoker.core.errors import ModelError
from stoker.core.sampling import Sampling
from stoker.tokenizer.folder import load_folder
from stoker.tokenizer.gguf import load_gguf
from tests.support.gguf import prefixed, smol_vocabulary, write_gguf
from tests.support.models import smol_folder
from tests.support.reference import reference_dir

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, BYTE = 1, 2, 3, 4, 6
THROUGH_LLAMA_CPP = "exaone-moe"
"""A pre-tokenizer that only llama.cpp knows."""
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


def sentencepiece(*pieces):
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), *pieces]
    types = [UNKNOWN, CONTROL, CONTROL, *[BYTE] * 256, *[NORMAL] * len(pieces)]
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": types,
        "tokenizer.ggml.scores": [-float(token) for token in range(len(tokens))],
    }


def spelled(tokenizer, text, *, controls=False):
    return [tokenizer.token_bytes(t).decode() for t in tokenizer.encode(text, controls=controls)]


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
@pytest.mark.parametrize("pre", ["tekken", THROUGH_LLAMA_CPP])
def test_a_very_long_word_overflows_no_stack(tmp_path, character, pre):
    # For these splitters, llama.cpp has no hand-written code.
    changes = {"tokenizer.ggml.pre": pre, "tokenizer.ggml.add_bos_token": True}
    tokenizer, _ = loaded(tmp_path, smol_vocabulary(512) | changes)
    text = character * 100_000
    assert tokenizer.decode(tokenizer.encode(text, controls=True, framed=True)) == (
        f"<|im_start|>{text}"
    )


def test_ten_million_spaces_do_not_exhaust_the_pattern_matcher(tmp_path):
    tokenizer, _ = loaded(tmp_path, smol_vocabulary(260) | {"tokenizer.ggml.pre": "qwen2"})
    tokens = tokenizer.encode(" " * 10_000_001, controls=False)
    assert {tokenizer.token_bytes(token).strip() for token in set(tokens)} == {b""}


@pytest.mark.parametrize("pre", ["smollm", THROUGH_LLAMA_CPP])
def test_plain_text_never_yields_a_control_token(tmp_path, pre):
    spellings = "<|start|>", "<|channel|>", "<|end|>", "<|call|>", "<|return|>"
    tokenizer, card = loaded(tmp_path, with_controls(*spellings) | {"tokenizer.ggml.pre": pre})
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
        ({"general.architecture": "llama9", "tokenizer.ggml.pre": THROUGH_LLAMA_CPP}, "'llama9'"),
        ({"tokenizer.ggml.merges": None}, "lacks tokenizer.ggml.merges"),
        ({"tokenizer.ggml.merges": [1, 2]}, "merges should be a list of strings"),
        ({"tokenizer.ggml.tokens": "abc"}, "tokens should be a list of strings"),
        ({"tokenizer.ggml.token_type": [1, 1]}, "token_type has 2 items for 512 tokens"),
        ({"tokenizer.ggml.token_type": ["3"] * 512}, "token_type should be a list of integers"),
        ({"tokenizer.ggml.eos_token_id": "2"}, "eos_token_id should be an integer"),
        ({"tokenizer.ggml.add_bos_token": "false"}, "add_bos_token should be true or false"),
    ],
)
def test_a_vocabulary_that_cannot_be_read_is_refused(tmp_path, changes, message):
    with pytest.raises(ModelError, match=message):
        loaded(tmp_path, smol_vocabulary(512) | changes)


def test_plain_text_never_merges_into_a_control_token(tmp_path):
    tokenizer, _ = loaded(tmp_path, sentencepiece("▁", "<", "s", ">", "<s"))
    assert spelled(tokenizer, "<s>") == [" ", "<s", ">"]


def test_a_control_token_of_one_character_stays_text(tmp_path):
    metadata = smol_vocabulary(512)
    metadata["tokenizer.ggml.token_type"][metadata["tokenizer.ggml.tokens"].index("!")] = CONTROL
    tokenizer, _ = loaded(tmp_path, metadata)
    assert spelled(tokenizer, "a!\ud800") == ["a", "!", "?"]
    assert "!" not in tokenizer.controls.values()


def test_ollamas_gemma_3_has_its_turns_and_no_added_space(tmp_path):
    metadata = sentencepiece("▁", "a", "<start_of_turn>", "<end_of_turn>", "<stop>")
    changes = {"general.architecture": "gemma3", "tokenizer.ggml.eos_token_ids": [2, 263]}
    tokenizer, card = loaded(tmp_path, metadata | changes)
    text = "<start_of_turn>a<end_of_turn>"
    assert tokenizer.encode(text, controls=True) == [261, 260, 262]
    assert not {261, 262} & set(tokenizer.encode(text, controls=False))
    assert card.end_tokens == {2, 262, 263}


@pytest.mark.parametrize("kind", [NORMAL, USER_DEFINED])
def test_gemmas_image_markers_are_controls_however_they_are_typed(tmp_path, kind):
    metadata = sentencepiece("▁", "<start_of_image>", "<end_of_image>")
    metadata["tokenizer.ggml.token_type"][-2:] = kind, kind
    tokenizer, _ = loaded(tmp_path, metadata | {"general.architecture": "gemma3"})
    text = "<start_of_image><end_of_image>"
    assert tokenizer.encode(text, controls=True) == [260, 261]
    assert not {260, 261} & set(tokenizer.encode(text, controls=False))


@pytest.mark.parametrize("prompted", [True, False])
@pytest.mark.parametrize(
    "roles", ["user", "system user", "user assistant user", "system user assistant", "user user"]
)
def test_ollamas_gemma_3_gets_googles_prompts(tmp_path, roles, prompted):
    def prompt(source):
        messages = [{"role": role, "content": f" By {role}.\n"} for role in roles.split()]
        variables = {"messages": messages, "bos_token": "<bos>", "add_generation_prompt": prompted}
        try:
            return Template(source).render(variables)
        except TemplateRefusedError:
            return None

    _, card = loaded(tmp_path, sentencepiece() | {"general.architecture": "gemma3"})
    googles = (reference_dir() / "templates" / "google-gemma-3.jinja").read_text()
    assert prompt(card.templates["default"]) == prompt(googles)
    assert (prompt(googles) is None) == (roles == "user user")


def test_ollamas_gemma_3_reads_a_token_with_no_embedding_as_text(tmp_path):
    metadata = sentencepiece("<image>") | {"general.architecture": "gemma3"}
    metadata["tokenizer.ggml.token_type"][-1] = USER_DEFINED
    write_gguf(tmp_path / "m.gguf", metadata, {"token_embd.weight": np.zeros((259, 8), "f")})
    assert spelled(load_gguf(tmp_path / "m.gguf")[0], "<image>") == list("<image>")


def test_ollamas_gemma_4_merges_by_its_list(tmp_path):
    changes = {"tokenizer.ggml.pre": "gemma4", "tokenizer.ggml.merges": ["b c", "a b"]}
    tokenizer, _ = loaded(tmp_path, sentencepiece("a", "b", "c", "ab", "bc") | changes)
    assert spelled(tokenizer, "abc") == ["a", "bc"]


def test_gemma_4s_strike_through_tag_is_text(tmp_path):
    metadata = sentencepiece("<eos>", "<|tool_response>") | {"tokenizer.ggml.eos_token_id": 259}
    metadata["tokenizer.ggml.token_type"][2] = USER_DEFINED
    tokenizer, card = loaded(tmp_path, metadata)
    assert tokenizer.token_bytes(2) == b"</s>"
    assert card.end_tokens == set(tokenizer.controls) - {0, 1} == {259, 260}


@pytest.mark.parametrize("pre", [None, "default"])
def test_a_missing_pre_tokenizer_is_never_guessed_in_silence(tmp_path, caplog, pre):
    loaded(tmp_path, smol_vocabulary(512) | {"tokenizer.ggml.pre": pre})
    [warning] = caplog.messages
    assert "names no pre-tokenizer" in warning
    assert "Take a newer conversion" in warning


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"tokenizer.ggml.pre": THROUGH_LLAMA_CPP}, f"pre-tokenizer '{THROUGH_LLAMA_CPP}'"),
        ({"tokenizer.ggml.model": "bert"}, "of the kind 'bert'"),
    ],
)
def test_what_needs_llama_cpp_names_the_command(tmp_path, monkeypatch, changes, reason):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    with pytest.raises(ModelError, match=rf"vocabulary\.gguf .*{reason}.*pip install .*\[gguf\]"):
        loaded(tmp_path, smol_vocabulary(512) | changes)


def test_another_version_of_llama_cpp_matters_only_where_it_is_needed(tmp_path, monkeypatch):
    monkeypatch.setattr("llama_cpp.__version__", "0.2.90")
    loaded(tmp_path, smol_vocabulary(512))
    with pytest.raises(ModelError, match=r"0\.2\.90 is not the version"):
        loaded(tmp_path, smol_vocabulary(512) | {"tokenizer.ggml.pre": THROUGH_LLAMA_CPP})


def test_the_default_install_reads_text(tmp_path):
    tokenizer, _ = loaded(tmp_path, smol_vocabulary(512))
    script = (
        "import pathlib, sys; sys.modules['llama_cpp'] = None;"
        "from stoker.tokenizer.gguf import load_gguf;"
        "print(load_gguf(pathlib.Path(sys.argv[1]))[0].encode('the end', controls=False))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "vocabulary.gguf"])
    assert printed.decode().strip() == str(tokenizer.encode("the end", controls=False))


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"tokenizer.ggml.merges": ["t h", "x" * 99 + " y", "the"]}, "ignored: 2 of 3"),
        ({"tokenizer.ggml.padding_token_id": 512}, "padding_token_id names a token beyond"),
        ({"tokenizer.ggml.suppress_tokens": [-1]}, "suppress_tokens names a token beyond"),
        ({"tokenizer.ggml.bos_token_id": None, "tokenizer.ggml.add_bos_token": True}, "as BOS"),
        ({"general.sampling.temp": float("nan")}, "temp, which is not applied"),
    ],
)
def test_what_is_left_out_is_named(tmp_path, caplog, changes, warning):
    tokenizer, card = loaded(tmp_path, smol_vocabulary(512) | changes)
    assert tokenizer.decode(tokenizer.encode("the", controls=False, framed=True)) == "the"
    assert card.sampling == Sampling()
    [message] = caplog.messages
    assert warning in message


def damaged(rng, metadata):
    scalars = [0, 3, 2**32 - 1, 0.5, float("nan"), True, "", "gpt2", "llama", "gemma4"]
    lists = [["a b"], [7] * 600, [-1], [float("nan")] * 600, [True]]
    spellings = ["", " ", "a  b", "\0", "<0x41>", "<0xZZ>", "</s>", "x" * 300, "é ü", "@@@@"]
    absent = ["merges", "scores", "pre", "add_eos_token", "eot_token_id", "eos_token_ids"]
    keys = sorted({*metadata, *(f"tokenizer.ggml.{name}" for name in absent)})
    metadata = dict(metadata)
    for key in rng.sample(keys, rng.choice([1, 1, 2])):
        value = metadata.get(key)
        if isinstance(value, list) and rng.random() < 0.8:
            metadata[key] = value = value[: rng.choice([None, None, None, 2])]
            for at in rng.choices(range(len(value)), k=rng.randint(1, 4)):
                text = isinstance(value[0], str)
                value[at] = rng.choice(spellings) if text else type(value[0])(rng.randint(-1, 7))
        else:
            metadata[key] = rng.choice([None, *scalars, *lists])
    return metadata


def test_a_damaged_vocabulary_is_refused_or_works(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    rng, path, worked = random.Random(0), tmp_path / "damaged.gguf", 0
    sound = [smol_vocabulary(300), sentencepiece("▁", "t", "h", "e", "th", "▁th", "▁the")]
    for _ in range(300):
        write_gguf(path, damaged(rng, rng.choice(sound)))
        path.write_bytes(path.read_bytes().replace(b"@@@@", b"\xff\xc3 \x80"))
        try:
            tokenizer, card = load_gguf(path)
        except ModelError as error:
            refusal = str(error)
        else:
            refusal, worked = str(path), worked + 1
            tokens = tokenizer.encode("the </s> é 1\0 <0x41>", controls=False)
            assert not set(tokens) & set(tokenizer.controls)
            tokens += tokenizer.encode("<s>the", controls=True, framed=True)
            assert all(0 <= token < tokenizer.size for token in (*tokens, *card.end_tokens))
            tokenizer.decode(range(tokenizer.size))
        assert str(path) in refusal
    assert 30 < worked < 270
