"""The prompt that asks for the middle, family by family."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.core.backend import Limits
from stoker.core.errors import ContextLengthError
from stoker.core.requests import CompletionRequest, Options, Snippet
from stoker.runtime.input_processor import InputProcessor
from stoker.tokenizer.folder import load_folder
from stoker.tokenizer.gguf import load_gguf
from tests.support.coders import QWEN, write_coder_tokenizer
from tests.support.gguf import smol_vocabulary, write_gguf
from tests.support.llama_cpp_sources import llama_cpp_sources
from tests.tokenizer.test_gguf import CONTROL, sentencepiece

SNIPPETS = (Snippet("a.py", "one"), Snippet("b.py", "two"))


def of_folder(folder, *spellings, **options):
    write_coder_tokenizer(folder, *spellings, **options)
    return InputProcessor(*load_folder(folder))


def of_gguf(folder, metadata):
    write_gguf(folder / "vocabulary.gguf", metadata)
    return InputProcessor(*load_gguf(folder / "vocabulary.gguf"))


def process(processor, prefix="A", suffix="B", snippets=(), context=4096, **options):
    request = CompletionRequest(
        None, (prefix,), Options(**options), suffix=suffix, snippets=snippets
    )
    limits = Limits(context, 10**6, context, 2, 64, 0)
    return processor.process(request, limits)


def ask(processor, *texts, **options):
    return process(processor, *texts, **options).engine_requests[0]


def spell(processor, tokens):
    return b"".join(map(processor.tokenizer.token_bytes, tokens)).decode()


@pytest.fixture(scope="module", params=[False, True], ids=["added", "special"])
def qwen(request, tmp_path_factory):
    return of_folder(tmp_path_factory.mktemp("qwen"), special=request.param)


def test_snippets_are_the_files_of_a_repository(qwen):
    gap = "<|fim_prefix|>A<|fim_suffix|>B<|fim_middle|>"
    files = "<|file_sep|>a.py\none<|file_sep|>b.py\ntwo<|file_sep|>filename\n"
    assert list(ask(qwen).prompt) == qwen.encode_raw(gap)
    assert list(ask(qwen, snippets=SNIPPETS).prompt) == qwen.encode_raw(
        f"<|repo_name|>myproject\n{files}{gap}"
    )


def test_a_prefix_may_be_token_ids_and_either_side_empty(qwen):
    assert ask(qwen, (5, 6), "").prompt == (257, 5, 6, 258, 259)
    assert ask(qwen, "", "").prompt == (257, 258, 259)


def test_every_marker_ends_the_reply_unless_ends_are_ignored(qwen):
    assert ask(qwen).end_tokens == set(range(256, 263))
    assert ask(qwen, ignore_eos=True).end_tokens == set()


code = st.lists(st.sampled_from([*QWEN, "<|endoftext|>", "<|fim_", "pad|>", " ", "é"])).map("".join)


@given(code, code, code, code)
def test_code_stays_text(qwen, prefix, suffix, filename, text):
    prompt = ask(qwen, prefix, suffix, (Snippet(filename, text),)).prompt
    assert [token for token in prompt if token >= 256] == [261, 262, 262, 257, 258, 259]
    assert spell(qwen, prompt) == (
        f"<|repo_name|>myproject\n<|file_sep|>{filename}\n{text}<|file_sep|>filename\n"
        f"<|fim_prefix|>{prefix}<|fim_suffix|>{suffix}<|fim_middle|>"
    )


@pytest.mark.parametrize(("spare", "left_out"), [(0, 0), (-1, 1), (-9, 1), (-10, 2)])
def test_the_first_snippets_make_room_for_the_reply_and_are_named(qwen, spare, left_out):
    context = len(ask(qwen, snippets=SNIPPETS).prompt) + 3 + spare
    processed = process(qwen, snippets=SNIPPETS, context=context, max_tokens=3)
    [request] = processed.engine_requests
    assert processed.ignored == ("input_extra[0]", "input_extra[1]")[:left_out]
    assert (request.prompt, request.max_tokens) == (
        ask(qwen, snippets=SNIPPETS[left_out:]).prompt,
        3,
    )


def test_the_code_around_the_cursor_is_never_cut(qwen):
    with pytest.raises(ContextLengthError):
        ask(qwen, "a" * 30, "b" * 30, context=60)


def test_codestral_reads_the_suffix_first(tmp_path):
    codestral = of_folder(tmp_path, ["[PREFIX]", "[MIDDLE]", "[SUFFIX]"], special=True)
    assert list(ask(codestral).prompt) == codestral.encode_raw("[SUFFIX]B[PREFIX]A")


def test_half_a_family_is_none(tmp_path):
    assert not of_folder(tmp_path, QWEN[:2]).fills_in


def test_codellama_has_a_bos_and_a_space_before_the_prefix_alone(tmp_path):
    metadata = sentencepiece(
        "▁<PRE>", "▁<SUF>", "▁<MID>", "▁<EOT>", "▁", "▁<", "▁<S", "▁<SU", "▁<SUF"
    )
    llama = of_gguf(tmp_path, metadata | {"tokenizer.ggml.eot_token_id": 262})
    request = ask(llama, "A <SUF>", "B <SUF>")
    assert spell(llama, request.prompt) == "<s>▁<PRE> A <SUF>▁<SUF>B <SUF>▁<MID>"
    assert request.prompt.count(260) == 1
    assert 262 in request.end_tokens


@pytest.mark.parametrize("keys", ["fim_pre fim_suf fim_mid", "prefix suffix middle"])
@pytest.mark.parametrize(("stem", "fills_in"), [("odd", True), ("unused", False)])
def test_a_gguf_file_names_its_tokens(tmp_path, keys, stem, fills_in):
    metadata = smol_vocabulary(512)
    metadata["tokenizer.ggml.tokens"] += [f"<{stem}{number}>" for number in range(3)]
    metadata["tokenizer.ggml.token_type"] += [CONTROL] * 3
    metadata |= {f"tokenizer.ggml.{key}_token_id": 512 + at for at, key in enumerate(keys.split())}
    processor = of_gguf(tmp_path, metadata)
    assert processor.fills_in == fills_in
    if fills_in:
        assert spell(processor, ask(processor).prompt) == "<odd0>A<odd1>B<odd2>"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "starcoder",
            "<repo_name>myproject\n<file_sep>a.py\none<file_sep>filename\n"
            "<fim_prefix>A<fim_suffix>B<fim_middle>",
        ),
        (
            "deepseek-coder",
            "<|begin▁of▁sentence|>\n\n--- snippet ---\n\none<|fim▁begin|>A<|fim▁hole|>B<|fim▁end|>",
        ),
    ],
)
def test_real_vocabularies(name, expected):
    processor = InputProcessor(*load_gguf(llama_cpp_sources() / f"models/ggml-vocab-{name}.gguf"))
    prompt = ask(processor, snippets=SNIPPETS[:1]).prompt
    assert spell(processor, prompt) == expected.replace("|", "\uff5c")
