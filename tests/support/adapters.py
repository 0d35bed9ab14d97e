"""LoRA adapters: some that PEFT trains, and some that are only written as it would write them."""

import copy
import json
import warnings

import numpy as np
from safetensors.numpy import save_file

from tests.support.gguf import write_gguf
from tests.support.models import TINY

QUERIES = "model.layers.0.self_attn.q_proj"


def factors(module=QUERIES, *, inputs=TINY["hidden_size"], outputs=TINY["hidden_size"], rank=8):
    random = np.random.default_rng(0)
    return {
        f"{module}.lora_A.weight": random.standard_normal((rank, inputs), np.float32),
        f"{module}.lora_B.weight": random.standard_normal((outputs, rank), np.float32),
    }


def write_adapter(folder, base, tensors=None, **config):
    folder.mkdir(parents=True, exist_ok=True)
    config = {"peft_type": "LORA", "base_model_name_or_path": base and str(base), "r": 8} | config
    (folder / "adapter_config.json").write_text(json.dumps(config))
    tensors = factors() if tensors is None else tensors
    named = {f"base_model.model.{name}": tensor for name, tensor in tensors.items()}
    save_file(named, folder / "adapter_model.safetensors")
    return folder


def write_gguf_adapter(path, metadata=None, tensors=None):
    settings = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 16.0}
    a, b = factors().values()
    pair = {"blk.0.attn_q.weight.lora_a": a, "blk.0.attn_q.weight.lora_b": b}
    write_gguf(path, settings | (metadata or {}), pair | (tensors or {}))
    return path


def train_adapter(folder, model, *, seed=0, **config):
    """Saves it after three steps. Returns PEFT's model, over a copy of transformers' one."""
    import peft
    import torch

    torch.manual_seed(seed)
    config = peft.LoraConfig(**{"task_type": "CAUSAL_LM", "lora_alpha": 16} | config)
    with warnings.catch_warnings(action="ignore"):  # Of tied weights, and of what is saved.
        adapted = peft.get_peft_model(copy.deepcopy(model), config)
        trained = [each for each in adapted.parameters() if each.requires_grad]
        optimiser, tokens = torch.optim.Adam(trained, 0.01), torch.randint(3, 256, (2, 16))
        for _ in range(3):
            optimiser.zero_grad()
            adapted(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
            optimiser.step()
        adapted.save_pretrained(folder)
    return adapted.eval()
