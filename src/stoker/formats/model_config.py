"""config.json: the keys that every model has, and those of the models that Stoker builds."""

# ruff: noqa: RUF012  (Pydantic copies mutable defaults.)

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from stoker.core.errors import UnsupportedModelError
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
Softcap = Annotated[Divisor, Field(le=1 / LEAST_DIVISOR)]
Taps = Annotated[int, Field(gt=1, le=16)]
_CHANGE_THE_RESULT = (
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "per_layer_config",
    "use_bidirectional_attention",
)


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
    mscale: Multiplier | None = None
    mscale_all_dim: Multiplier | None = None
    llama_4_scaling_beta: Multiplier | None = None
    short_factor: list[Divisor] | None = None
    long_factor: list[Divisor] | None = None


class DecoderConfig(JsonDocument):
    """With transformers' defaults for Llama. A family that has more keys has a subclass."""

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

    rope_parameters: dict[str, Any] = {}
    rope_scaling: dict[str, Any] = {}
    rope_theta: Divisor = 10_000
    partial_rotary_factor: Annotated[float, Field(ge=0, le=1)] = 1
    original_max_position_embeddings: Size | None = None

    @classmethod
    def of(cls, stored: Json, **defaults: object) -> Self:
        """`defaults` are what transformers takes for keys that are left out, but not for null."""
        for key in _CHANGE_THE_RESULT:
            if stored.get(key) and key not in cls.model_fields:
                raise UnsupportedModelError(f"The config sets {key!r}, which is not implemented.")
        return cls.parse(defaults | stored, "config.json")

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
