"""However a folder spreads its tokenizer over files, the ids are transformers'."""

import json
import shutil

import pytest
import tokenizers
import transformers

from stoker.catalog import find_model
from stoker.core.errors import ModelError
from stoker.core.sampling import Sampling
from stoker.tokenizer.folder import load_folder
from tests.support.encoders import TEXTS, amend_json

SAMPLES = [*TEXTS, "It's 2024, isn't it?!!\n\n", "<|im_start|>a <|im_end|> <tool>b<|endoftext|>"]
END, START = (
    {"content": "<|im_end|>", "special": True},
    {"content": "<|im_start|>", "special": True},
)
SIZE = 400


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """One small vocabulary as tokenizer.json, vocab.json and merges.txt, and one as vocab.txt."""
    folder = tmp_path_factory.mktemp("vocabularies")
    pairs = tokenizers.ByteLevelBPETokenizer()
    controls = ["<|endoftext|>", "<s>", "</s>", "<unk>", "<pad>", "<mask>"]
    pairs.train_from_iterator(TEXTS * 2, SIZE, show_progress=False, special_tokens=controls)
    pairs.save(str(folder / "tokenizer.json"))
    pairs.save_model(str(folder))
    pieces = tokenizers.BertWordPieceTokenizer(lowercase=False)
    pieces.train_from_iterator(TEXTS, SIZE, show_progress=False)
    pieces.save(str(folder / "pieces.json"))
    pieces.save_model(str(folder))
    return folder


@pytest.fixture
def write(trained, tmp_path):
    def write(*names, model_type="llama", **files):
        for name in names:
            shutil.copyfile(trained / name, tmp_path / name.replace("pieces", "tokenizer"))
        amend_json(tmp_path / "config.json", model_type=model_type)
        for name, content in files.items():
            amend_json(tmp_path / f"{name}.json", **content)
        return tmp_path

    return write


def assert_matches_transformers(folder):
    ours, card = load_folder(folder)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    for text in SAMPLES:
        assert ours.encode(text, controls=True, framed=True) == theirs.encode(text)
    assert ours.size == len(theirs)
    assert card.special_tokens == theirs.special_tokens_map
    return ours, card


GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
LISTED = {SIZE: START, SIZE + 1: END | {"rstrip": True}, SIZE + 2: {"content": "<tool>"}}
BOTH = ["<|im_start|>", "<|im_end|>"]


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config": GENERIC | {"added_tokens_decoder": LISTED}},
        {"tokenizer_config": GENERIC | {"additional_special_tokens": BOTH}},
        {"tokenizer_config": GENERIC | {"extra_special_tokens": BOTH, "pad_token": "!"}},
        {"tokenizer_config": GENERIC | {"extra_special_tokens": {"a_token": BOTH[0]}}}
        | {"special_tokens_map": {"eos_token": {"content": BOTH[1], "lstrip": True}}},
        {"tokenizer_config": GENERIC | {"eos_token": BOTH[1], "bos_token": BOTH[0]}},
        {"tokenizer_config": GENERIC | {"eos_token": "</s>"}}
        | {"special_tokens_map": {"eos_token": BOTH[1], "additional_special_tokens": BOTH}}
        | {"added_tokens": {"<tool>": SIZE + 2, BOTH[0]: SIZE + 1, BOTH[1]: SIZE}},
    ],
)
def test_tokens_that_tokenizer_json_lacks_are_added(write, files):
    tokenizer, _ = assert_matches_transformers(write("tokenizer.json", **files))
    assert set(BOTH) <= set(tokenizer.controls.values())
    assert not {"<tool>", "!"} & set(tokenizer.controls.values())
    assert tokenizer.controls.keys().isdisjoint(tokenizer.encode(BOTH[1], controls=False))


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("gpt2", {}),
        ("opt", {"add_bos_token": True, "bos_token": "</s>", "add_prefix_space": True}),
        ("gpt_neox", {"tokenizer_class": "GPT2TokenizerFast", "added_tokens_decoder": LISTED}),
        ("qwen2", {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>"}),
        ("gpt_neox", {"add_eos_token": True}),
        ("roberta", {}),
        ("bert", {}),
        ("bert", {"tokenizer_class": "DistilBertTokenizer", "do_lower_case": False}),
        ("mpnet", {}),
    ],
)
def test_a_bare_vocabulary_is_enough(write, model_type, settings):
    names = ["vocab.txt"] if model_type in ("bert", "mpnet") else ["vocab.json", "merges.txt"]
    folder = write(*names, model_type=model_type, tokenizer_config=settings)
    tokenizer, _ = assert_matches_transformers(folder)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    if model_type in ("roberta", "bert", "mpnet"):
        pair = theirs("a", "fox", return_token_type_ids=True)
        assert tokenizer.encode_pair("a", "fox") == (pair.input_ids, pair.token_type_ids)
    (folder / "model.safetensors").touch()
    assert find_model(str(folder)).format == "safetensors"


