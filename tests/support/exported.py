"""Tiny folders as optimum-intel exports them. tests/fixtures/openvino/remake.sh makes them."""

import itertools
import json
import os
import shutil
import string
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import tokenizers

from stoker.backends.openvino.launch import ov  # Through Stoker, which stops its telemetry.
from tests.support.models import TINY

EXPORTS = Path(__file__).parents[1] / "fixtures" / "openvino"
_CONTROLS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
_TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_tiny_exported(folder, name="llama-int4"):
    """A chat model with a context of 2,048, whose tokenizer takes any text. It talks nonsense."""
    shutil.copytree(EXPORTS / name, folder, dirs_exist_ok=True)
    _byte_tokenizer().save(str(folder / "tokenizer.json"))
    settings = dict(zip(("pad_token", "bos_token", "eos_token"), _CONTROLS, strict=True))
    settings["chat_template"] = _TEMPLATE
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@contextmanager
def without_paged_attention():
    """OpenVINO as on a processor for which it has no such kernel."""
    compile_model = ov.Core.compile_model

    def compile_unless_paged(core, graph, *arguments):
        if any(node.get_type_name() == "PagedAttentionExtension" for node in graph.get_ops()):
            raise RuntimeError("No kernel for PagedAttentionExtension")
        return compile_model(core, graph, *arguments)

    with mock.patch.object(ov.Core, "compile_model", compile_unless_paged):
        yield


def environment_without_paged_attention(folder):
    """Variables under which every Python process, a server's workers too, lacks that kernel."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sitecustomize.py").write_text(
        "from tests.support.exported import without_paged_attention\n"
        "(for_good := without_paged_attention()).__enter__()\n"
    )
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(Path(__file__).parents[2])])}


def _byte_tokenizer():
    """The controls, every byte, and pairs of letters to fill the vocabulary."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    pieces = [*_CONTROLS, *sorted(byte_level.alphabet())]
    pairs = itertools.product("Ġetaoinsrh", string.ascii_lowercase)
    merges = list(itertools.islice(pairs, TINY["vocab_size"] - len(pieces)))
    pieces += map("".join, merges)
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(list(_CONTROLS))
    return tokenizer
