"""Recordings of espeak-ng's voice in any format, and tiny random Whispers."""

import io
import os
import shutil
import subprocess
import wave
from functools import cache

import av
import numpy as np
import pytest

WHISPER = "openai/whisper-tiny"
RATE = 16_000
SENTENCE = "The children were told to stay inside, because it was going to rain."
STORY = (
    "The ship left the harbour early in the morning. Most of the passengers were still asleep. In "
    "the engine room, four men were already hard at work. They had to keep the fires burning all "
    "day and all night. The captain looked at the sky. He did not like the clouds in the west. By "
    "the afternoon the wind was much stronger. Nobody wanted to eat any dinner that evening. The "
    "next day was warm and clear, and everyone came outside to see the islands. The people waved "
    "their hats, and a band played music in the street."
)
"""It takes a little more than one window to say."""


@cache
def speak(text=SENTENCE, voice="en-us"):
    """Samples of 16 bits, at `RATE`."""
    if not (shutil.which("espeak-ng") or os.environ.get("CI")):
        pytest.skip("It needs espeak-ng.")
    command = ["espeak-ng", "-v", voice, "-s", "150", "--stdout", text]
    resampler = av.AudioResampler("s16", "mono", RATE)
    with av.open(io.BytesIO(subprocess.check_output(command))) as spoken:
        frames = [each for frame in spoken.decode(audio=0) for each in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def silence(seconds):
    return np.zeros(int(seconds * RATE), np.int16)


def wav(*parts, rate=RATE, channels=1):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((channels, 2, rate, 0, "NONE", ""))
        writer.writeframes(np.concatenate(parts).astype(np.int16).tobytes())
    return file.getvalue()


class _Pipe:
    """A writer cannot go back to fill in sizes and durations, as when a browser records."""

    def __init__(self, file):
        self.write = file.write


def encoded(
    samples, container, codec, rate, layout="mono", *, live=False, bit_rate=None, **options
):
    file = io.BytesIO()
    with av.open(_Pipe(file) if live else file, "w", container, options) as output:
        stream = output.add_stream(codec, rate, layout=layout)
        stream.bit_rate = bit_rate or stream.bit_rate or 0
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.rate, frame.pts = RATE, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


@cache
def transformers_segments(text):
    """The text and the times of each segment that transformers hears when this is spoken."""
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    from stoker.catalog import find_model

    folder = find_model(WHISPER).path
    processor = WhisperProcessor.from_pretrained(folder)
    inputs = processor(
        speak(text) / 2**15, sampling_rate=RATE, truncation=False, return_tensors="pt"
    )
    [segments] = WhisperForConditionalGeneration.from_pretrained(folder).generate(
        inputs.input_features,
        task="transcribe",
        return_timestamps=True,
        return_segments=True,
        condition_on_prev_tokens=True,
    )["segments"]
    return [
        (processor.decode(each["tokens"]), *(round(float(each[at]), 2) for at in ("start", "end")))
        for each in segments
    ]


def write_tiny_whisper(folder, kind, **changes):
    """`kind` is the layout of its vocabulary and its input: english or v3."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    from stoker.core.languages import LANGUAGE_NAMES

    text = sorted(pre_tokenizers.ByteLevel.alphabet())
    text += [f"Ġw{index}" for index in range((50256 if kind == "english" else 50257) - len(text))]
    tokenizer = Tokenizer(models.BPE({piece: index for index, piece in enumerate(text)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    languages = [code for code in LANGUAGE_NAMES if code != "yue" or kind == "v3"]
    tasks = "translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"
    controls = "endoftext", "startoftranscript", *languages, *tasks
    tokenizer.add_special_tokens([f"<|{name}|>" for name in controls])
    sizes = {"d_model": 64, "encoder_ffn_dim": 128, "decoder_ffn_dim": 64, "init_std": 0.2}
    sizes |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    sizes |= {"encoder_layers": 2, "decoder_layers": 1 if kind == "v3" else 2}
    config = WhisperConfig(
        vocab_size=tokenizer.get_vocab_size() + 1501,
        num_mel_bins=128 if kind == "v3" else 80,
        max_target_positions=32,
        **sizes | changes,
    )
    torch.manual_seed(0)
    model = WhisperForConditionalGeneration(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += torch.randn_like(parameter) * 0.2
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return model