@pytest.mark.parametrize(
    ("name", "model_type", "settings"),
    [
        ("pieces.json", "bert", {"do_lower_case": True}),
        ("tokenizer.json", "gpt2", {"add_prefix_space": True}),
        ("tokenizer.json", "llama", GENERIC | {"add_prefix_space": True, "add_bos_token": True}),
    ],
)
def test_the_config_adjusts_tokenizer_json_where_transformers_lets_it(
    write, name, model_type, settings
):
    folder = write(name, model_type=model_type, tokenizer_config=settings)
    ours, theirs = load_folder(folder)[0], transformers.AutoTokenizer.from_pretrained(folder)
    for text in TEXTS:
        assert ours.encode(text, controls=True) == theirs.encode(text, add_special_tokens=False)


def test_files_that_are_replaced_do_not_reach_a_tokenizer_that_is_loaded(write):
    folder = write("tokenizer.json")
    tokenizer, _ = load_folder(folder)
    write("pieces.json")
    assert tokenizer.encode(TEXTS[1], controls=False) == tokenizer.encode(TEXTS[1], controls=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_mean_the_same(write, encoding):
    folder = write("vocab.json", "merges.txt", model_type="gpt2", generation_config={"top_k": 5})
    (folder / "chat_template.jinja").write_text("é {{ messages }}", "utf-8")
    tokenizer, card = load_folder(folder)
    for path in folder.iterdir():
        path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    saved, saved_card = load_folder(folder)
    assert saved_card == card
    assert saved.encode(TEXTS[2], controls=True) == tokenizer.encode(TEXTS[2], controls=True)


def test_an_empty_template_file_is_mentioned_and_hides_no_other(write, caplog):
    folder = write("tokenizer.json", tokenizer_config={"chat_template": "inline"})
    (folder / "chat_template.jinja").touch()
    assert load_folder(folder)[1].templates == {"default": "inline"}
    assert "chat_template.jinja is empty" in caplog.text


def test_what_generation_config_sets_is_honoured(write):
    settings = {"top_k": 50.0, "temperature": "0.7", "top_p": None, "max_new_tokens": 9.0}
    settings |= {"eos_token_id": [1.0, 2, -1], "stop_strings": "User:", "presence_penalty": 1.5}
    settings |= {"suppress_tokens": [7, 10**6], "bad_words_ids": [[8]], "typical_p": 0.9}
    _, card = load_folder(write("tokenizer.json", generation_config=settings))
    banned = {7: -100, 8: -100}
    assert card.sampling == Sampling(
        0.7, top_k=50, presence_penalty=1.5, logit_bias=banned, typical_p=0.9
    )
    assert (card.max_tokens, card.end_tokens, card.stop) == (9, {1, 2}, ("User:",))
    assert {type(card.sampling.top_k), type(card.max_tokens), *map(type, card.end_tokens)} == {int}
    _, card = load_folder(write(generation_config={"do_sample": False}))
    assert card.sampling.temperature == 0


def test_a_model_that_also_reads_images_has_its_end_token_in_text_config(write):
    inner = {"eos_token_id": 3, "max_position_embeddings": 77}
    _, card = load_folder(write("tokenizer.json", config={"text_config": inner}))
    assert (card.end_tokens, card.context) == ({3}, 77)


def test_what_is_not_applied_is_named_and_defaults_are_not(write, caplog):
    defaults = transformers.GenerationConfig._get_default_generation_params()
    load_folder(write("tokenizer.json", generation_config=defaults))
    assert not caplog.text
    generation = {"num_beams": 4, "temprature": 0.1, "bad_words_ids": [[1, 2]], "eos_token_id": 999}
    settings = {"split_special_tokens": True, "added_tokens_decoder": {SIZE + 5: END}}
    load_folder(write(generation_config=generation, tokenizer_config=settings))
    for phrase in (
        "generation_config.json sets num_beams, temprature, bad_words_ids of several tokens",
        "tokenizer_config.json sets split_special_tokens",
        f"'<|im_end|>' is {SIZE}, not {SIZE + 5}",
        "does not have: [999]",
    ):
        assert phrase in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("generation_config", {"top_k": 50.5}, "top_k is 50.5, and should be a valid integer"),
        ("generation_config", {"top_p": 95}, "top_p is 95, and should be less than or equal to 1"),
        ("generation_config", {"temperature": float("nan")}, "temperature is NaN"),
        ("generation_config", {"eos_token_id": "</s>"}, 'eos_token_id.0 is "</s>"'),
        ("tokenizer_config", {"eos_token": 2}, "eos_token is 2"),
        (
            "tokenizer_config",
            {"chat_template": [{"name": "a"}]},
            "chat_template.0.template is miss",
        ),
        ("tokenizer_config", {"added_tokens_decoder": []}, "added_tokens_decoder is .*an object"),
        ("added_tokens", {"<tool>": "last"}, '<tool> is "last"'),
        ("config", {"max_position_embeddings": "8k"}, 'max_position_embeddings is "8k"'),
    ],
)
def test_a_wrong_value_is_named_with_its_file_and_key(write, name, content, message):
    with pytest.raises(ModelError, match=f"{name}.json: .*{message}") as caught:
        load_folder(write("tokenizer.json", **{name: content}))
    assert "ownload" not in str(caught.value)


