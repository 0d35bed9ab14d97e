"""The input items of a stored response, a page at a time."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

from pydantic import Field

from stoker.core.errors import InvalidRequestError
from stoker.core.requests import Json
from stoker.dialects.wire import Body, encode_json


class PageQuery(Body):
    limit: Annotated[int, Field(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
    after: str = ""


def item_page(items: Iterable[Json], query: PageQuery) -> Json:
    ordered = list(_identified(items))[:: 1 if query.order == "asc" else -1]
    ids = [item["id"] for item in ordered]
    if query.after and query.after not in ids:
        raise InvalidRequestError(
            "after is not the id of one of this response's input items.", param="after"
        )
    start = ids.index(query.after) + 1 if query.after else 0
    page = ordered[start : start + query.limit]
    return {
        "object": "list",
        "data": page,
        "first_id": page[0]["id"] if page else "",
        "last_id": page[-1]["id"] if page else "",
        "has_more": start + query.limit < len(ordered),
    }


def _identified(items: Iterable[Json]) -> Iterator[Json]:
    """Paging needs ids that are unique and stable, and clients leave them out or repeat them."""
    taken = {""}
    for at, item in enumerate(items):
        item_id = item["id"]
        while item_id in taken:
            digest = hashlib.sha256(encode_json([at, item_id, item])).hexdigest()
            item_id = f"{'msg' if item['type'] == 'message' else 'item'}_{digest[:24]}"
        taken.add(item_id)
        yield item | {"id": item_id}
