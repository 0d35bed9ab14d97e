"""Reranking, in the shape that Cohere's and Jina's clients send and read."""

from typing import Annotated, Any

import numpy as np
from pydantic import AliasChoices, Field, model_validator

from stoker.core.bounds import MOST_TEXTS
from stoker.core.encoder import EncoderResult, RerankRequest
from stoker.core.errors import InvalidRequestError
from stoker.core.requests import Json
from stoker.dialects.wire import Body, new_id

Positive = Annotated[int, Field(ge=1)]


class Document(Body):
    text: str


class RerankBody(Body):
    model: str | None = None
    query: str = Field(min_length=1)
    documents: list[str | Document] = Field(min_length=1, max_length=MOST_TEXTS)
    top_n: Positive | None = Field(None, validation_alias=AliasChoices("top_n", "top_k"))
    return_documents: bool = False
    max_tokens_per_doc: Positive | None = None
    truncate: bool | None = Field(None, validation_alias=AliasChoices("truncate", "truncation"))
    rid: str | list[str] | None = Field(
        None, description="Sent by the gateway, even if null. The reply is then a list of scores."
    )

    @model_validator(mode="before")
    @classmethod
    def _keep_null_rid(cls, data: Any) -> Any:
        return (
            data | {"rid": ""} if isinstance(data, dict) and data.get("rid", "") is None else data
        )

    @property
    def from_gateway(self) -> bool:
        return self.rid is not None

    def to_request(self) -> RerankRequest:
        if self.from_gateway and self.model == "unknown":
            raise InvalidRequestError(
                "The gateway drops `model` and `top_n` from /v1/rerank. Send the request to "
                "/rerank, with `top_k` for `top_n`."
            )
        return RerankRequest(
            self.model, self.query, self._texts(), self.truncate, self.max_tokens_per_doc
        )

    def reply(self, result: EncoderResult) -> Json:
        scores, texts = result.vectors[:, 0], self._texts()
        results = [
            {"index": index, "relevance_score": float(scores[index])}
            | ({"document": {"text": texts[index]}} if self.return_documents else {})
            for index in np.argsort(-scores, kind="stable")[: self.top_n].tolist()
        ]
        return {
            "id": new_id("rerank-"),
            "model": result.model,
            "results": results,
            "usage": {"prompt_tokens": result.tokens, "total_tokens": result.tokens},
        }

    def scores(self, result: EncoderResult) -> list[Json]:
        """The only shape that Shepherd Model Gateway reads."""
        texts = self._texts()
        return [
            {
                "index": hit["index"],
                "score": hit["relevance_score"],
                "document": texts[hit["index"]],
            }
            for hit in self.reply(result)["results"]
        ]

    def _texts(self) -> list[str]:
        return [each if isinstance(each, str) else each.text for each in self.documents]
