"""All of a decoder's weights, converted in the order in which a step reads them."""

from stoker.backends.native.layers import layer_inputs
from stoker.backends.native.layers.attention import AttentionLayer
from stoker.backends.native.layers.feed_forward import FeedForward
from stoker.backends.native.layers.recurrent import recurrent_layers
from stoker.backends.native.projections import Projection
from stoker.backends.native.weights import Converter
from stoker.backends.weight_cache import NamedTensors
from stoker.models.tensor_shapes import EMBEDDING, FINAL_NORM, HEAD


def convert_decoder(converter: Converter) -> NamedTensors:
    model = converter.model
    attentions, recurrent = model.attentions, recurrent_layers(model)
    for index in range(len(model.layers)):
        at = f"model.layers.{index}"
        yield converter.norm(f"{at}.input_layernorm")
        yield from (recurrent.get(index) or AttentionLayer(at, attentions[index])).convert(
            converter
        )
        if model.output_norms:
            yield converter.norm(f"{at}.post_attention_layernorm")
        yield from FeedForward(model, index).convert(converter)
        if model.layer_scalars:
            yield f"{at}.layer_scalar", converter.floats(f"{at}.layer_scalar")
    yield converter.norm(FINAL_NORM)
    head = Projection.of(EMBEDDING if model.tied_head else HEAD)
    yield from converter.matrix(head, converter.normed_sizes(FINAL_NORM))
    if not model.tied_head:
        yield from converter.matrix(Projection.of(EMBEDDING))
    if model.layer_input_width:
        yield from layer_inputs.convert(converter)
    converter.report_progress(1.0)
