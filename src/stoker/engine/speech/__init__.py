"""Whisper's decoding, by the rules of Radford et al. (2022), over any `SpeechModel`."""
