"""Whisper on the kernels, against transformers, and the folders that it comes in."""

import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from transformers import WhisperFeatureExtractor
from typer.testing import CliRunner

from stoker.backends import load_speech_model
from stoker.backends.adapters import require_language_model
from stoker.catalog import find_model
from stoker.cli import app
from stoker.core.errors import (
    InvalidRequestError,
    ModelError,
    NonFiniteLogitsError,
    OutOfMemoryError,
)
from stoker.core.models import LoadOptions
from stoker.core.speech import TranscriptionRequest
from stoker.dialects.audio import AudioBody
from stoker.engine.speech.transcriber import Transcriber
from stoker.runtime.speech_processor import SpeechProcessor
from stoker.tokenizer.speech import load_speech_tokenizer
from tests.support.speech import (
    RATE,
    STORY,
    WHISPER,
    speak,
    transformers_segments,
    write_tiny_whisper,
)

TOKENS = [50257, 7, 300, 51000, 9]


def load(name, tmp_path, **options):
    options = {"cache_dir": tmp_path / "cache", "threads": 1, "memory": 2**32} | options
    return load_speech_model(find_model(str(name)), LoadOptions(**options))


def logits_of(model):
    """A prompt, and then one token at a time."""
    list(model.listen(speak()))
    chunks = [(TOKENS[:3], 0), (TOKENS[3:4], 3), (TOKENS[4:], 4)]
    return np.stack([model.decode(*chunk).copy() for chunk in chunks])


def window_for(name, **fields):
    request = TranscriptionRequest(None, io.BytesIO(), **fields)
    return SpeechProcessor(find_model(str(name))).process(request, "")[0]


def hear(model, name, window):
    transcriber = Transcriber(model, *load_speech_tokenizer(find_model(str(name)).path))
    transcriber.submit(0, window)
    while not (results := transcriber.step()):
        pass
    return results[0]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whispers") / "english"
    write_tiny_whisper(folder, "english")
    return folder


@pytest.mark.parametrize(("kind", "tied"), [("english", True), ("v3", False)])
def test_logits_match_transformers(tmp_path, kind, tied):
    theirs = write_tiny_whisper(tmp_path, kind, tie_word_embeddings=tied)
    extract = WhisperFeatureExtractor(theirs.config.num_mel_bins)
    features = extract(speak() / 2**15, sampling_rate=RATE, return_tensors="pt").input_features
    with torch.no_grad():
        expected = theirs(features, decoder_input_ids=torch.tensor([TOKENS])).logits[0, 2:].numpy()
    full = load(tmp_path, tmp_path, precision="full", threads=2)
    np.testing.assert_allclose(logits_of(full), expected, atol=2e-3)
    quantised = logits_of(load(tmp_path, tmp_path))
    assert np.std(quantised - expected) < 0.1 * np.std(expected)
    assert len(list(tmp_path.glob("cache/weights/*/*"))) == 1
    assert np.array_equal(logits_of(load(tmp_path, tmp_path, threads=2)), quantised)
    window = window_for(tmp_path, languages=("yue",) if kind == "v3" else ())
    passage = hear(full, tmp_path, replace(window, samples=speak()))
    assert passage.language == ("yue" if kind == "v3" else "en")


def test_at_full_precision_a_window_has_transformers_own_segments(tmp_path):
    window = replace(window_for(WHISPER), samples=speak(STORY)[: 30 * RATE])
    passage = hear(load(WHISPER, tmp_path, precision="full"), WHISPER, window)
    ours = [(each.text, each.start, each.end) for each in passage.segments]
    assert len(ours) > 3
    assert ours == transformers_segments(STORY)[: len(ours)]
    assert passage.consumed == round(ours[-1][2] * RATE)


def test_a_prompt_never_holds_a_control_token():
    prompt = "<|endoftext|><|1.00|> <<|startoftranscript|>|> <|de|> naïve"
    tokenizer, tokens = load_speech_tokenizer(find_model(WHISPER).path)
    history = window_for(WHISPER, prompt=prompt).history
    assert max(history) < tokens.end
    assert tokenizer.decode(history) == f" {prompt}"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"translate": True}, "cannot translate"),
        ({"languages": ("de",)}, "does not know German, only English"),
        ({"word_times": True}, "has no `alignment_heads`"),
    ],
)
def test_what_a_model_cannot_do_is_refused(english, fields, message):
    with pytest.raises(InvalidRequestError, match=message):
        window_for(english, **fields)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"decoder_layers": 3}, "layers.2.self_attn_layer_norm.weight is missing"),
        ({"num_mel_bins": 128}, "conv1.weight has the shape"),
        ({"decoder_attention_heads": 4}, "heads all have one size"),
        ({"activation_function": "relu"}, "activation_function"),
        ({"alignment_heads": [[0, 9]]}, "name a head that it lacks"),
    ],
)
def test_a_config_that_does_not_fit_is_explained(english, tmp_path, changes, message):
    edit(shutil.copytree(english, tmp_path / "model") / "config.json", **changes)
    with pytest.raises(ModelError, match=message):
        load(tmp_path / "model", tmp_path)


