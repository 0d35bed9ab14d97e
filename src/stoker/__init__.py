"""An OpenAI-compatible server for language models, for the machines people already have."""

from stoker.core.errors import StokerError
from stoker.launcher import serve

__all__ = ["StokerError", "serve"]
__version__ = "0.1.0"
