"""The tokenizer that is built from a GGUF vocabulary, beside llama.cpp's own."""

import random
import re
import string
import sys
import unicodedata
from dataclasses import replace
from itertools import pairwise

import pytest
from tokenizers.pre_tokenizers import ByteLevel

from stoker.formats.gguf import read_gguf
from stoker.tokenizer.assembly import assemble
from stoker.tokenizer.gguf import load_gguf
from stoker.tokenizer.gguf.encoders import EncoderTokenizer
from stoker.tokenizer.gguf.llamacpp import LlamaCppTokenizer
from stoker.tokenizer.gguf.schemes import BYTE_LEVEL, find_scheme
from stoker.tokenizer.gguf.tokenizer import GgufTokenizer
from stoker.tokenizer.gguf.vocabulary import LISTS, TokenType, read_vocabulary
from tests.support.encoders import MINILM, folder_of
from tests.support.gguf import write_gguf
from tests.support.llama_cpp_sources import llama_cpp_sources

# fmt: off
VOCABULARIES = [
    "command-r", "deepseek-coder", "deepseek-llm", "falcon", "gemma-4", "gpt-2", "llama-bpe",
    "llama-spm", "mpt", "phi-3", "qwen2", "qwen35", "refact", "starcoder",
]
WORDS = [
    "Hello", "world", " the", "HTTPServer", "camelCase", "naïve", "ÉCOLE", "Привет", "東京",
    "हिन्दी", "ภาษาไทย", "مرحبا", "e\u0301", "🎉", "👩\u200d👧", "'s", "'LL", "'Re", "'ve",
    "2026", "1234567", "3.14", "\r\n", "\n\n", "//", "...", "\u2581", "<0x41>", "<s", "<|", "\0",
    "\u3002", "\uff0c", "\u2026", "\u0964", "\u201c", "\u30ab\u306a", "한국어", "'\u017f",
]
# fmt: on
SPACES = " \t\n\r\v\f\x1c\x85\xa0\u2003\u2028\u3000\u200b\ufeff"


def random_character(rng):
    """Of a Unicode version that both know, as their tables differ beyond it."""
    while True:
        character = chr(rng.randrange(rng.choice([0x250, 0x3400, 0x20000, sys.maxunicode])))
        if unicodedata.ucd_3_2_0.category(character) not in ("Cn", "Cs"):
            return character


def random_text(rng, extra=(), character=random_character):
    makers = [
        lambda: rng.choice(WORDS),
        lambda: rng.choice([*extra, " "]),
        lambda: "".join(rng.choices(string.printable, k=rng.randint(1, 4))),
        lambda: "".join(rng.choices(SPACES, k=rng.randint(1, 3))),
        lambda: rng.choice(" \n\t=a0") * rng.choice([1, 2, 3, rng.randint(4, 70)]),
        lambda: character(rng),
    ]
    return "".join(rng.choice(makers)() for _ in range(rng.randint(0, 30)))


def published(name):
    return llama_cpp_sources() / "models" / f"ggml-vocab-{name}.gguf"


def examples(name):
    path = published(name)
    separator = "\n__ggml_vocab_test__\n"
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(separator)
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    ids = [[*map(int, line.split())] for line in lines]
    return list(zip(texts.split(separator), ids, strict=True))


def both(path):
    ours, _ = load_gguf(path)
    assert isinstance(ours, GgufTokenizer)
    return ours, LlamaCppTokenizer(read_gguf(path))


def edited(name, path, changes):
    """A published vocabulary, without the entries that `changes` sets to None."""
    metadata = read_gguf(published(name), lists=LISTS).metadata
    entries = {
        key: value.tolist() if isinstance(value, memoryview) else value
        for key, value in metadata.items()
        if key.startswith("tokenizer.")
    }
    entries |= changes
    for key in LISTS[:2]:
        entries[key] = [each.decode() for each in entries.get(key, ())] or None
    write_gguf(path, entries)
    return path


def assert_same_ids(ours, theirs, texts):
    for number, text in enumerate(texts):
        mode = {"controls": number % 2 == 0, "framed": number % 3 == 0}
        tokens = ours.encode(text, **mode)
        assert tokens == theirs.encode(text, **mode), text
        assert ours.decode(tokens) == theirs.decode(tokens)


@pytest.mark.parametrize("name", VOCABULARIES)
def test_a_published_vocabulary_gives_llama_cpps_ids(name):
    ours, theirs = both(published(name))
    for text, tokens in examples(name):
        assert ours.encode(text, controls=False) == tokens, text
    assert (ours.size, ours.controls) == (theirs.size, theirs.controls)
    assert (ours.end_tokens, ours.adds_bos) == (theirs.end_tokens, theirs.adds_bos)
    rng = random.Random(name)
    edges = [*range(400), *range(ours.size - 400, ours.size + 1)]
    some = edges + rng.sample(range(ours.size), 2000)
    # Command R has emoji that are not spelled as bytes, and llama.cpp prints those as errors.
    some = [token for token in some if not theirs.token_bytes(token).startswith(b"[UNK_BYTE_")]
    assert [*map(ours.token_bytes, some)] == [*map(theirs.token_bytes, some)]
    spellings = [*ours.controls.values(), *(ours.decode([t]) for t in rng.sample(some, 100))]
    assert_same_ids(ours, theirs, (random_text(rng, spellings) for _ in range(100)))


