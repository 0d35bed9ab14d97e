"""Writes a hybrid of Qwen3.5-2B's shape with random weights, for benchmarks.

usage: python scripts/random_hybrid.py FOLDER
It has SmolLM2's tokenizer and template. The rest of its vocabulary is computed, but never chosen.
"""

import shutil
import sys
from pathlib import Path

import torch
import transformers

from stoker.catalog import find_model

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPE = {
    "vocab_size": 248_320,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_hidden_layers": 24,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "tie_word_embeddings": True,
}


def main(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(source := find_model(TOKENIZER).path)
    config = transformers.AutoConfig.for_model(
        "qwen3_5_text", eos_token_id=tokenizer.eos_token_id, **SHAPE
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16")
    # Other tokens would be no text, or half a character.
    words = {
        token
        for spelling, token in tokenizer.vocab.items()
        if spelling[1:].isascii() and spelling[1:].isalpha() and spelling[0] == "Ġ"
    }
    with torch.no_grad():
        model.get_input_embeddings().weight[
            [at not in words for at in range(config.vocab_size)]
        ] /= 8
    model.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(source / name, folder / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
