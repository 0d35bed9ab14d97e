"""An OpenAI-compatible server for language models, for the machines people already have."""

__version__ = "0.1.0"
