"""OpenAI's transcriptions and translations."""

from stoker.dialects.audio.request import AudioBody
from stoker.dialects.audio.response import TranscriptResponder, write_transcript

__all__ = ["AudioBody", "TranscriptResponder", "write_transcript"]