def pairs_vocabulary(texts):
    """Any two bytes of these texts merge, so that a cut in another place shows in the ids."""
    spell = ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    pairs = sorted({pair for text in texts for word, _ in spell(text) for pair in pairwise(word)})
    random.Random(0).shuffle(pairs)
    # No merges lead to the words, so they show whether merges are ignored.
    tokens = ["<s>", *sorted(ByteLevel.alphabet()), *map("".join, pairs), "Hello", "Ġthe"]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [int(TokenType.CONTROL)] + [1] * (len(tokens) - 1),
        "tokenizer.ggml.merges": [" ".join(pair) for pair in pairs],
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": 0,
    }


@pytest.fixture(scope="module")
def sample():
    rng = random.Random(0)
    texts = [random_text(rng) for _ in range(60)]
    return texts, pairs_vocabulary(texts)


@pytest.mark.parametrize("pre", BYTE_LEVEL)
def test_every_pre_tokenizer_cuts_where_llama_cpp_does(tmp_path, sample, pre):
    texts, metadata = sample
    write_gguf(tmp_path / "pairs.gguf", metadata | {"tokenizer.ggml.pre": pre})
    assert_same_ids(*both(tmp_path / "pairs.gguf"), texts)


def test_sentencepiece_as_gemma_3_has_it_gives_llama_cpps_ids(tmp_path):
    """With no space added, and with user-defined tokens for runs of white space and for HTML."""
    metadata = read_gguf(published("llama-spm"), lists=LISTS).metadata
    added = ["<b>", "</b>", *(space * n for space in " \n\t" for n in range(2, 32)), "\n", "\t"]
    changes = {
        "tokenizer.ggml.tokens": metadata["tokenizer.ggml.tokens"] + [a.encode() for a in added],
        "tokenizer.ggml.token_type": [*metadata["tokenizer.ggml.token_type"], *[4] * len(added)],
        "tokenizer.ggml.scores": [*metadata["tokenizer.ggml.scores"], *[0.0] * len(added)],
        "tokenizer.ggml.add_space_prefix": False,
    }
    ours, theirs = both(edited("llama-spm", tmp_path / "gemma.gguf", changes))
    rng = random.Random(0)
    assert_same_ids(ours, theirs, (random_text(rng, [*added, "<s>"]) for _ in range(200)))


def test_a_file_that_lost_its_scores_still_gives_the_models_ids(tmp_path, caplog):
    changes = {"tokenizer.ggml.scores": [-1000.0] * 32000}
    tokenizer, _ = load_gguf(edited("llama-spm", tmp_path / "flat.gguf", changes))
    for text, tokens in examples("llama-spm"):
        assert tokenizer.encode(text, controls=False) == tokens
    assert "every token the same score" in caplog.text


def test_qwen2_is_recognised_where_ollama_wrote_default(tmp_path):
    path = edited("qwen2", tmp_path / "ollama.gguf", {"tokenizer.ggml.pre": "default"})
    assert find_scheme(read_vocabulary(read_gguf(path, lists=LISTS))) is BYTE_LEVEL["qwen2"]


def test_llama_3_is_recognised_without_its_pre_tokenizer(tmp_path, caplog):
    caplog.set_level("INFO", "stoker.tokenizer")
    path = edited("llama-bpe", tmp_path / "ollama.gguf", {"tokenizer.ggml.pre": None})
    tokenizer, card = load_gguf(path)
    for text, tokens in examples("llama-bpe"):
        assert tokenizer.encode(text, controls=False, framed=True) == [128000, *tokens]
    assert card.end_tokens == {128001, 128009}
    [notice] = caplog.messages
    assert re.search("names no pre-tokenizer.*'llama-bpe', which is used", notice)


def encoders(name, tmp_path, changes=None):
    path = edited(name, tmp_path / "a.gguf", {"general.architecture": "bert"} | (changes or {}))
    ours, _ = load_gguf(path)
    assert isinstance(ours, EncoderTokenizer)
    return ours, path


def test_word_pieces_are_those_of_the_models_own_tokenizer(tmp_path):
    ours, _ = encoders("bert-bge", tmp_path)
    for text, ids in examples("bert-bge"):
        assert ours.encode(text, controls=False) == ids
    original, rng = assemble(folder_of(MINILM))[0], random.Random(0)
    for text in (random_text(rng, ["[SEP]", "[MASK]", "##a"]) for _ in range(500)):
        assert ours.encode(text, controls=True, framed=True) == original.encode(text).ids, text
    assert ours.controls.keys().isdisjoint(ours.encode("[CLS] [SEP]", controls=False))
    assert ours.decode(ours.encode("Unstokable coal", controls=False)) == "unstokable coal"


def test_a_cased_vocabulary_keeps_capitals_and_accents(tmp_path):
    ours, _ = encoders("bert-bge", tmp_path, {"tokenizer.ggml.normalizer.lowercase": False})
    unknown = ours.roles["unk"]
    assert ours.encode("Cafe café cafe", controls=False) == [unknown, unknown, 7668]


def test_xlm_robertas_unigram_gives_llama_cpps_ids():
    path = published("nomic-bert-moe")
    file = read_gguf(path, lists=LISTS)
    vocabulary = replace(read_vocabulary(file), roles={})
    ours, theirs = EncoderTokenizer(file, vocabulary), LlamaCppTokenizer(file)
    rng = random.Random(0)
    words = [*WORDS, "\uff21\ufb01", "\u2460", " ", "  ", "\t", "\xa0"]
    for _ in range(500):
        text = " ".join(rng.choices(words, k=rng.randint(0, 12)))
        mode = {"controls": False, "framed": True}
        assert ours.encode(text, **mode) == theirs.encode(text, **mode), text
    assert ours.controls.keys().isdisjoint(ours.encode("<s></s><pad><mask>", controls=False))
