"""What a GGUF file says of a decoder, under the architecture's name: its config.json, in effect."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from stoker.core.errors import UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.documents import JsonDocument
from stoker.formats.gguf import Gguf
from stoker.formats.model_config import Count, Divisor, Multiplier, Size

_Factor = Annotated[Divisor, BeforeValidator(lambda value: value or 1)]
_Base = Annotated[float, Field(gt=1)]
_Length = Annotated[int, Field(gt=1, lt=2**31)]
_Number = Annotated[int, Field(ge=0, lt=2**31)]
_PER_LAYER = ("feed_forward_length", "attention.head_count", "attention.head_count_kv")
_NEUTRAL = {"attention.causal": True, "rope.scaling.yarn_ext_factor": 1}
"""The value at which a key that is not implemented changes nothing. For any other it is zero."""
_IRRELEVANT = (
    # llama.cpp reads none of these for a decoder with RMS norms.
    "attention.layer_norm_epsilon",
    "rope.scaling.yarn_attn_factor",
    "tensor_data_layout",
    "use_parallel_residual",
    # The embedding's shape tells it.
    "vocab_size",
    # They matter only to images.
    "deepstack_mapping",
    "image_token_index",
    "mm.",
    "n_deepstack_layers",
    "rope.dimension_sections",
    "spatial_merge_size",
    "vision.",
)


class GgufConfig(JsonDocument):
    """With llama.cpp's defaults. An architecture that has more keys has a subclass."""

    block_count: Count
    context_length: _Length
    embedding_length: Annotated[int, Field(gt=0, le=2**20)]
    feed_forward_length: Size
    heads: Count = Field(alias="attention.head_count")
    kv_heads: Count | None = Field(None, alias="attention.head_count_kv")
    key_length: Count | None = Field(None, alias="attention.key_length")
    value_length: Count | None = Field(None, alias="attention.value_length")
    epsilon: NonNegativeFloat = Field(alias="attention.layer_norm_rms_epsilon")

    rope_channels: Count | None = Field(None, alias="rope.dimension_count")
    rope_base: _Base = Field(10_000, alias="rope.freq_base")
    rope_type: str = Field("linear", alias="rope.scaling.type")
    rope_factor: _Factor | None = Field(None, alias="rope.scaling.factor")
    old_rope_factor: _Factor | None = Field(None, alias="rope.scale_linear")
    rope_amplitude: Multiplier = Field(1, alias="rope.scaling.attn_factor", gt=0)
    rope_finetuned: bool = Field(True, alias="rope.scaling.finetuned")
    original_context: _Length | None = Field(None, alias="rope.scaling.original_context_length")
    beta_fast: PositiveFloat | None = Field(None, alias="rope.scaling.yarn_beta_fast")
    beta_slow: PositiveFloat | None = Field(None, alias="rope.scaling.yarn_beta_slow")

    @classmethod
    def of(cls, file: Gguf) -> Self:
        """Refuses by name any key that may change the result, and is not declared.

        If `key` may differ by layer, its list is `key.layers`, and it has the first that is not 0.
        """
        settings = _settings(file)
        declared = {field.alias or name for name, field in cls.model_fields.items()}
        for key, value in list(settings.items()):
            if isinstance(value, list) and f"{key}.layers" in declared:
                settings |= {f"{key}.layers": value, key: next(filter(None, value), None)}
            elif key in _PER_LAYER and isinstance(value, list):
                settings[key] = _same_for_all_layers(key, value)
            elif not (key in declared or key.startswith(_IRRELEVANT) or _is_neutral(key, value)):
                name = f"{file.architecture}.{key}"
                raise UnsupportedModelError(f"The file sets {name!r}, which is not implemented.")
        return cls.parse(settings, file.parts[0])


class WindowedConfig(GgufConfig):
    window: NonNegativeInt = Field(0, alias="attention.sliding_window", lt=2**31)


class LocalRopeConfig(WindowedConfig):
    """Its sliding layers have a rope of their own, which no scaling touches."""

    window_pattern: list[bool] | Size = Field(6, alias="attention.sliding_window_pattern")
    """Whether each layer slides, or the period of those that do not."""
    window_rope_base: _Base = Field(10_000, alias="rope.freq_base_swa")


class ExpertsConfig(GgufConfig):
    """A dense model has zeros here."""

    expert_count: _Number = 0
    expert_used_count: _Number = 0
    expert_width: _Number = Field(0, alias="expert_feed_forward_length")
    shared_expert_width: _Number = Field(0, alias="expert_shared_feed_forward_length")

    @property
    def expert_keys(self) -> Json:
        """In the words of config.json, which differ by family."""
        return {
            "num_experts": self.expert_count,
            "num_local_experts": self.expert_count,
            "num_experts_per_tok": self.expert_used_count,
            "moe_intermediate_size": self.expert_width or self.feed_forward_length,
        }


class HybridConfig(ExpertsConfig):
    kv_heads_by_layer: list[int] = Field([], alias="attention.head_count_kv.layers")
    """Zero for a recurrent layer."""


class StateSpaceConfig(HybridConfig):
    taps: _Number = Field(4, alias="ssm.conv_kernel")
    state_size: Count = Field(128, alias="ssm.state_size")
    groups: Count = Field(1, alias="ssm.group_count")
    state_heads: Count = Field(1, alias="ssm.time_step_rank")
    inner_size: _Number = Field(0, alias="ssm.inner_size")


def _settings(file: Gguf) -> Json:
    return {
        key: value.tolist() if isinstance(value, memoryview) else value
        for key, value in file.settings.items()
        if value != ""
    }


def _is_neutral(key: str, value: object) -> bool:
    return value == _NEUTRAL.get(key, 0)


def _same_for_all_layers(key: str, values: list[Any]) -> Any:
    if len(set(values)) != 1:
        raise UnsupportedModelError(f"The layers differ in {key!r}, which is not implemented.")
    return values[0]
