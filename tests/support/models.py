"""Real models from the hub, and tiny random ones that transformers writes."""

import shutil
from functools import cache

from tokenizers import Tokenizer, models, pre_tokenizers

from stoker.catalog import find_model

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_VOCABULARY = 49152
TINY = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


@cache
def smol_folder():
    return find_model(SMOL).path


def copy_smol_tokenizer(folder):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(smol_folder() / name, folder / name)


def write_tiny_model(folder, model_type, *, shard_size="1GB", **config):
    """Returns the transformers model. Its weights are large enough that every tensor matters."""
    import torch
    import transformers

    torch.manual_seed(0)
    configuration = transformers.AutoConfig.for_model(model_type, **TINY | config)
    model = transformers.AutoModelForCausalLM.from_config(
        configuration, attn_implementation="eager", experts_implementation="eager"
    )
    with torch.no_grad():
        learnt = ("layer_scalar", "expert_bias")
        buffers = [each for name, each in model.named_buffers() if name.endswith(learnt)]
        for parameter in [*model.parameters(), *buffers]:
            parameter.add_(torch.randn_like(parameter) * 0.1)
        for name, parameter in model.named_parameters():
            if name.endswith("A_log"):  # Or a state would be forgotten within a token.
                parameter.uniform_(-5, -1)
            if name.endswith("q_norm.weight") and model_type.startswith("gemma4"):
                parameter.mul_(len(parameter) ** -0.5)  # Its scores have no other scale.
    model.save_pretrained(folder, max_shard_size=shard_size)
    return model.eval()


def write_tiny_chat_model(folder, model_type="llama", **config):
    """Quick to load and to run, with SmolLM2's tokenizer and template. It talks nonsense."""
    model = write_tiny_model(folder, model_type, vocab_size=SMOL_VOCABULARY, **config)
    copy_smol_tokenizer(folder)
    return model


def reference_logits(model, tokens):
    import torch

    with torch.no_grad():
        return model(torch.tensor([list(tokens)])).logits[0].float().numpy()


def write_byte_tokenizer(folder):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({each: at for at, each in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"))
