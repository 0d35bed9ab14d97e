"""Trains the model on the bytes of a text file, just enough to have something to serve."""

import argparse
from pathlib import Path

import tokenizers
import torch
from torch.nn import functional

from hybrid_model.checkpoint import END_OF_TEXT, save_checkpoint
from hybrid_model.model import Config, HybridModel

_BATCH, _WINDOW = 8, 64


def byte_tokenizer() -> tokenizers.Tokenizer:
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    vocabulary = {piece: index for index, piece in enumerate(sorted(byte_level.alphabet()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens([END_OF_TEXT])
    return tokenizer


def train(text: str, folder: Path, steps: int) -> None:
    torch.manual_seed(0)
    tokenizer = byte_tokenizer()
    tokens = torch.tensor(tokenizer.encode(text + END_OF_TEXT).ids)
    windows = tokens.unfold(0, min(_WINDOW, len(tokens)), 1)
    model = HybridModel(Config(tokenizer.get_vocab_size()))
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for step in range(1, steps + 1):
        batch = windows[torch.randint(len(windows), (_BATCH,))]
        logits, _ = model(batch[:, :-1])
        loss = functional.cross_entropy(logits.mT, batch[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.2f}")
    save_checkpoint(folder, model, tokenizer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("folder", type=Path, help="where the checkpoint goes")
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    try:
        text = arguments.text.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        parser.error(f"{arguments.text} cannot be read: {error}")
    if not text:
        parser.error(f"{arguments.text} is empty.")
    train(text, arguments.folder, arguments.steps)


if __name__ == "__main__":
    main()
