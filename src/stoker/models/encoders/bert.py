"""BERT, and the RoBERTa family, which differs in its first position and its classifier's names."""

from stoker.core.errors import ModelError
from stoker.core.requests import Json
from stoker.formats.encoder_card import first_position
from stoker.models.encoders.description import BertLayer, BertLike, Classifier, Dense
from stoker.models.encoders.reading import ACTIVATIONS, BertConfig, require

_LAYER = "encoder.layer.{}"
_NAMES = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "types": "embeddings.token_type_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
    "qkv_proj": " ".join(f"{_LAYER}.attention.self.{part}" for part in ("query", "key", "value")),
    "o_proj": f"{_LAYER}.attention.output.dense",
    "attention_norm": f"{_LAYER}.attention.output.LayerNorm",
    "up_proj": f"{_LAYER}.intermediate.dense",
    "down_proj": f"{_LAYER}.output.dense",
    "mlp_norm": f"{_LAYER}.output.LayerNorm",
}
BERT_CLASSIFIER = Classifier("cls", (Dense("pooler.dense", "tanh"), Dense("classifier")))
_ROBERTA_CLASSIFIER = Classifier(
    "cls", (Dense("classifier.dense", "tanh"), Dense("classifier.out_proj"))
)


def describe_bert(stored: Json) -> BertLike:
    require(
        stored,
        position_embedding_type=("absolute",),
        hidden_act=tuple(ACTIVATIONS),
        is_decoder=(False,),
    )
    config, kind = BertConfig.parse(stored, "config.json"), stored["model_type"]
    first = first_position(kind, config.pad_token_id)
    if first >= config.max_position_embeddings:
        raise ModelError("config.json: pad_token_id leaves none of max_position_embeddings.")
    return BertLike(
        layers=(BertLayer(),) * config.num_hidden_layers,
        **config.sizes(),
        context=config.max_position_embeddings - first,
        epsilon=config.layer_norm_eps,
        activation=ACTIVATIONS[config.hidden_act],
        classifier=BERT_CLASSIFIER if kind == "bert" else _ROBERTA_CLASSIFIER,
        namings=(_NAMES,),
        biased=frozenset(role for role in _NAMES if role.endswith(("_proj", "_norm"))),
        first_position=first,
        token_types=config.type_vocab_size,
    )
