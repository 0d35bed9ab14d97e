"""What follows the pooling: a classifier, or sentence-transformers' modules.

It runs once for a text and not for each token, so it is float32 NumPy on every back end.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, TypeAlias, cast, get_args

import numpy as np

from stoker.core.errors import ModelError, UnsupportedModelError
from stoker.core.models import Pooling, Task
from stoker.formats.encoder_card import EncoderCard, Module
from stoker.formats.files import read_json
from stoker.formats.sentence_transformers import DenseConfig
from stoker.formats.tokenizer_config import vocabulary_files
from stoker.models.encoders.description import Activation, BertLike, DecoderBased, Dense, LayerNorm
from stoker.models.encoders.tensors import Floats, Tensors

_Step: TypeAlias = Callable[[Floats], Floats]

_erf = np.vectorize(math.erf, otypes=[np.float32])
_ACTIVATIONS: dict[str | None, _Step] = {
    None: lambda x: x,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}
_TORCHS_NAMES: dict[str, Activation | Literal["tanh"] | None] = {
    "Identity": None,
    "Tanh": "tanh",
    "ReLU": "relu",
    "SiLU": "silu",
    "GELU": "gelu",
}
_TORCHS_EPSILON = 1e-5


@dataclass(slots=True)
class Head:
    width: int
    """Of its results."""
    _steps: tuple[_Step, ...] = ()

    def __call__(self, vectors: Floats) -> Floats:
        for step in self._steps:
            vectors = step(vectors)
        return vectors

    def add(self, step: Dense | LayerNorm, tensors: Tensors) -> None:
        shape = (None, self.width) if isinstance(step, Dense) else (self.width,)
        weight = tensors.read(f"{step.name}.weight", *shape)
        self.width = len(weight)
        bias = tensors.read(f"{step.name}.bias", self.width) if step.bias else np.float32(0)
        if isinstance(step, Dense):
            self._steps += (lambda x: _product(x, weight) + bias, _ACTIVATIONS[step.activation])
        else:
            self._steps += (lambda x: _standardised(x, step.epsilon) * weight + bias,)

    def with_modules(self, card: EncoderCard) -> Self:
        for module in card.modules:
            step, tensors = _describe_module(module), Tensors(module.folder)
            self.add(step, tensors)
            tensors.mention_unused()
        return self

    def add_logit_score(self, logit_rows: Floats) -> None:
        """The first row's logit, less the second's if there is one."""
        self.add_matrix(logit_rows[:1] - logit_rows[1:].sum(0))

    def add_matrix(self, weight: Floats) -> None:
        self.width = len(weight)
        self._steps += (lambda x: _product(x, weight),)


def load_head(
    model: BertLike | DecoderBased, card: EncoderCard, task: Task, tensors: Tensors
) -> Head:
    head = Head(model.width)
    if task == "rerank" and card.logit_tokens:
        head.add_logit_score(_logit_rows(model, card.logit_tokens, tensors))
    elif uses_classifier(card, task):
        for step in model.classifier.steps:
            head.add(step, tensors)
    return head.with_modules(card)


def check_head(
    model: BertLike | DecoderBased, card: EncoderCard, task: Task, chosen: Pooling | None
) -> None:
    """It needs no weights."""
    pooling_of(model, card, task, chosen)
    for module in card.modules:
        _describe_module(module)


def uses_classifier(card: EncoderCard, task: Task) -> bool:
    """Other rerankers score by a token's logit, or by modules of their own."""
    return task == "rerank" and not card.logit_tokens and not card.modules


def pooling_of(
    model: BertLike | DecoderBased, card: EncoderCard, task: Task, chosen: Pooling | None
) -> Pooling:
    return model.classifier.pooling if uses_classifier(card, task) else choose_pooling(card, chosen)


def choose_pooling(card: EncoderCard, chosen: Pooling | None) -> Pooling:
    pooling = chosen or card.pooling or "mean"
    if pooling not in get_args(Pooling):
        raise UnsupportedModelError(
            f"It pools by {pooling}, and Stoker implements mean, cls and last."
        )
    return cast(Pooling, pooling)


def _describe_module(module: Module) -> Dense | LayerNorm:
    if module.kind == "LayerNorm":
        return LayerNorm("norm", _TORCHS_EPSILON)
    path = module.folder / "config.json"
    config = DenseConfig.read(path)
    activation = config.activation_function.rpartition(".")[2]
    for key, implemented in (
        ("activation_function", activation in _TORCHS_NAMES),
        ("use_residual", not config.use_residual),
        ("module_input_name", config.module_input_name != "token_embeddings"),
    ):
        if not implemented:
            raise UnsupportedModelError(
                f"{path}: {key} is {getattr(config, key)!r}, which is not implemented."
            )
    return Dense("linear", _TORCHS_NAMES[activation], config.bias)


def _logit_rows(
    model: BertLike | DecoderBased, tokens: tuple[int | str, ...], tensors: Tensors
) -> Floats:
    folder = tensors.checkpoint.folder
    spelt = _vocabulary(folder) if any(isinstance(token, str) for token in tokens) else {}
    ids = [spelt.get(each, model.vocabulary) if isinstance(each, str) else each for each in tokens]
    if not isinstance(model, DecoderBased) or max(ids) >= model.vocabulary:
        raise ModelError(f"It scores by the logits of {list(tokens)}, which it does not have.")
    tied = model.tied_logits and "lm_head.weight" not in tensors
    name = "embed_tokens.weight" if tied else "lm_head.weight"
    return tensors.read_rows(name, ids, model.vocabulary, model.width)


def _vocabulary(folder: Path) -> dict[str, int]:
    path, *_ = vocabulary_files(folder)
    stored = read_json(path)
    return dict(stored["model"]["vocab"] if path.name == "tokenizer.json" else stored)


def _product(x: Floats, weight: Floats) -> Floats:
    """Unlike BLAS, it starts no threads, and gives a row the same bits in any batch."""
    product: Floats = np.einsum("ti,oi->to", x, weight)
    return product


def _standardised(x: Floats, epsilon: float) -> Floats:
    result: Floats = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + epsilon)
    return result