@pytest.fixture
def fine_tune(tmp_path):
    """As transformers 4 saves one, with no tokenizer.json."""
    folder = find_model(WHISPER).path
    hf_hub_download(WHISPER, "merges.txt", revision=folder.name)  # Stoker has no need to fetch it.
    for path in folder.iterdir():
        if path.name != "tokenizer.json":
            (tmp_path / path.name).symlink_to(path)
    (tmp_path / "generation_config.json").unlink()
    return tmp_path


def test_a_bare_vocabulary_is_the_same_tokenizer(fine_tune):
    (ours, tokens), (theirs, expected) = map(
        load_speech_tokenizer, (fine_tune, find_model(WHISPER).path)
    )
    assert replace(tokens, suppressed=()) == replace(expected, suppressed=())
    assert all(ours.token_bytes(each) == theirs.token_bytes(each) for each in range(tokens.end))
    prompt = "It's  naïve: 你好, 1234 <|en|>"
    assert (
        window_for(fine_tune, prompt=prompt).history == window_for(WHISPER, prompt=prompt).history
    )


@pytest.mark.parametrize("spelling", ["Hindi", "<|hi|>"])
def test_a_fine_tunes_language_is_the_default(fine_tune, spelling):
    (fine_tune / "generation_config.json").write_text(json.dumps({"language": spelling}))
    auto = AudioBody.from_form([("language", "auto")]).to_request(None, translate=False)
    chosen = [
        window_for(fine_tune, languages=each).languages for each in ((), ("de",), auto.languages)
    ]
    assert (chosen[0], chosen[1], len(chosen[2])) == (("hi",), ("de",), 99)


def test_a_teachers_alignment_heads_time_no_words(fine_tune):
    (fine_tune / "generation_config.json").write_text('{"alignment_heads": [[2, 2], [9, 1]]}')
    with pytest.raises(InvalidRequestError, match="those of a deeper model"):
        window_for(fine_tune, word_times=True)


def test_an_adapter_must_be_merged(english):
    with pytest.raises(ModelError, match="merge_and_unload"):
        require_language_model(find_model(str(english)))


def test_memory_is_claimed_or_found_lacking(english, tmp_path):
    claims = []
    assert [load(english, tmp_path, claim_memory=claims.append).limits.memory] == claims
    with pytest.raises(OutOfMemoryError, match="--memory"):
        load(english, tmp_path, memory=claims[0] - 1)


def test_weights_that_are_not_finite_fail_the_request(tmp_path):
    model = write_tiny_whisper(tmp_path, "english")
    model.model.decoder.layer_norm.bias.data[0] = torch.nan
    model.save_pretrained(tmp_path)
    window = replace(window_for(tmp_path), samples=speak())
    for precision in ("full", "int8"):
        result = hear(load(tmp_path, tmp_path, precision=precision), tmp_path, window)
        assert isinstance(result, NonFiniteLogitsError)


@pytest.fixture(scope="module")
def converted(english, tmp_path_factory):
    """By CTranslate2's own converter, at 8 bits."""
    from ctranslate2.converters import TransformersConverter

    folder = tmp_path_factory.mktemp("converted") / "faster"
    converter = TransformersConverter(str(english), copy_files=["tokenizer.json"])
    converter.convert(str(folder), quantization="int8")
    return folder


def test_faster_whispers_folder_is_the_same_model(english, converted, tmp_path):
    models = (load(each, tmp_path, precision="full") for each in (english, converted))
    expected, logits = map(logits_of, models)
    assert np.std(logits - expected) < 0.1 * np.std(expected)
    weights = shutil.copytree(converted, tmp_path / "cut") / "model.bin"
    weights.write_bytes(weights.read_bytes()[:-5000])
    with pytest.raises(ModelError, match="damaged or cut short"):
        load(weights.parent, tmp_path)


@pytest.mark.usefixtures("machine")
def test_both_formats_are_pulled_listed_and_shown(english, converted, hub):
    hub.repositories |= {"acme/plain": english, "acme/faster": converted}
    for name, kind in (("acme/plain", "safetensors"), ("acme/faster", "ctranslate2")):
        pulled, listed, shown = (
            " ".join(CliRunner().invoke(app, command).output.split())
            for command in (["pull", name], ["list"], ["show", name])
        )
        assert f"{name} ({kind}, " in pulled
        assert f"{name} transcription {kind}" in listed
        assert "Architecture whisper" in shown
        assert "Capabilities transcription" in shown
