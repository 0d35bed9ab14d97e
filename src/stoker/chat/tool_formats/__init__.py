"""Each family's tool-call format: a grammar that holds a model to it, and a parser."""

from stoker.chat.tool_formats import addressed, deepseek, elements, glm, kimi, lists, mistral, named
from stoker.chat.tool_formats.base import ToolCallFormat, ToolPolicy
from stoker.chat.tool_formats.gemma import Gemma
from stoker.chat.tool_formats.harmony import Harmony
from stoker.chat.tool_formats.hermes import Hermes
from stoker.chat.tool_formats.llama import Llama
from stoker.chat.tool_formats.pythonic import Pythonic

__all__ = ["BUILT_IN", "TOOL_CALL_FORMATS", "ToolCallFormat", "ToolPolicy"]

BUILT_IN = Hermes()
TOOL_CALL_FORMATS = (
    BUILT_IN,
    elements.QwenXml(),
    elements.SeedOss(),
    elements.MiniMaxM2(),
    elements.MiniCpm(),
    glm.Glm45(),
    glm.Glm47(),
    glm.Ling(),
    glm.Hunyuan(),
    deepseek.DeepSeek(),
    deepseek.DeepSeekV31(),
    deepseek.DeepSeekV32(),
    deepseek.DeepSeekV4(),
    mistral.MistralList(),
    mistral.MistralNamed(),
    mistral.MistralNumbered(),
    lists.Granite3(),
    lists.NemotronNano(),
    lists.Apriel(),
    lists.MiniMaxM1(),
    lists.Apertus(),
    lists.CommandR(),
    lists.Cohere2(),
    kimi.KimiK2(),
    kimi.KimiK3(),
    named.Solar(),
    named.GigaChat(),
    named.Functionary31(),
    addressed.Functionary32(),
    addressed.Muse(),
    Gemma(),
    Harmony(),
    Pythonic(),
    Llama(),
)
"""Of two that fit a template equally well, the earlier is taken."""
