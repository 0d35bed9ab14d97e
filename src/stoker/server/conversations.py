"""What a request to create a response takes from stored ones."""

from functools import partial
from typing import TYPE_CHECKING

from stoker.core.errors import InvalidRequestError, StokerError
from stoker.core.requests import Json
from stoker.dialects.responses import ResponsesBody, response_id_of
from stoker.server.store import Store

if TYPE_CHECKING:
    from stoker.server.store.database import Transaction

_WHY_MISSING = "It was not stored, was deleted, or has expired."


class ResponseNotFoundError(StokerError):
    status = 404
    code = "response_not_found"

    def __init__(self, response_id: str) -> None:
        super().__init__(f"Response with id {response_id[:100]!r} not found. {_WHY_MISSING}")


class PreviousResponseNotFoundError(InvalidRequestError):
    code = "previous_response_not_found"

    def __init__(self, response_id: str) -> None:
        super().__init__(
            f"Previous response with id {response_id[:100]!r} not found. {_WHY_MISSING} "
            "Send the whole conversation as input instead.",
            param="previous_response_id",
        )


async def earlier_items(
    store: Store, owner: str, body: ResponsesBody
) -> tuple[list[Json], dict[str, Json]]:
    """The conversation that it continues, and by id the items that it may refer to."""
    history = await _history(store, owner, body.previous_response_id)
    referenced: dict[str, Json] = {}
    for response_id in set(filter(None, map(response_id_of, body.references))):
        referenced |= await store.read(partial(_output, owner, response_id)) or {}
    return history, referenced


async def _history(store: Store, owner: str, response_id: str | None) -> list[Json]:
    if not response_id:
        return []
    stored = await store.read(
        lambda store: store.responses.load(owner, response_id, with_input=True)
    )
    if stored is None:
        raise PreviousResponseNotFoundError(response_id)
    if stored.response["status"] in ("queued", "in_progress"):
        raise InvalidRequestError(
            "The previous response is still running in the background. Wait until it has ended.",
            param="previous_response_id",
        )
    return [*stored.input, *stored.response["output"]]


def _output(owner: str, response_id: str, store: "Transaction") -> dict[str, Json]:
    stored = store.responses.load(owner, response_id, with_input=False)
    return {item["id"]: item for item in stored.response["output"]} if stored else {}
