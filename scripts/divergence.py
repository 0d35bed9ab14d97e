"""Prints the mean KL divergence of Stoker's logits from float32 transformers, over prose.

usage: python scripts/divergence.py TOKENS HUB_NAME [GGUF_FILE ...]
The model itself is measured at int8 and int4, and each file on the kernels and on llama.cpp.
"""

import sys
from pydoc_data.topics import topics

import numpy as np
import platformdirs
import torch
import transformers

from stoker.backends import load_backend
from stoker.catalog import find_model
from stoker.core.backend import Chunk
from stoker.core.models import LoadOptions

WINDOW = 512
PAGES = ("objects", "execmodel", "types", "specialnames")


def prose():
    """The paragraphs of Python's language reference, which every installation has."""
    paragraphs = (each for page in PAGES for each in topics[page].split("\n\n"))
    return "\n\n".join(" ".join(each.split()) for each in paragraphs if each[:1].isalpha())


def reference(folder, tokens):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].log_softmax(-1)


def divergences(name, settings, tokens, expected):
    options = LoadOptions(
        platformdirs.user_cache_path("stoker"), torch.get_num_threads(), 12 * 2**30, **settings
    )
    backend = load_backend(find_model(name), options)
    handle, size = backend.create(), backend.limits.batch_tokens
    for start in range(0, len(tokens), size):
        part = tokens[start : start + size]
        actual = torch.tensor(backend.forward([Chunk(handle, part, len(part))])).log_softmax(-1)
        wanted = expected[start : start + size]
        yield from (wanted.exp() * (wanted - actual)).sum(-1).tolist()


def main(count, name, *files):
    folder = find_model(name).path
    tokens = transformers.AutoTokenizer.from_pretrained(folder).encode(prose())[: int(count)]
    expected = reference(folder, tokens)
    variants = [(name, "precision", each) for each in ("int8", "int4")]
    variants += [(file, "backend", each) for file in files for each in ("native", "llamacpp")]
    for model, setting, choice in variants:
        values = list(divergences(model, {setting: choice}, tokens, expected))
        print(
            f"{model}, {choice}: {np.mean(values[:WINDOW]):.4f} over the first {WINDOW} tokens, "
            f"{np.mean(values):.4f} over {len(values)}, "
            f"{np.mean(values[-WINDOW:]):.4f} over the last {WINDOW}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
