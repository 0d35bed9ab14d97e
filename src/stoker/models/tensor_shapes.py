"""The tensors that an architecture has, and their shapes.

They go by transformers' names for Llama. A matrix's module ends in `_proj`, unless it is a table
with a row for each token. A parameter that has no module of its own counts as one.
"""

from collections.abc import Iterator

from stoker.models.layers import (
    Architecture,
    Attention,
    DeltaNet,
    Experts,
    Layer,
    Mamba2,
    Recurrent,
)

Shape = tuple[int, ...]
Modules = dict[str, Shape]

EMBEDDING, HEAD, FINAL_NORM = "model.embed_tokens", "lm_head", "model.norm"
LAYER_EMBEDDING = "model.embed_tokens_per_layer"
_BIASED = ("_proj", ".router", ".conv1d")


def tensor_shapes(model: Architecture) -> Iterator[tuple[str, Shape]]:
    """Every weight, and every bias that may go with one. A tied head is among them."""
    for module, shape in _modules(model):
        yield f"{module}.weight", shape
        if module.endswith(_BIASED):
            yield f"{module}.bias", shape[:1]


def is_matrix(module: str) -> bool:
    """Whether it is large, and may be quantised."""
    return module.endswith("_proj") or module in (EMBEDDING, HEAD, LAYER_EMBEDDING)


def matrix_shapes(model: Architecture) -> Modules:
    """The outputs and inputs of each."""
    return {
        module: shape
        for module, shape in _modules(model)
        if is_matrix(module) and not (module == HEAD and model.tied_head)
    }


def convolved_channels(mixer: Recurrent, width: int) -> int:
    if isinstance(mixer, Mamba2):
        return mixer.heads * mixer.head_size + 2 * mixer.groups * mixer.state_size
    if isinstance(mixer, DeltaNet):
        return mixer.heads * mixer.head_size + 2 * mixer.key_heads * mixer.key_size
    return width


def _modules(model: Architecture) -> Iterator[tuple[str, Shape]]:
    yield EMBEDDING, (model.vocabulary, model.width)
    if size := model.layer_input_width:
        yield LAYER_EMBEDDING, (model.vocabulary, len(model.layers) * size)
        yield "model.layer_inputs.in_proj", (len(model.layers) * size, model.width)
        yield "model.layer_inputs.norm", (size,)
    for index, layer in enumerate(model.layers):
        yield from _under(f"model.layers.{index}", _layer(model, layer)).items()
    yield FINAL_NORM, (model.width,)
    yield HEAD, (model.vocabulary, model.width)


def _layer(model: Architecture, layer: Layer) -> Modules:
    width, mixer = model.width, layer.mixer
    if isinstance(mixer, Attention):
        modules = _under("self_attn", _attention(mixer, width))
    else:
        modules = _under("mixer", _recurrent(mixer, width))
    if layer.mlp:
        modules |= _under("mlp", _mlp(layer.mlp.width, width))
        if layer.mlp.scalar_gate:
            modules["mlp.scalar_gate"] = (width,)
    if layer.experts:
        modules |= _experts(layer.experts, width)
    norms = ["input_layernorm", "post_attention_layernorm"]
    if model.output_norms:
        norms += ["pre_feedforward_layernorm", "post_feedforward_layernorm"]
    if size := model.layer_input_width:
        modules |= _under("layer_input", {"gate_proj": (size, width), "out_proj": (width, size)})
        norms.append("layer_input.norm")
    if model.layer_scalars:
        modules["layer_scalar"] = (1,)
    return modules | dict.fromkeys(norms, (width,))


def _attention(mixer: Attention, width: int) -> Modules:
    queries, keys = mixer.heads * mixer.head_size, mixer.kv_heads * mixer.head_size
    has_keys = mixer.shares_kv_with is None
    modules: list[tuple[str, Shape, bool]] = [
        ("q_proj", (queries, width), True),
        ("k_proj", (keys, width), has_keys),
        ("v_proj", (keys, width), has_keys and not mixer.keys_as_values),
        ("gate_proj", (queries, width), mixer.output_gate),
        ("o_proj", (width, queries), True),
        ("q_norm", (mixer.head_size,), mixer.head_norms),
        ("k_norm", (mixer.head_size,), mixer.head_norms and has_keys),
        ("sinks", (mixer.heads,), mixer.sinks),
    ]
    return {name: shape for name, shape, present in modules if present}


def _recurrent(mixer: Recurrent, width: int) -> Modules:
    channels = convolved_channels(mixer, width)
    modules: Modules = {"conv1d": (channels, mixer.taps)}
    if not isinstance(mixer, Mamba2 | DeltaNet):
        return modules | {"in_proj": (3 * width, width), "out_proj": (width, width)}
    heads, inner = mixer.heads, mixer.heads * mixer.head_size
    modules |= {"A_log": (heads,), "dt_bias": (heads,), "out_proj": (width, inner)}
    if isinstance(mixer, Mamba2):
        inputs = inner + channels + heads
        return modules | {"in_proj": (inputs, width), "D": (heads,), "norm": (inner,)}
    sizes = {"qkv": channels, "z": inner, "a": heads, "b": heads}
    modules |= {f"in_{part}_proj": (size, width) for part, size in sizes.items()}
    return modules | {"norm": (mixer.head_size,)}


def _mlp(inner: int, width: int) -> Modules:
    return {"gate_proj": (inner, width), "up_proj": (inner, width), "down_proj": (width, inner)}


def _experts(experts: Experts, width: int) -> Modules:
    modules: Modules = {"router": (experts.count, width)}
    for index in range(experts.count):
        modules |= _under(f"experts.{index}", _mlp(experts.width, width))
    if experts.choice_bias:
        modules["router.choice_bias"] = (experts.count,)
    if experts.own_norms:
        norms = ["router.norm", "pre_feedforward_layernorm_2"]
        norms += ["post_feedforward_layernorm_1", "post_feedforward_layernorm_2"]
        modules |= {"router.per_expert_scale": (experts.count,)} | dict.fromkeys(norms, (width,))
    return modules


def _under(parent: str, modules: Modules) -> Modules:
    return {f"{parent}.{name}": shape for name, shape in modules.items()}
