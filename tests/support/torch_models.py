"""Tiny random models of families that run on PyTorch alone. Each has a context of 2,048."""

from tests.support.models import write_tiny_chat_model

FAMILIES = {
    "gpt2": {},
    "mamba": {"state_size": 8, "tie_word_embeddings": False},
    "jamba": {
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "expert_layer_period": 2,
        "expert_layer_offset": 0,
        "num_experts": 4,
        "mamba_d_state": 8,
    },
    "granitemoehybrid": {
        "layer_types": ["mamba", "attention"],
        "num_local_experts": 4,
        "shared_intermediate_size": 64,
        "mamba_n_heads": 8,
        "mamba_d_state": 8,
        "mamba_chunk_size": 32,
    },
}


def write_tiny_family(folder, family):
    """With SmolLM2's tokenizer and template. Returns the transformers model."""
    return write_tiny_chat_model(folder, family, **FAMILIES[family])


def write_tiny_gpt2(folder):
    return write_tiny_family(folder, "gpt2")
