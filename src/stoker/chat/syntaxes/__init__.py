"""Each family's way of writing tool calls: a grammar that holds a model to it, and a parser."""

from stoker.chat.syntaxes.base import Offer, Syntax
from stoker.chat.syntaxes.deepseek import DeepSeek
from stoker.chat.syntaxes.gemma import Gemma
from stoker.chat.syntaxes.harmony import Harmony
from stoker.chat.syntaxes.hermes import Hermes
from stoker.chat.syntaxes.llama import Llama
from stoker.chat.syntaxes.mistral import MistralList, MistralNamed, MistralNumbered
from stoker.chat.syntaxes.pythonic import Pythonic
from stoker.chat.syntaxes.qwen_xml import QwenXml

__all__ = ["BUILT_IN", "SYNTAXES", "Offer", "Syntax"]

BUILT_IN = Hermes()
SYNTAXES = (
    BUILT_IN,
    QwenXml(),
    MistralList(),
    MistralNamed(),
    MistralNumbered(),
    Gemma(),
    Harmony(),
    DeepSeek(),
    Pythonic(),
    Llama(),
)
