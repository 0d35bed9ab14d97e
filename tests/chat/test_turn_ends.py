"""The token that ends the assistant's turn in a template ends a reply."""

import pytest

from stoker.chat.turn_ends import with_turn_ends
from stoker.core.models import ModelCard
from stoker.tokenizer.folder import load_folder
from tests.chat.rig import Bytes
from tests.support.encoders import amend_json
from tests.support.models import copy_smol_tokenizer

TOKENIZER = Bytes(["</s>", "<|start|>", "<|end|>", "<|return|>", "<|user|>", "<|assistant|>"])
[EOS] = TOKENIZER.encode("</s>", controls=True)


def each_turn(text):
    return "{% for m in messages %}" + text + "{% endfor %}"


@pytest.mark.parametrize(
    ("template", "added"),
    [
        (each_turn("<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n"), "<|end|>"),
        (each_turn("{{ m.content }} <|end|>\n") + "{{ eos_token }}", "<|end|>"),
        (each_turn("<|{{ m.role }}|>{{ m.content }}"), "<|user|>"),
        (each_turn("{{ m.content }}{{ '<|return|>' if loop.last else '<|end|>' }}"), "<|return|>"),
        ("{% for t in tools %}{% endfor %}" + each_turn("{{ m.content }}<|end|>"), "<|end|>"),
        (each_turn("{{ m.content }}<|end|>{{ eos_token }}"), ""),
        (each_turn("{{ m.reasoning }}<|end|><|start|>{{ m.content }}<|end|>"), ""),
        (each_turn("{{ m.role }}: {{ m.content }}\n"), ""),
        ("{{ messages[0].content }}<|end|>", ""),
        ("{{ raise_exception('no') }}", ""),
    ],
)
def test_only_what_ends_a_whole_turn_is_added(template, added):
    card = ModelCard(None, frozenset({EOS}), {"default": template}, {"eos_token": "</s>"})
    expected = {EOS, *TOKENIZER.encode(added, controls=True)}
    assert with_turn_ends(card, TOKENIZER).end_tokens == expected


def test_a_fine_tunes_own_token_counts_though_it_is_not_marked_special(tmp_path):
    copy_smol_tokenizer(tmp_path)
    amend_json(
        tmp_path / "tokenizer_config.json",
        eos_token="<|endoftext|>",
        added_tokens_decoder={49152: {"content": "<|done|>"}},
        chat_template=each_turn("{{ m.content }}<|done|>"),
    )
    tokenizer, card = load_folder(tmp_path)
    assert card.end_tokens == {0}
    assert with_turn_ends(card, tokenizer).end_tokens == {0, 49152}
