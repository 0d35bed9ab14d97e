"""All that Stoker needs to serve the model."""

from pathlib import Path

import torch

from hybrid_model.checkpoint import load_checkpoint
from hybrid_model.model import State
from stoker.plugin import Stateful


def load(folder: Path, device: str) -> Stateful:
    model = load_checkpoint(folder).to(device).eval()

    def step(tokens: list[int], state: State | None, rows: int) -> tuple[torch.Tensor, State]:
        logits, state = model(torch.tensor([tokens], device=device), state)
        return logits[0], state

    return Stateful(step, context=model.config.context)
