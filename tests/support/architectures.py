"""A tiny config of each architecture, with every feature that it has turned on."""

LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 4.0,
    "original_max_position_embeddings": 512,
}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.3, 1.6, 2.0, 2.5],
    "long_factor": [4.0] * 6,
}
GEMMA_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
}
ALTERNATING = ["sliding_attention", "full_attention"]
DENSE = {
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True, "shard_size": "100KB"}),
    "llama3": ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "mistral": ("mistral", {"sliding_window": 40, "head_dim": 32}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 32, "rope_parameters": YARN}),
    "gemma3": (
        "gemma3_text",
        {
            "head_dim": 32,
            "sliding_window": 40,
            "layer_types": ALTERNATING,
            "query_pre_attn_scalar": 24,
            "rope_parameters": GEMMA_ROPES,
        },
    ),
    "phi3": ("phi3", {"sliding_window": 40}),
    "phi4-mini": ("phi3", {"rope_parameters": LONGROPE, "original_max_position_embeddings": 256}),
    "granite": (
        "granite",
        {
            "embedding_multiplier": 12.0,
            "residual_multiplier": 0.22,
            "attention_multiplier": 0.1,
            "logits_scaling": 8.0,
        },
    ),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2}),
}


# No size is a multiple of anything. OpenVINO's paged attention does not take such heads.
ODD = {"vocab_size": 301, "hidden_size": 90, "intermediate_size": 77, "num_attention_heads": 3}
ODD |= {"num_key_value_heads": 1, "head_dim": 22}
PADDED = {
    "odd-llama": ("llama", ODD | {"attention_bias": True, "mlp_bias": True}),
    "odd-gemma3": ("gemma3_text", DENSE["gemma3"][1] | ODD | {"head_dim": 80}),
    "odd-qwen3": ("qwen3", ODD | {"hidden_act": "gelu", "num_attention_heads": 7}),
}

GRANITE = DENSE["granite"][1]
EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2}
QWEN_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 96}
GPT_OSS = EXPERTS | {"head_dim": 32, "sliding_window": 40, "swiglu_limit": 1.5}
GPT_OSS |= {"rope_parameters": YARN | {"truncate": False}}
SPARSE = {
    "mixtral": ("mixtral", EXPERTS),
    "qwen3-moe": ("qwen3_moe", QWEN_EXPERTS | {"norm_topk_prob": True}),
    "qwen3-moe-mixed": ("qwen3_moe", QWEN_EXPERTS | {"mlp_only_layers": [0]}),
    "granite-moe": ("granitemoe", GRANITE | EXPERTS),
    "granite-moe-shared": (
        "granitemoeshared",
        EXPERTS | {"shared_intermediate_size": 96, "attention_multiplier": 0.25},
    ),
    "gpt-oss": ("gpt_oss", GPT_OSS),
    "odd-gpt-oss": ("gpt_oss", GPT_OSS | ODD | {"num_local_experts": 70}),
    "odd-mixtral": ("mixtral", EXPERTS | ODD),
}

MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 32, "shared_intermediate_size": 96}
MAMBA |= {"num_hidden_layers": 3, "layer_types": ["mamba", "attention", "mamba"]}
DELTA_NET = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "head_dim": 32}
DELTA_NET |= {"linear_key_head_dim": 32, "linear_value_head_dim": 64}
DELTA_NET |= {"num_hidden_layers": 4, "full_attention_interval": 2}
CONVOLUTIONS = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
HYBRID = {
    "granite4": ("granitemoehybrid", GRANITE | MAMBA | EXPERTS),
    "granite4-dense": (
        "granitemoehybrid",
        MAMBA
        | dict.fromkeys(EXPERTS, 0)
        | {"mamba_n_groups": 2, "mamba_proj_bias": True, "position_embedding_type": "rope"},
    ),
    "qwen3.5": ("qwen3_5_text", DELTA_NET),
    "qwen3.5-moe": (
        "qwen3_5_moe_text",
        DELTA_NET | QWEN_EXPERTS | {"shared_expert_intermediate_size": 64},
    ),
    "lfm2": ("lfm2", CONVOLUTIONS | {"conv_bias": True, "block_multiple_of": 32}),
    "lfm2-moe": (
        "lfm2_moe",
        CONVOLUTIONS | QWEN_EXPERTS | {"num_dense_layers": 1, "routed_scaling_factor": 1.5},
    ),
}

MINISTRAL_ROPE = YARN | {"original_max_position_embeddings": 32, "factor": 64.0}
MINISTRAL_ROPE |= {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
GEMMA4 = {"head_dim": 32, "global_head_dim": 64, "sliding_window": 40}
GEMMA4 |= {"final_logit_softcapping": 3.0, "layer_types": ALTERNATING}
NEWER = {
    "ministral3": ("ministral3", {"head_dim": 32, "rope_parameters": MINISTRAL_ROPE}),
    "gemma2": (
        "gemma2",
        {
            "head_dim": 32,
            "sliding_window": 40,
            "query_pre_attn_scalar": 32,
            "attn_logit_softcapping": 1.5,
            "final_logit_softcapping": 3.0,
        },
    ),
    "gemma4-small": (
        "gemma4_text",
        GEMMA4
        | {"num_hidden_layers": 4, "layer_types": ALTERNATING * 2, "num_kv_shared_layers": 2}
        | {"hidden_size_per_layer_input": 64, "vocab_size_per_layer_input": 512}
        | {"use_double_wide_mlp": True},
    ),
    "gemma4-moe": (
        "gemma4_text",
        GEMMA4
        | {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True}
        | {"num_global_key_value_heads": 1, "enable_moe_block": True, "num_experts": 6}
        | {"top_k_experts": 2, "moe_intermediate_size": 96},
    ),
}
CASES = DENSE | PADDED | SPARSE | HYBRID | NEWER
