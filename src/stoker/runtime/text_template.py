"""For an embedding or reranking model that reads its texts through a chat template."""

import json
import re
from collections.abc import Mapping
from itertools import takewhile

from stoker.chat.markers import Markers
from stoker.chat.spans import SpanEncoder
from stoker.chat.template import Template, TemplateRefusedError
from stoker.core.errors import UnsupportedModelError
from stoker.core.models import ModelSource
from stoker.core.tokenizer import Tokenizer
from stoker.formats.encoder_card import MessageFormat
from stoker.tokenizer import load_tokenizer

_QWEN_RERANKER = """\
{% set instruction = messages[0].content if messages[0].role == "system" else
   "Given a web search query, retrieve relevant passages that answer the query" %}
<|im_start|>system
Judge whether the Document meets the requirements based on the Query and the Instruct provided. \
Note that the answer can only be "yes" or "no".<|im_end|>
<|im_start|>user
<Instruct>: {{ instruction }}
<Query>: {{ messages[-2].content }}
<Document>: {{ messages[-1].content }}<|im_end|>
<|im_start|>assistant
<think>

</think>


"""
"""What Qwen3-Reranker was trained on. Its first releases carry only Qwen3's chat template."""
_SLOTS = {"{query}": "messages[-2].content", "{document}": "messages[-1].content"}


class TextTemplate:
    """A text is a message of the role `user`. A pair is one of `query` and one of `document`."""

    def __init__(
        self,
        source: str,
        form: MessageFormat,
        tokenizer: Tokenizer,
        special_tokens: Mapping[str, str],
    ) -> None:
        self._template = Template(source)
        self._structured = form.structured
        self._variables = {"add_generation_prompt": False, **special_tokens, **form.variables}
        self._spans = SpanEncoder(tokenizer, Markers(tokenizer.controls))

    def encode(self, prompt: str, *texts: str) -> list[int]:
        roles = ("query", "document") if len(texts) > 1 else ("user",)
        contents = ({"system": prompt} if prompt else {}) | dict(zip(roles, texts, strict=True))
        messages = [
            {
                "role": role,
                "content": [{"type": "text", "text": text}] if self._structured else text,
            }
            for role, text in self._spans.shield(contents).items()
        ]
        return self._spans.encode(self._template.render(self._variables | {"messages": messages}))

    def ending(self, prompt: str, count: int) -> list[int]:
        """The tokens that follow the last of so many texts."""
        first, second = (self.encode(prompt, *[text] * count) for text in ("a", "b"))
        pairs = zip(reversed(first), reversed(second), strict=False)
        return [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)][::-1]

    def reads(self, count: int) -> bool:
        """Whether each of so many texts shows in the result."""
        probes = [["b" if at == each else "a" for at in range(count)] for each in range(-1, count)]
        try:
            return len({tuple(self.encode("", *texts)) for texts in probes}) == len(probes)
        except TemplateRefusedError:
            return False


def load_text_template(source: ModelSource, form: MessageFormat) -> TextTemplate | None:
    """None for a folder that has no chat template."""
    tokenizer, card = load_tokenizer(source)
    if source.format == "gguf":
        text = _as_jinja(card.templates.get("rerank", ""))
    elif not (text := card.templates.get("default", "")):
        return None
    template = TextTemplate(text, form, tokenizer, card.special_tokens)
    if template.reads(2 if source.task == "rerank" else 1):
        return template
    if source.task == "rerank" and form.is_qwen3:
        return TextTemplate(_QWEN_RERANKER, MessageFormat(), tokenizer, {})
    roles = "query and document" if source.task == "rerank" else "user"
    raise UnsupportedModelError(
        f"The chat template of {source.id} leaves out messages of the roles {roles}, so the model "
        "would not see its texts. Put the template that it was trained with in chat_template.jinja."
    )


def _as_jinja(template: str) -> str:
    """From llama.cpp's kind, which has only the two slots."""
    pieces = re.split(f"({'|'.join(map(re.escape, _SLOTS))})", template)
    values = (_SLOTS.get(piece) or json.dumps(piece, ensure_ascii=False) for piece in pieces)
    return "".join("{{ " + value + " }}" for value in values)