PANIC = {"type": "Precompiled", "precompiled_charsmap": None}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.model", "", "does not read tokenizer.model. transformers can write one"),
        ("vocab.json", "{}", "merges.txt is missing"),
        ("vocab.txt", "a", "how the tokenizer of 'llama' splits text. transformers can write one"),
        ("tokenizer.json", '{"model": {"vocab', "If it was cut short, download it again"),
        ("tokenizer.json", '{"model": {},}', r"line 1 column 1\d .*Correct it there"),
        ("tokenizer.json", "```json\n{}\n```", "Correct it there"),
        ("tokenizer.json", '{"model": {"type": "Future"}}', "tokenizers .* cannot read"),
        ("tokenizer.json", json.dumps({"normalizer": PANIC}), "tokenizers .* cannot read"),
    ],
)
def test_a_tokenizer_that_cannot_be_read_gets_a_cure_that_helps(write, name, content, message):
    folder = write()
    (folder / name).write_text(content)
    with pytest.raises(ModelError, match=message):
        load_folder(folder)


def test_a_token_that_the_model_has_no_id_for_stays_text(tiny_folder, tmp_path, caplog):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    amend_json(folder / "tokenizer_config.json", pad_token="[PAD]")
    tokenizer, _ = load_folder(folder)
    assert len(tokenizer.encode("[PAD]", controls=True)) > 1
    assert "no ids for these tokens, so they are text: [PAD]" in caplog.text
