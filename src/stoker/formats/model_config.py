"""config.json: the keys that every model has, and those of the models that Stoker builds."""

# ruff: noqa: RUF012  (Pydantic copies mutable defaults.)

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from stoker.core.requests import Json
from stoker.formats.documents import JsonDocument, as_list

TokenIds = Annotated[list[int], BeforeValidator(as_list)]
Size = Annotated[int, Field(gt=0, lt=2**31)]
Count = Annotated[int, Field(gt=0, le=2**14)]
"""Of layers or heads, or of a head's channels. A slip must not have a list of billions built."""
LEAST_DIVISOR = 1e-6
"""Far below any model's. To divide by much less would overflow float32."""
Divisor = Annotated[float, Field(ge=LEAST_DIVISOR)]
Multiplier = Annotated[float, Field(ge=-1 / LEAST_DIVISOR, le=1 / LEAST_DIVISOR)]


class _TextConfig(JsonDocument):
    eos_token_id: TokenIds = []
    vocab_size: int | None = None
    max_position_embeddings: int | None = None
    n_positions: int | None = None

    @property
    def context(self) -> int | None:
        """Models with no limit give 0 or -1."""
        return max(self.max_position_embeddings or self.n_positions or 0, 0) or None


class ModelConfig(_TextConfig):
    model_type: str = ""
    architectures: Annotated[list[str], BeforeValidator(as_list)] = []
    auto_map: Json = {}
    id2label: Json = {}
    num_labels: int = 2
    tokenizer_class: str = ""
    text_config: _TextConfig | None = None

    @property
    def text(self) -> _TextConfig:
        """A model that also reads images keeps these apart, or some of them."""
        inner = self.text_config.model_dump(exclude_unset=True) if self.text_config else {}
        return _TextConfig(**inner | self.model_dump(exclude_unset=True))


class BertConfig(JsonDocument):
    model_type: str
    hidden_size: Size = 768
    num_hidden_layers: Count = 12
    num_attention_heads: Count = 12
    hidden_act: str = "gelu"
    layer_norm_eps: NonNegativeFloat = 1e-12
    pad_token_id: int = 1


class _Rope(JsonDocument):
    rope_type: str | None = None
    type: str | None = None
    rope_theta: Divisor | None = None
    partial_rotary_factor: Annotated[float, Field(gt=0, le=1)] | None = None
    max_position_embeddings: Size | None = None
    original_max_position_embeddings: Size | None = None
    factor: Divisor | None = None
    attention_factor: Multiplier | None = None
    low_freq_factor: Multiplier | None = None
    high_freq_factor: Multiplier | None = None
    beta_fast: PositiveFloat | None = None
    beta_slow: PositiveFloat | None = None
    truncate: bool | None = None
    mscale: float | None = None
    mscale_all_dim: float | None = None
    short_factor: list[Divisor] | None = None
    long_factor: list[Divisor] | None = None


class DecoderConfig(JsonDocument):
    """With transformers' defaults for Llama, or for the one family that has the key."""

    vocab_size: Size
    hidden_size: Annotated[int, Field(gt=0, le=2**20)]
    intermediate_size: Size
    num_hidden_layers: Count
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    max_position_embeddings: Size = 2048
    rms_norm_eps: NonNegativeFloat = 1e-6
    hidden_act: str = "silu"
    hidden_activation: str | None = None
    tie_word_embeddings: bool = False

    layer_types: list[str] = []
    sliding_window: NonNegativeInt | None = None
    use_sliding_window: bool = False
    max_window_layers: int = 28
    sliding_window_pattern: Size = 6

    rope_parameters: dict[str, Any] = {}
    rope_scaling: dict[str, Any] = {}
    rope_theta: Divisor = 10_000
    rope_local_base_freq: Divisor = 10_000
    partial_rotary_factor: Annotated[float, Field(ge=0, le=1)] = 1
    original_max_position_embeddings: Size | None = None
    no_rope_layers: list[bool] = []
    no_rope_layer_interval: Size = 4

    query_pre_attn_scalar: Divisor = 256
    attention_multiplier: Multiplier = 1
    embedding_multiplier: Multiplier = 1
    residual_multiplier: Multiplier = 1
    logits_scaling: Divisor = 1

    def rope(self, layer_kind: str) -> Json:
        """transformers 5's `rope_parameters` for such layers, with the lengths filled in."""
        key = "rope_parameters" if self.rope_parameters else "rope_scaling"
        parameters = getattr(self, key)
        rope = _Rope.parse(parameters.get(layer_kind, parameters), f"config.json: {key}")
        longest = self.max_position_embeddings
        return {
            "rope_theta": self.rope_theta,
            "partial_rotary_factor": self.partial_rotary_factor or 1.0,
            "max_position_embeddings": longest,
            "original_max_position_embeddings": self.original_max_position_embeddings or longest,
            **rope.model_dump(exclude_unset=True),
        }
