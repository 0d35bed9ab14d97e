"""Whisper's tokenizer, and which of its tokens do what."""

from pathlib import Path

from stoker.core.errors import ModelError
from stoker.core.languages import LANGUAGE_NAMES
from stoker.core.speech import WINDOW_TICKS, SpeechTokens
from stoker.core.tokenizer import Tokenizer
from stoker.formats.whisper_config import WhisperConfig
from stoker.tokenizer.assembly import assemble
from stoker.tokenizer.huggingface import HuggingFaceTokenizer


def load_speech_tokenizer(folder: Path) -> tuple[Tokenizer, SpeechTokens]:
    model, tokenizer = WhisperConfig.of_folder(folder), HuggingFaceTokenizer(assemble(folder)[0])
    controls: dict[str, int] = {spelling: token for token, spelling in tokenizer.controls.items()}

    def find(*names: str) -> int:
        for name in names:
            if (token := controls.get(f"<|{name}|>", model.vocab_size)) < model.vocab_size:
                return token
        raise _mismatch(folder, f"the model has no <|{names[0]}|>")

    codes = [code for code in LANGUAGE_NAMES if f"<|{code}|>" in controls]
    vocabulary = range(model.vocab_size)
    tokens = SpeechTokens(
        end=find("endoftext"),
        start=find("startoftranscript"),
        previous=find("startofprev"),
        translate=find("translate"),
        transcribe=find("transcribe"),
        no_speech=find("nospeech", "nocaptions"),
        no_timestamps=find("notimestamps"),
        languages={code: find(code) for code in codes if model.is_multilingual},
        suppressed=tuple(filter(vocabulary.__contains__, model.suppress_tokens)),
    )
    if (count := model.vocab_size - tokens.first_timestamp) != WINDOW_TICKS + 1:
        raise _mismatch(folder, f"it leaves {count} tokens for {WINDOW_TICKS + 1} timestamps")
    return tokenizer, tokens


def _mismatch(folder: Path, problem: str) -> ModelError:
    return ModelError(
        f"The tokenizer in {folder} is not this Whisper's: {problem}. Take the tokenizer's files "
        "from the original model."
    )
