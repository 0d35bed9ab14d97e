"""A Jinja template of ours, and what a model must have to be given it."""

import json
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Self

from stoker.core.requests import Json
from stoker.core.tokenizer import Tokenizer


@dataclass(frozen=True, slots=True)
class Family:
    name: str
    """Of its file in `templates/`."""
    markers: str = ""
    """What must be one token each in the vocabulary, with spaces between."""
    settings: Json = field(default_factory=dict)
    """Variables that are fixed before the file begins."""

    def having(self, **settings: object) -> Self:
        return replace(self, settings=self.settings | settings)

    def suits(self, tokenizer: Tokenizer) -> bool:
        encoded = (tokenizer.encode(marker, controls=True) for marker in self.markers.split())
        return all(len(tokens) == 1 for tokens in encoded)

    def source(self) -> str:
        settings = (
            f"{{%- set {name} = {json.dumps(value, ensure_ascii=False)} -%}}\n"
            for name, value in self.settings.items()
        )
        file = files(__package__) / "templates" / f"{self.name}.jinja"
        return "".join(settings) + file.read_text(encoding="utf-8")


_CHATML = "<|im_start|> <|im_end|>"
_LLAMA3 = "<|start_header_id|> <|end_header_id|> <|eot_id|>"
_MISTRAL = "</s> [INST] [/INST] [TOOL_CALLS]"

PASSTHROUGH = Family("passthrough")
CHATML = Family("chatml", _CHATML)
QWEN2_5 = Family("qwen2.5", _CHATML)
QWEN3 = Family("qwen3", f"{_CHATML} <think>", {"always_reasons": False})
QWEN3_THINKING = QWEN3.having(always_reasons=True)
QWEN3_CODER = Family("qwen3-coder", _CHATML)
QWEN3_5 = Family("qwen3.5", _CHATML)
LFM2 = Family("lfm2", f"{_CHATML} <|tool_list_start|>")
LFM2_5 = Family("lfm2.5", f"{_CHATML} <|tool_call_start|>")
LLAMA2 = Family("llama2", "</s>")
LLAMA3 = Family("llama3", _LLAMA3)
LLAMA3_1 = Family("llama3.1", _LLAMA3)
MISTRAL = Family("mistral", "</s>")
MISTRAL_V3 = Family("mistral-v3", _MISTRAL, {"space": " "})
MISTRAL_NEMO = MISTRAL_V3.having(space="")
MISTRAL_SMALL = Family(
    "mistral-small", f"{_MISTRAL} [SYSTEM_PROMPT] [TOOL_CONTENT]", {"lists_calls": True}
)
MISTRAL_SMALL_3_2 = MISTRAL_SMALL.having(lists_calls=False)
MINISTRAL3 = Family("ministral3", f"{_MISTRAL} [SYSTEM_PROMPT] [ARGS]", {"default_system": ""})
GEMMA = Family("gemma", "<start_of_turn> <end_of_turn>")
GEMMA4_SMALL = Family("gemma4", "<|turn> <turn|>", {"large": False})
GEMMA4_LARGE = GEMMA4_SMALL.having(large=True)
PHI3 = Family("phi3", "<|user|> <|assistant|> <|end|>")
ZEPHYR = Family("zephyr", "</s>")
HARMONY = Family("harmony", "<|start|> <|channel|> <|message|> <|end|>")
