"""Tiny models, with the keys and tensors that `ollama create` was seen to write for them."""

import numpy as np

from tests.support.gguf import prefixed, renamed_weights

MEDIA = np.ones((8, 8), np.float32)


def _sizes(config):
    return {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": 128,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": 2,
        "attention.key_length": 32,
        "attention.value_length": 32,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e4,
    }


def _named(model, names):
    """`names` replace parts of transformers' names, in order."""
    tensors = {name: each.numpy() for name, each in model.state_dict().items()}
    names |= {"model.layers": "blk", "model.embed_tokens": "token_embd", "lm_head": "output"}
    names |= {"model.norm": "output_norm", "input_layernorm": "attn_norm"}
    names |= {f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"}
    names |= {f"self_attn.{part}_norm": f"attn_{part}_norm" for part in "qk"}
    names |= {f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")}
    for old, new in names.items():
        tensors = {name.replace(old, new): each for name, each in tensors.items()}
    return tensors


def _split(tensors, fused, *parts):
    """Each part is a name, and its rows of each expert."""
    for name in [name for name in tensors if fused in name]:
        whole = tensors.pop(name)
        tensors |= {name.replace(fused, part): whole[:, rows] for part, rows in parts}


def gpt_oss(model, *, fused):
    """Up to Ollama 0.12.5, it is `fused`. The experts are still floats."""
    names = {"self_attn.o_proj": "attn_out", "self_attn.sinks": "attn_sinks"}
    names |= {"post_attention_layernorm": "ffn_norm", "mlp.router": "ffn_gate_inp"}
    for part in ("gate_up", "down"):
        names[f"mlp.experts.{part}_proj_bias"] = f"ffn_{part}_exps.bias"
        names[f"mlp.experts.{part}_proj"] = f"ffn_{part}_exps.weight"
    tensors = {
        name: each.swapaxes(1, 2) if each.ndim == 3 else each
        for name, each in _named(model, names).items()
    }
    if fused:
        for name in [name for name in tensors if ".attn_q." in name]:
            parts = [tensors.pop(name.replace("attn_q", f"attn_{part}")) for part in "qkv"]
            tensors[name.replace("attn_q", "attn_qkv")] = np.concatenate(parts)
    else:
        _split(tensors, "gate_up", ("gate", np.s_[::2]), ("up", np.s_[1::2]))
    keys = _sizes(model.config) | {
        "attention.layer_norm_rms_epsilon": 1e-5,
        "attention.sliding_window": 40,
        "expert_count": 6,
        "expert_used_count": 2,
        "rope.scaling.factor": 4.0,
        "rope.scaling.original_context_length": 512,
    }
    return prefixed("gptoss", keys), tensors


def _tiled(array, axis, start=0):
    """From `start`, the value heads of each key head no longer adjoin."""
    order = np.arange(start, array.shape[axis]).reshape(2, 2, -1).swapaxes(0, 1).ravel()
    return array.take([*range(start), *order], axis)


def qwen35(model):
    parts = {"in_proj_qkv": "attn_qkv", "in_proj_z": "attn_gate", "out_proj": "ssm_out"}
    parts |= {"in_proj_a": "ssm_alpha", "in_proj_b": "ssm_beta", "conv1d": "ssm_conv1d"}
    parts |= {"dt_bias": "ssm_dt", "A_log": "ssm_a", "norm": "ssm_norm"}
    names = {f"linear_attn.{old}": new for old, new in parts.items()}
    names |= {"self_attn.o_proj": "attn_output", "post_attention_layernorm": "post_attention_norm"}
    names |= {"mlp.gate.": "ffn_gate_inp.", "mlp.shared_expert_gate": "ffn_gate_inp_shexp"}
    for part in ("gate_up", "gate", "up", "down"):
        names[f"mlp.experts.{part}_proj"] = f"ffn_{part}_exps.weight"
        names[f"mlp.shared_expert.{part}_proj"] = f"ffn_{part}_shexp"
    changes = {
        "ssm_a": lambda x: -np.exp(_tiled(x, 0)),
        "ssm_out": lambda x: _tiled(x, 1),
        "ssm_norm": lambda x: x,
        **dict.fromkeys(["attn_qkv", "ssm_conv1d"], lambda x: _tiled(x.squeeze(), 0, start=128)),
        **dict.fromkeys(["attn_gate", "ssm_alpha", "ssm_beta", "ssm_dt"], lambda x: _tiled(x, 0)),
    }
    tensors = {}
    for name, each in _named(model, names).items():
        change = changes.get(name.removesuffix(".weight").rpartition(".")[2])
        tensors[name] = change(each) if change else each + ("_norm" in name)
    _split(tensors, "gate_up", ("gate", np.s_[:96]), ("up", np.s_[96:]))
    keys = _sizes(model.config) | {
        "attention.head_count_kv": [0, 2, 0, 2],
        "full_attention_interval": 2,
        "rope.dimension_count": 8,
        "rope.mrope_interleaved": True,
        "ssm.conv_kernel": 4,
        "ssm.group_count": 2,
        "ssm.inner_size": 256,
        "ssm.state_size": 32,
        "ssm.time_step_rank": 4,
        "ssm.v_head_reordered": True,
        "vision.block_count": 1,
        "mrope_sections": [2, 1, 1],
        "rope.mrope_section": [2, 1, 1],
        **dict.fromkeys(["image_token_id", "vision_start_token_id", "vision_end_token_id"], 5),
    }
    if sparse := "moe" in model.config.model_type:
        keys |= {"expert_count": 6, "expert_used_count": 3, "feed_forward_length": 0}
        keys |= {"expert_feed_forward_length": 96, "expert_shared_feed_forward_length": 64}
    tensors |= dict.fromkeys(["mtp.fc.weight", "v.merger.linear_fc1.weight"], MEDIA)
    return prefixed("qwen35moe" if sparse else "qwen35", keys), tensors


def gemma4(model):
    """Experts are as in the first published files: apart, and with their scale by the router."""
    names = {
        "model.embed_tokens_per_layer": "per_layer_token_embd",
        "model.per_layer_model_projection": "per_layer_model_proj",
        "model.per_layer_projection_norm": "per_layer_proj_norm",
        "self_attn.o_proj": "attn_output",
        "post_attention_layernorm": "post_attention_norm",
        "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
        "pre_feedforward_layernorm": "ffn_norm",
        "post_feedforward_layernorm": "post_ffw_norm",
        "per_layer_input_gate": "inp_gate",
        "per_layer_projection": "proj",
        "post_per_layer_input_norm": "post_norm",
        "router.proj": "ffn_gate_inp",
        "router": "ffn_gate_inp",
        "experts.gate_up_proj": "ffn_gate_up_exps.weight",
        "experts.down_proj": "ffn_down_exps.weight",
        "layer_scalar": "layer_output_scale.weight",
    }
    config, tensors = model.config, _named(model, names)
    del tensors["output.weight"]
    _split(tensors, "gate_up", ("gate", np.s_[:96]), ("up", np.s_[96:]))
    tensors["rope_freqs.weight"] = np.array([1] * 8 + [1e30] * 24, np.float32)
    others = ["a.blk.0.attn_out.weight", "mm.input_projection.weight", "model.vision_tower.weight"]
    keys = _sizes(config) | {
        "attention.shared_kv_layers": config.num_kv_shared_layers,
        "attention.sliding_window": 40,
        "attention.sliding_window_pattern": ["sliding" in each for each in config.layer_types],
        "audio.block_count": 1,
        "embedding_length_per_layer_input": config.hidden_size_per_layer_input,
        "final_logit_softcapping": 3.0,
        "rope.freq_base": 1e6,
        "rope.freq_base_swa": 1e4,
        "vision.block_count": 1,
    }
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        keys |= {key: 64, f"{key}_swa": 32}
    if config.enable_moe_block:
        keys |= {"attention.head_count_kv": [2, 1], "expert_feed_forward_length": 96}
        keys |= {"expert_count": 6, "expert_used_count": 2}
    else:
        keys["feed_forward_length"] = [128, 128, 256, 256]
    return prefixed("gemma4", keys), tensors | dict.fromkeys(others, MEDIA)


def with_tower(metadata, tensors, config, checkpoint):
    """llama.cpp's file of the language model as Ollama's, with the checkpoint's tower in it."""
    name, stated = metadata["general.architecture"], config["vision_config"]
    keys = {
        "vision.block_count": stated.get("depth") or stated["num_hidden_layers"],
        "vision.attention.head_count": stated.get("num_heads") or stated["num_attention_heads"],
        "vision.embedding_length": stated["hidden_size"],
        "vision.num_channels": 3,
        "vision.patch_size": stated["patch_size"],
    }
    if name == "gemma3":
        keys |= {"mm.tokens_per_image": config["mm_tokens_per_image"]}
        keys |= {"vision.feed_forward_length": 100, "vision.image_size": stated["image_size"]}
    else:
        metadata = dict(metadata)
        metadata.pop(f"{name}.n_deepstack_layers", None)
        if name == "qwen35":  # The config states no interval.
            for key in ("full_attention_interval", "attention.recurrent_layers"):
                metadata.pop(f"{name}.{key}", None)
            keys["attention.head_count_kv"] = [0, 2]
        keys |= {
            "rope.mrope_section": metadata.pop(f"{name}.rope.dimension_sections")[:3],
            "vision.deepstack_visual_indexes": stated.get("deepstack_visual_indexes") or None,
            "vision.image_mean": [0.4, 0.5, 0.6],
            "vision.image_std": [0.3, 0.4, 0.5],
            "vision.longest_edge": 128**2,
            "vision.shortest_edge": 32**2,
            "vision.spatial_merge_size": 2,
            "vision.temporal_patch_size": 2,
        }
    return metadata | prefixed(name, keys), tensors | _tower(checkpoint)


def _tower(checkpoint):
    names = {"vision_tower.vision_model.embeddings": "v", "vision_tower.vision_model": "v"}
    names |= {"encoder.layers": "blk", "self_attn.out_proj": "attn_output"}
    names |= {f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"}
    names |= {"multi_modal_projector": "mm", "projection_weight": "projection.weight"}
    names |= {"model.visual": "v", "patch_embed.proj": "patch_embed", "blocks": "blk"}
    names |= {"attn.qkv": "attn_qkv", "attn.proj": "attn_out", "merger_list": "merger"}
    tensors = {}
    for name, each in checkpoint.items():
        for old, new in names.items():
            name = name.replace(old, new)
        if "attn_qkv" in name:
            parts = zip("qkv", np.split(each, 3), strict=True)
            tensors |= {name.replace("qkv", part): rows for part, rows in parts}
        elif each.ndim == 5:
            tensors[name] = each.reshape(-1, *each.shape[2:])
        else:
            tensors[name] = each + name.endswith("emb_norm.weight")
    return {name: each for name, each in tensors.items() if name.startswith(("v.", "mm."))}


def _lfm2_keys(config):
    return _sizes(config) | {
        "attention.head_count_kv": [0, 2, 0],
        "attention.key_length": 16,
        "attention.value_length": 16,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 1e6,
        "shortconv.l_cache": 3,
        "vocab_size": 512,
    }


def lfm2(model):
    """As Ollama 0.15 wrote it. The MLP is narrower than the file says."""
    tensors = {name: each.squeeze() for name, each in renamed_weights("lfm2", model)}
    tensors["output_norm.weight"] = tensors.pop("token_embd_norm.weight")
    return prefixed("lfm2", _lfm2_keys(model.config)), tensors


def lfm2_moe(model):
    named = renamed_weights("lfm2moe", model)
    tensors = {name: each.squeeze() for name, each in named if "_exps" not in name}
    for index, layer in list(enumerate(model.model.layers))[1:]:
        own = layer.feed_forward.state_dict()
        tensors[f"blk.{index}.exp_probs_b.bias"] = own["expert_bias"].numpy()
        for part in ("gate_up", "down"):
            tensors[f"blk.{index}.ffn_{part}_exps.weight"] = own[f"experts.{part}_proj"].numpy()
    _split(tensors, "gate_up", ("gate", np.s_[:96]), ("up", np.s_[96:]))
    keys = _lfm2_keys(model.config) | {
        "expert_count": 6,
        "expert_used_count": 3,
        "expert_feed_forward_length": 96,
        "expert_gating_func": 2,
        "expert_weights_scale": 1.0,
        "leading_dense_block_count": 1,
    }
    return prefixed("lfm2moe", keys), tensors
