"""What the descriptions share in reading a config.json."""

from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.requests import Json
from stoker.formats.documents import JsonDocument
from stoker.formats.model_config import Count, DecoderConfig, Size
from stoker.models import stack
from stoker.models.encoders.description import Activation
from stoker.models.rotary import Rotary, describe_rotary

OTHER_FORMATS = "Use an ONNX, OpenVINO or GGUF file of the model."
ACTIVATIONS: dict[str, Activation] = {**stack.ACTIVATIONS, "relu": "relu"}
_Width = Annotated[int, Field(gt=0, le=2**20)]


class BertConfig(JsonDocument):
    """With transformers' defaults for BERT."""

    vocab_size: Size = 30_522
    hidden_size: _Width = 768
    intermediate_size: _Width = 3072
    num_hidden_layers: Count = 12
    num_attention_heads: Count = 12
    max_position_embeddings: Size = 512
    type_vocab_size: Count = 2
    layer_norm_eps: NonNegativeFloat = 1e-12
    hidden_act: str = "gelu"
    pad_token_id: Annotated[int, Field(ge=-1)] = 1

    @property
    def head_size(self) -> int:
        if self.hidden_size % self.num_attention_heads:
            raise ModelError(
                f"config.json: hidden_size is {self.hidden_size}, and should be a multiple of "
                f"num_attention_heads, which is {self.num_attention_heads}."
            )
        return self.hidden_size // self.num_attention_heads

    def sizes(self) -> dict[str, Any]:
        """As a description calls them."""
        return {
            "vocabulary": self.vocab_size,
            "width": self.hidden_size,
            "mlp_width": self.intermediate_size,
            "heads": self.num_attention_heads,
            "head_size": self.head_size,
        }

    def rotary(self, rope: Json) -> Rotary:
        """`rope` is transformers' `rope_parameters`."""
        config = DecoderConfig.parse(self.model_dump() | {"rope_parameters": rope}, "config.json")
        try:
            return describe_rotary(config.rope(""), self.head_size, None)
        except KeyError as error:
            raise ModelError(f"config.json: the rope scaling lacks {error}. Add it.") from None


def require(config: Json, **implemented: tuple[object, ...]) -> None:
    """Refuses any other value of these keys than those given, or null."""
    for key, values in implemented.items():
        if (value := config.get(key)) is not None and value not in values:
            found = "is set" if isinstance(value, dict) else f"is {value!r}"
            only = f" (only {', '.join(map(str, values))})" if values else ""
            raise UnsupportedModelError(
                f"Its {key} {found}, which is not implemented for embedding or reranking from "
                f"safetensors{only}. {OTHER_FORMATS}"
            )
