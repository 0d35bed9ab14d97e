"""The `input` of a request for embeddings."""

from typing import Any

from stoker.core.errors import InvalidRequestError


def checked_texts(given: str | list[Any], *, may_be_empty: bool = False) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    if not texts:
        raise InvalidRequestError("input is an empty list. Send at least one text.", param="input")
    for index, text in enumerate(texts):
        if isinstance(text, str) and (text or may_be_empty):
            continue
        param = f"input[{index}]"
        if _is_token_ids(text):
            raise InvalidRequestError(
                f"{param} holds token ids, which are in OpenAI's vocabulary and not this model's. "
                "Send text. With LangChain, set check_embedding_ctx_length=False.",
                param=param,
            )
        problem = "is empty" if text == "" else "is not a string"
        raise InvalidRequestError(f"{param} {problem}. Send a text or leave it out.", param=param)
    return texts


def _is_token_ids(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return type(first) is int
